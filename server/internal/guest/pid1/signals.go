//go:build linux

package pid1

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	lastSignal = 64
	sigIgnore  = 1
)

// sigaction is the kernel's struct, the same on amd64 and arm64.
type sigaction struct {
	handler, flags, restorer uintptr
	mask                     uint64
}

// emptyHandler is the address of a signal handler that only returns.
var emptyHandler uintptr

// deafen makes every signal harmless, behind the Go runtime's back: the runtime
// takes a queued SIGSEGV or SIGILL for a real fault whatever os/signal was told,
// and the default action can kill even a namespace's init while some thread
// blocks the signal. A real fault still ends the guest.
//
// Children must not inherit an ignored signal. The runtime resets the ones that
// it believes it handles when it forks, so those are ignored. The others (job
// control, 32 and 34) get an empty handler, which exec resets.
func deafen() error {
	var runtimes sigaction
	if err := swapAction(unix.SIGURG, nil, &runtimes); err != nil {
		return err
	}
	for sig := unix.Signal(1); sig <= lastSignal; sig++ {
		if sig == unix.SIGKILL || sig == unix.SIGSTOP || sig == unix.SIGCHLD || sig == unix.SIGURG {
			continue
		}
		var current sigaction
		if err := swapAction(sig, nil, &current); err != nil {
			return err
		}
		action := runtimes
		action.handler = emptyHandler
		if current.handler == runtimes.handler {
			action.handler = sigIgnore
		}
		if err := swapAction(sig, &action, nil); err != nil {
			return err
		}
	}
	return nil
}

func swapAction(sig unix.Signal, set, get *sigaction) error {
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig),
		uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(get)), unsafe.Sizeof(sigaction{}.mask), 0, 0)
	if errno != 0 {
		return fmt.Errorf("disarming signal %d: %w", sig, errno)
	}
	return nil
}
