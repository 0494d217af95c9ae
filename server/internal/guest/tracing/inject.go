//go:build linux

package tracing

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/guest/process"
)

// stopTimeout is how long a process has to reach each stop.
const stopTimeout = 5 * time.Second

var errNoProcess = errors.New("the user has no such process")

// remoteSyscall makes a system call in another process.
type remoteSyscall func(number, first, second uintptr) (uintptr, error)

// anyStartTime tells inject to accept whichever process has the pid.
const anyStartTime = -1

// inject stops a process's main thread, runs work, and restores the thread. It returns the process's
// start time. A later call passes that as started, to refuse another process that has reused the pid.
func inject(pid int, started int64, work func(remoteSyscall) error) (int64, error) {
	done := make(chan error)
	go func() {
		// The locked thread exits with the goroutine, which detaches it from the process on every path.
		runtime.LockOSThread()
		done <- tracee(pid).withStopped(&started, work)
	}()
	err := <-done
	return started, err
}

type tracee int

// matches reports whether t is a user's process with the given start time. It replaces anyStartTime with the actual time.
func (t tracee) matches(started *int64) bool {
	stat, ok := process.ReadStat(int(t))
	if !ok || *started != anyStartTime && *started != stat.StartTime {
		return false
	}
	*started = stat.StartTime
	return isUserProcess(int(t), statusOf(int(t)))
}

func (t tracee) withStopped(started *int64, work func(remoteSyscall) error) (err error) {
	pid := int(t)
	if !t.matches(started) {
		return errNoProcess
	}
	if err := ptrace(unix.PTRACE_SEIZE, pid, 0, unix.PTRACE_O_TRACESYSGOOD); err != nil {
		return fmt.Errorf("attaching: %w", err)
	}
	// The pid may have been reused between the first check and the attach.
	if !t.matches(started) {
		return errNoProcess
	}
	if err := errors.Join(unix.PtraceInterrupt(pid), t.awaitStop()); err != nil {
		return err
	}
	var saved registers
	var mask uint64
	all := ^uint64(0)
	syscallAt, err := t.findSyscall()
	err = errors.Join(err, t.registers(unix.PTRACE_GETREGSET, &saved), t.mask(unix.PTRACE_GETSIGMASK, &mask))
	if err != nil {
		return err
	}
	defer func() {
		// The kernel restarts the system call that the thread was in only when it resumes from an interrupt stop.
		err = errors.Join(err, t.registers(unix.PTRACE_SETREGSET, &saved),
			unix.PtraceInterrupt(pid), unix.PtraceCont(pid, 0), t.awaitStop(),
			t.mask(unix.PTRACE_SETSIGMASK, &mask), unix.PtraceDetach(pid))
	}()
	if err := t.mask(unix.PTRACE_SETSIGMASK, &all); err != nil {
		return err
	}
	return work(func(number, first, second uintptr) (uintptr, error) {
		now := saved
		now.prepare(syscallAt, uint64(number), uint64(first), uint64(second))
		err := errors.Join(t.registers(unix.PTRACE_SETREGSET, &now),
			unix.PtraceSyscall(pid, 0), t.awaitStop(), unix.PtraceSyscall(pid, 0), t.awaitStop(), t.registers(unix.PTRACE_GETREGSET, &now))
		if result := int64(now.result()); err == nil && result < 0 {
			err = syscall.Errno(-result)
		}
		return uintptr(now.result()), err
	})
}

// awaitStop waits for an interrupt stop or a system call stop, and delivers any signals that come first.
func (t tracee) awaitStop() error {
	for deadline := time.Now().Add(stopTimeout); time.Now().Before(deadline); time.Sleep(200 * time.Microsecond) {
		var status unix.WaitStatus
		pid, err := unix.Wait4(int(t), &status, unix.WALL|unix.WNOHANG, nil)
		switch {
		case errors.Is(err, unix.EINTR), err == nil && pid == 0:
		case err != nil || !status.Stopped():
			return errNoProcess
		case status>>16 == unix.PTRACE_EVENT_STOP || status.StopSignal() == unix.SIGTRAP|0x80:
			return nil
		default:
			if err := errors.Join(unix.PtraceInterrupt(int(t)), unix.PtraceCont(int(t), int(status.StopSignal()))); err != nil {
				return err
			}
		}
	}
	return errors.New("it did not stop")
}

func (t tracee) registers(request int, r *registers) error {
	vector := unix.Iovec{Base: (*byte)(unsafe.Pointer(r)), Len: uint64(unsafe.Sizeof(*r))}
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(t), unix.NT_PRSTATUS, uintptr(unsafe.Pointer(&vector)), 0, 0)
	if errno != 0 {
		return errno
	}
	if vector.Len != uint64(unsafe.Sizeof(*r)) {
		return errors.New("it is a 32-bit program")
	}
	return nil
}

func (t tracee) mask(request int, signals *uint64) error {
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE,
		uintptr(request), uintptr(t), unsafe.Sizeof(*signals), uintptr(unsafe.Pointer(signals)), 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// findSyscall returns the address of a system call instruction in the vDSO, so that no code need be written to the process.
func (t tracee) findSyscall() (uint64, error) {
	maps, _ := os.ReadFile(procFile(int(t), "maps"))
	for line := range strings.Lines(string(maps)) {
		var from, to uint64
		if row := strings.Fields(line); len(row) == 6 && row[5] == "[vdso]" {
			_, _ = fmt.Sscanf(row[0], "%x-%x", &from, &to)
			code := make([]byte, min(to-from, 64<<10))
			n, _ := unix.PtracePeekText(int(t), uintptr(from), code)
			for at := 0; at < n; at += instructionAlignment {
				if bytes.HasPrefix(code[at:n], syscallInstruction) {
					return from + uint64(at), nil
				}
			}
		}
	}
	return 0, errors.New("it has no vDSO")
}
