//go:build linux

package tracing

import (
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/link"
)

// startStopped starts a program, stops it before its first instruction, and prints its pid for a debugger to attach to.
// It returns the program's exit status. Delve kills a program that it launched itself, so only
// a program that it attached to can be left running.
func startStopped(argv []string) (int, error) {
	pid, err := syscall.ForkExec("/proc/self/exe", slices.Concat(link.DebugCommand, []string{"become"}, argv), &syscall.ProcAttr{
		Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Ptrace: true},
	})
	if err != nil {
		return 0, fmt.Errorf("cannot trace a child here: %w", err)
	}
	// The child calls exec twice: first this binary, and then the program.
	const (
		awaitingFirstExec = iota
		awaitingSecondExec
		detached
		announced
	)
	for stage := awaitingFirstExec; ; {
		status, err := wait(pid, syscall.WUNTRACED)
		signal := status.StopSignal()
		switch {
		case err != nil:
			return 0, err
		case status.Signaled():
			return 128 + int(status.Signal()), nil
		case status.Exited():
			return status.ExitStatus(), nil
		case stage == detached:
			fmt.Println(pid)
			stage = announced
		case stage == announced: // Later stops are the debugger's concern.
		case signal != syscall.SIGTRAP:
			err = syscall.PtraceCont(pid, int(signal))
		case stage == awaitingFirstExec:
			stage = awaitingSecondExec
			err = syscall.PtraceCont(pid, 0)
		default:
			stage = detached
			err = ptrace(unix.PTRACE_DETACH, pid, 0, uintptr(syscall.SIGSTOP))
		}
		if err != nil {
			return 0, err
		}
	}
}

// execTraceable executes a program that any process of the user may trace, even where Yama allows only ancestors.
func execTraceable(argv []string) error {
	_ = unix.Prctl(unix.PR_SET_PTRACER, unix.PR_SET_PTRACER_ANY, 0, 0, 0) // It fails where there is no Yama.
	return fmt.Errorf("cannot run %s: %w", argv[0], syscall.Exec(argv[0], argv, os.Environ()))
}

func ptrace(request, pid int, addr, data uintptr) error {
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(pid), addr, data, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
