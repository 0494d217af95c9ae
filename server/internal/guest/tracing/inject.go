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
)

// stopTimeout is how long a process has to reach each stop.
const stopTimeout = 5 * time.Second

var errNoProcess = errors.New("the user has no such process")

// caller makes a system call in another process.
type caller func(number, first, second uintptr) (uintptr, error)

// inject stops a process's first thread, runs work, and leaves the thread as it found it. It
// returns when the process started, which tells it from a later one with the same pid.
func inject(pid int, started string, work func(caller) error) (string, error) {
	done := make(chan error)
	go func() {
		// The thread ends with the goroutine, and so lets go of the process on every path.
		runtime.LockOSThread()
		done <- tracee(pid).borrow(&started, work)
	}()
	err := <-done
	return started, err
}

type tracee int

func (t tracee) is(started *string) bool {
	stat, _ := os.ReadFile(procFile(int(t), "stat"))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 20 || *started != "" && *started != fields[19] {
		return false
	}
	*started = fields[19]
	return isUsers(int(t), statusOf(int(t)))
}

func (t tracee) borrow(started *string, work func(caller) error) (err error) {
	pid := int(t)
	if !t.is(started) {
		return errNoProcess
	} else if err := ptrace(unix.PTRACE_SEIZE, pid, 0, unix.PTRACE_O_TRACESYSGOOD); err != nil {
		return fmt.Errorf("attaching: %w", err)
	} else if !t.is(started) {
		return errNoProcess
	} else if err := errors.Join(unix.PtraceInterrupt(pid), t.await()); err != nil {
		return err
	}
	var saved registers
	var mask uint64
	all := ^uint64(0)
	gadget, err := t.findSyscall()
	if err = errors.Join(err, t.registers(unix.PTRACE_GETREGSET, &saved), t.mask(unix.PTRACE_GETSIGMASK, &mask)); err != nil {
		return err
	}
	defer func() {
		// Only on its way out of an interrupt does the kernel restart the call that it was in.
		err = errors.Join(err, t.registers(unix.PTRACE_SETREGSET, &saved), unix.PtraceInterrupt(pid), unix.PtraceCont(pid, 0), t.await(),
			t.mask(unix.PTRACE_SETSIGMASK, &mask), unix.PtraceDetach(pid))
	}()
	if err := t.mask(unix.PTRACE_SETSIGMASK, &all); err != nil {
		return err
	}
	return work(func(number, first, second uintptr) (uintptr, error) {
		now := saved
		now.prepare(gadget, uint64(number), uint64(first), uint64(second))
		err := errors.Join(t.registers(unix.PTRACE_SETREGSET, &now),
			unix.PtraceSyscall(pid, 0), t.await(), unix.PtraceSyscall(pid, 0), t.await(), t.registers(unix.PTRACE_GETREGSET, &now))
		if result := int64(now.result()); err == nil && result < 0 {
			err = syscall.Errno(-result)
		}
		return uintptr(now.result()), err
	})
}

// await waits for an interrupt or a system call, and passes on the signals that come first.
func (t tracee) await() error {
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
	} else if vector.Len != uint64(unsafe.Sizeof(*r)) {
		return errors.New("it is a 32-bit program")
	}
	return nil
}

func (t tracee) mask(request int, signals *uint64) error {
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(t), unsafe.Sizeof(*signals), uintptr(unsafe.Pointer(signals)), 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// findSyscall returns the address of that instruction in the vDSO, so that no code is written.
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
