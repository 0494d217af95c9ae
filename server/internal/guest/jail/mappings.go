//go:build linux

package jail

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// question is the kernel's struct seccomp_notif, and answer its seccomp_notif_resp.
type (
	question struct {
		id                     uint64
		pid, _, _, _           uint32
		_                      uint64
		_, _, prot, _, file, _ uint64
	}
	answer struct {
		id    uint64
		_     int64
		errno int32
		flags uint32
	}
)

// guardMappings closes the way round Landlock that leads through ld.so. The kernel needs leave
// to execute the loader, and "ld.so PROGRAM" would then run anything that can be read. But it
// must map that program, and a process may map a file only if its own executable is pinned.
// Even then, code is mapped only from the image, so no library in the project is loaded.
//
// It takes over the listener. Stop must be called once no process is left.
func guardMappings(listener int, programs []*program) (stop func()) {
	if listener < 0 {
		return func() {}
	}
	// Has the kernel hand the processor straight over, where it can.
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		// Without a listener, each mapping fails.
		defer unix.Close(listener)
		for awaitQuestion(listener) {
			var q question
			if ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&q)) != 0 {
				continue // Its process was interrupted.
			}
			a := answer{id: q.id, errno: -int32(unix.EPERM)}
			if q.permitted(programs) {
				a = answer{id: q.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
			}
			ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&a))
		}
	}()
	return func() { <-stopped }
}

// awaitQuestion reports false once no process is under the filter.
func awaitQuestion(listener int) bool {
	for {
		watched := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		if _, err := unix.Poll(watched, -1); !errors.Is(err, unix.EINTR) {
			return err == nil && watched[0].Revents&(unix.POLLHUP|unix.POLLNVAL) == 0
		}
	}
}

// permitted cannot be raced by the loader, which has one thread, and that one is waiting.
func (q question) permitted(programs []*program) bool {
	exe, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", q.pid))
	if !slices.ContainsFunc(programs, func(p *program) bool { return p.path == exe }) {
		return false
	} else if q.prot&unix.PROT_EXEC == 0 {
		return true
	}
	file, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", q.pid, int32(q.file)))
	return inImage(file)
}

func ioctl(fd int, request uintptr, data unsafe.Pointer) unix.Errno {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(data))
	return errno
}
