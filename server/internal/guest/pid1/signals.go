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

// disarmSignals makes every signal harmless. It calls sigaction directly, for two reasons. The Go runtime
// treats a queued SIGSEGV or SIGILL as a real fault whatever os/signal was told. And the default action can
// kill even a namespace's init while some thread blocks the signal. A real fault still ends the guest.
//
// Children must not inherit an ignored signal. When it forks, the runtime resets the signals that it
// believes it handles, so those can be ignored. The others (job control, 32 and 34) get an empty
// handler, which exec resets.
func disarmSignals() error {
	var runtimeAction sigaction
	if err := swapAction(unix.SIGURG, nil, &runtimeAction); err != nil {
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
		action := runtimeAction
		action.handler = emptyHandler
		if current.handler == runtimeAction.handler {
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
