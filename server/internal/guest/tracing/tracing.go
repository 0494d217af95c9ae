//go:build linux

// Package tracing is the sandbox's side of the debugger: the commands of link.DebugAid, and a
// sidecar's one job. The commands are processes of their own, so that nothing in them can block
// one of the guest's threads.
package tracing

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"github.com/carrel-dev/carrel/server/internal/link"
)

// A tracer and an exec are both bound to a thread, and only here is it sure to be the first.
func init() {
	if Wanted(os.Args) {
		runtime.LockOSThread()
	}
}

// Wanted reports whether a command line is one of link.DebugAid's.
func Wanted(argv []string) bool { return len(argv) > 2 && argv[1] == link.DebugCommand[1] }

// Run returns the exit status.
func Run(args []string) int {
	status, err := 0, errors.New("this command is for Carrel's server")
	switch command, rest := args[0], args[1:]; {
	case command == "ps":
		err = printCensus(rest)
	case command == "watch":
		err = watchCensus()
	case len(rest) == 0:
	case command == "hold":
		status, err = hold(rest)
	case command == "become":
		err = become(rest)
	case command == "adapt":
		err = adapt(rest)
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
