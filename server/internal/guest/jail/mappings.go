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

// notification is the kernel's struct seccomp_notif, and response is its struct seccomp_notif_resp.
type (
	notification struct {
		id                     uint64
		pid, _, _, _           uint32
		_                      uint64
		_, _, prot, _, file, _ uint64
	}
	response struct {
		id    uint64
		_     int64
		errno int32
		flags uint32
	}
)

// guardMappings stops a tool from using ld.so to bypass Landlock. Landlock must allow the loader to be
// executed, and "ld.so PROGRAM" would then run any readable file. But the loader must mmap that program,
// and here a process may map a file only if its own executable is pinned. Even then, executable mappings
// must come from the image, so no library in the project can be loaded.
//
// guardMappings closes the listener. The caller must call stop once no process is left.
func guardMappings(listener int, programs []*program) (stop func()) {
	if listener < 0 {
		return func() {}
	}
	// Where the kernel supports it, this switches straight between the tool and the guard on one CPU.
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		// Once the listener is closed, every mmap of a file fails.
		defer unix.Close(listener)
		for awaitNotification(listener) {
			var n notification
			if ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n)) != 0 {
				continue // The process that made the call was interrupted.
			}
			reply := response{id: n.id, errno: -int32(unix.EPERM)}
			if n.permitted(programs) {
				reply = response{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
			}
			ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&reply))
		}
	}()
	return func() { <-stopped }
}

// awaitNotification blocks until a notification is ready. It reports false once no process uses the filter.
func awaitNotification(listener int) bool {
	for {
		watched := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		if _, err := unix.Poll(watched, -1); !errors.Is(err, unix.EINTR) {
			return err == nil && watched[0].Revents&(unix.POLLHUP|unix.POLLNVAL) == 0
		}
	}
}

// permitted reports whether the mmap may go ahead. The loader cannot race this check: its only thread is blocked in the call.
func (n notification) permitted(programs []*program) bool {
	exe, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", n.pid))
	if !slices.ContainsFunc(programs, func(p *program) bool { return p.path == exe }) {
		return false
	}
	if n.prot&unix.PROT_EXEC == 0 {
		return true
	}
	file, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", n.pid, int32(n.file)))
	return inImage(file)
}

func ioctl(fd int, request uintptr, data unsafe.Pointer) unix.Errno {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(data))
	return errno
}
