package testserver

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// Start runs a program until the measurement ends.
func Start(t T, cmd *exec.Cmd) {
	t.Helper()
	// A Ctrl-C and then the cleanup's signal would end Carrel before its sandboxes. So it
	// gets a Ctrl-C only under go test, which then runs no cleanup.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: !testing.Testing()}
	Check(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Signal(syscall.SIGTERM), cmd.Wait() })
}

// Output runs a program to its end, and returns what it printed.
func Output(t T, cmd *exec.Cmd) string {
	t.Helper()
	var errors strings.Builder
	cmd.Stderr = &errors
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v: %s", cmd, err, &errors)
	}
	return strings.TrimSpace(string(out))
}
