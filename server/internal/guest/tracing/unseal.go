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

// resealTimeout outlasts an adapter that is slow to let go.
const resealTimeout = 15 * time.Second

// Unseal has a process make itself traceable by its siblings, for as long as the stream lasts.
// The debugger cannot run here instead: with SYS_PTRACE alone it could not signal the process.
func Unseal(request *link.Unseal, stream *link.Stream) {
	pid, sealed := request.PID, false
	started, err := inject(pid, "", func(call caller) error {
		dumpable, err := call(unix.SYS_PRCTL, unix.PR_GET_DUMPABLE, 0)
		if sealed = dumpable != 1; err == nil && sealed {
			_, err = call(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 1)
		}
		return errors.Join(err, admit(call, unix.PR_SET_PTRACER_ANY))
	})
	if err != nil {
		stream.Reply(nil, protocol.Errorf(protocol.CodeUnavailable, "the sidecar cannot open process %d: %v", pid, err))
		return
	}
	stream.Reply(nil, nil)
	_, _ = stream.Next()
	for deadline := time.Now().Add(resealTimeout); ; time.Sleep(20 * time.Millisecond) {
		_, err = inject(pid, started, func(call caller) (err error) {
			if sealed {
				_, err = call(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
			}
			return errors.Join(err, admit(call, 0))
		})
		if err == nil || errors.Is(err, errNoProcess) {
			stream.Reply(nil, nil)
			return
		} else if time.Now().After(deadline) {
			stream.Reply(nil, fmt.Errorf("process %d could not be sealed again: %w", pid, err))
			return
		}
	}
}

// admit names who may trace the process, where there is Yama to ask.
func admit(call caller, tracer uintptr) error {
	if _, err := call(unix.SYS_PRCTL, unix.PR_SET_PTRACER, tracer); !errors.Is(err, unix.EINVAL) {
		return err
	}
	return nil
}
