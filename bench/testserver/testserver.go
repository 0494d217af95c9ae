// Package testserver runs the built binary, named by CARREL_BIN, on the engine at DOCKER_HOST.
package testserver

import "context"

// T is the part of testing.B that a measurement needs. Fatalf does not return.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
	TempDir() string
	Context() context.Context
}

// Check ends the measurement if there is an error.
func Check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Must is used as Must(f())(t).
func Must[V any](v V, err error) func(T) V {
	return func(t T) V {
		t.Helper()
		Check(t, err)
		return v
	}
}
