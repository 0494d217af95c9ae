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
	// A Ctrl-C followed by the cleanup's signal would make Carrel exit before it has stopped its sandboxes.
	// So the program shares the terminal's process group only under go test, which runs no cleanup on Ctrl-C.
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
