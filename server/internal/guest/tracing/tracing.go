//go:build linux

// Package tracing is the sandbox's side of the debugger: the subcommands of link.DebugCommand, and the
// sidecar's Unseal. Each subcommand runs as a separate process, so that it cannot block one of
// the guest's threads.
package tracing

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"github.com/carrel-dev/carrel/server/internal/link"
)

// ptrace and exec are both tied to a thread, and only during init is a goroutine sure to be on the main thread.
func init() {
	if Wanted(os.Args) {
		runtime.LockOSThread()
	}
}

// Wanted reports whether a command line starts with link.DebugCommand.
func Wanted(argv []string) bool { return len(argv) > 2 && argv[1] == link.DebugCommand[1] }

// Run runs a subcommand, and returns its exit status.
func Run(args []string) int {
	status, err := 0, errors.New("this command is for Carrel's server")
	switch command, rest := args[0], args[1:]; {
	case command == "ps":
		err = printProcesses(rest)
	case command == "watch":
		err = watchProcesses()
	case len(rest) == 0:
	case command == "hold":
		status, err = startStopped(rest)
	case command == "become":
		err = execTraceable(rest)
	case command == "adapt":
		err = runAdapter(rest)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "carrel:", err)
		return 127
	}
	return status
}

func wait(pid, options int) (status syscall.WaitStatus, err error) {
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		_, err = syscall.Wait4(pid, &status, options, nil)
	}
	return status, err
}
