package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/carrel-dev/carrel/bench/testserver"
)

// rowTimeout limits the time of a row. Only a row that hangs reaches it.
const rowTimeout = 8 * time.Minute

// measurement is to a row what testing.B is to a benchmark. Only the row's own goroutine may call Fatalf.
type measurement struct {
	ctx      context.Context
	cleanups []func()
	err      error
}

// runMeasurement runs work, and then its cleanups, the latest first.
func runMeasurement(ctx context.Context, work func(*measurement)) error {
	ctx, cancel := context.WithTimeout(ctx, rowTimeout)
	t := &measurement{ctx: ctx}
	step := func(f func()) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			f()
		}()
		<-done
	}
	step(func() { work(t) })
	cancel()
	for _, cleanup := range slices.Backward(t.cleanups) {
		step(cleanup)
	}
	return t.err
}

func (t *measurement) Helper()                  {}
func (t *measurement) Context() context.Context { return t.ctx }
func (t *measurement) Cleanup(f func())         { t.cleanups = append(t.cleanups, f) }

func (t *measurement) Fatalf(format string, args ...any) {
	t.err = errors.Join(t.err, fmt.Errorf(format, args...))
	runtime.Goexit()
}

func (t *measurement) TempDir() string {
	dir := testserver.Must(os.MkdirTemp("", "carrel-bench-"))(t)
	t.Cleanup(func() { testserver.Check(t, os.RemoveAll(dir)) })
	return dir
}

func (t *measurement) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-t.ctx.Done():
		t.Fatalf("%v", context.Cause(t.ctx))
	}
}

// eventually repeats an attempt until it succeeds, for half a minute at most.
func (t *measurement) eventually(attempt func() error) {
	deadline := time.Now().Add(30 * time.Second)
	for err := attempt(); err != nil; err = attempt() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting: %v", err)
		}
		t.sleep(50 * time.Millisecond)
	}
}
