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

// hold starts a program for a debugger to attach to. Delve kills what it has launched itself,
// so only a program that it has attached to can be left running.
func hold(argv []string) (int, error) {
	pid, err := syscall.ForkExec("/proc/self/exe", slices.Concat(link.DebugCommand, []string{"become"}, argv), &syscall.ProcAttr{
		Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Ptrace: true},
	})
	if err != nil {
		return 0, fmt.Errorf("cannot trace a child here: %w", err)
	}
	// The first exec is of this binary, and the second of the program.
	for execs := 0; ; {
		status, err := wait(pid, syscall.WUNTRACED)
		signal := status.StopSignal()
		switch {
		case err != nil:
			return 0, err
		case status.Signaled():
			return 128 + int(status.Signal()), nil
		case status.Exited():
			return status.ExitStatus(), nil
		case execs == 2:
			fmt.Println(pid)
			execs++
		case execs > 2:
		case signal != syscall.SIGTRAP:
			err = syscall.PtraceCont(pid, int(signal))
		case execs == 0:
			execs, err = 1, syscall.PtraceCont(pid, 0)
		default:
			execs, err = 2, ptrace(unix.PTRACE_DETACH, pid, 0, uintptr(syscall.SIGSTOP))
		}
		if err != nil {
			return 0, err
		}
	}
}

// become lets a sibling trace the program where Yama would allow only an ancestor.
func become(argv []string) error {
	_ = unix.Prctl(unix.PR_SET_PTRACER, unix.PR_SET_PTRACER_ANY, 0, 0, 0) // It fails where there is no Yama.
	return fmt.Errorf("cannot run %s: %w", argv[0], syscall.Exec(argv[0], argv, os.Environ()))
}

func ptrace(request, pid int, addr, data uintptr) error {
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(pid), addr, data, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
