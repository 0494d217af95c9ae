//go:build linux

package tracing

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/protocol"
)

// resealTimeout leaves time for a debug adapter that is slow to detach.
const resealTimeout = 15 * time.Second

// Unseal makes a non-dumpable process traceable by the user's other processes, until the stream ends.
// The debugger cannot run in the sidecar instead: with only SYS_PTRACE it could not signal the process.
func Unseal(request *link.Unseal, stream *link.Stream) {
	pid, sealed := request.PID, false
	started, err := inject(pid, anyStartTime, func(call remoteSyscall) error {
		dumpable, err := call(unix.SYS_PRCTL, unix.PR_GET_DUMPABLE, 0)
		sealed = dumpable != 1
		if err == nil && sealed {
			_, err = call(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 1)
		}
		return errors.Join(err, setPtracer(call, unix.PR_SET_PTRACER_ANY))
	})
	if err != nil {
		stream.Reply(nil, protocol.Errorf(protocol.CodeUnavailable, "the sidecar cannot open process %d: %v", pid, err))
		return
	}
	stream.Reply(nil, nil)
	_, _ = stream.Next()
	for deadline := time.Now().Add(resealTimeout); ; time.Sleep(20 * time.Millisecond) {
		_, err = inject(pid, started, func(call remoteSyscall) (err error) {
			if sealed {
				_, err = call(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
			}
			return errors.Join(err, setPtracer(call, 0))
		})
		if err == nil || errors.Is(err, errNoProcess) {
			stream.Reply(nil, nil)
			return
		}
		if time.Now().After(deadline) {
			stream.Reply(nil, fmt.Errorf("process %d could not be sealed again: %w", pid, err))
			return
		}
	}
}

// setPtracer tells Yama who may trace the process. It does nothing on a kernel without Yama.
func setPtracer(call remoteSyscall, tracer uintptr) error {
	if _, err := call(unix.SYS_PRCTL, unix.PR_SET_PTRACER, tracer); !errors.Is(err, unix.EINVAL) {
		return err
	}
	return nil
}
