//go:build linux

package jail

import (
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/guest/seccomp"
)

// forbidden lists the denied system calls, numbered for the architecture that the guest was built for.
var forbidden = []uint32{
	// These inspect another process.
	unix.SYS_PTRACE, unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV, unix.SYS_PROCESS_MADVISE, unix.SYS_PIDFD_GETFD, unix.SYS_KCMP,
	unix.SYS_PERF_EVENT_OPEN, unix.SYS_BPF, unix.SYS_USERFAULTFD,
	// These could run code that comes from no file of the image.
	unix.SYS_MEMFD_CREATE, unix.SYS_MEMFD_SECRET, unix.SYS_PERSONALITY,
	// These change what a path refers to, or who receives the filter's notifications.
	unix.SYS_MOUNT, unix.SYS_UNSHARE, unix.SYS_SETNS, unix.SYS_CHROOT, unix.SYS_SECCOMP, unix.SYS_IO_URING_SETUP,
	// These create kernel objects that would outlive the tool.
	unix.SYS_SHMGET, unix.SYS_MSGGET, unix.SYS_SEMGET, unix.SYS_MQ_OPEN, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_KEYCTL,
}

var nativeArch = map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]

// filter returns the jail's seccomp filter. It kills a process that uses another ABI, whose system calls have
// other numbers. It allows only Internet sockets: a Unix socket could reach the link, or a program that listens
// in the project. With notify, guardMappings decides on each mmap of a file.
func filter(notify bool) seccomp.Program {
	kill := seccomp.Return(unix.SECCOMP_RET_KILL_PROCESS)
	calls := slices.Concat(seccomp.Load(seccomp.AtNumber), seccomp.When(unix.BPF_JSET, seccomp.X32Bit, kill))
	for _, number := range forbidden {
		calls = append(calls, seccomp.When(unix.BPF_JEQ, number, seccomp.Deny)...)
	}
	calls = append(calls, seccomp.When(unix.BPF_JEQ, unix.SYS_SOCKET, seccomp.Load(seccomp.AtArg0),
		seccomp.When(unix.BPF_JEQ, unix.AF_INET, seccomp.Allow),
		seccomp.When(unix.BPF_JEQ, unix.AF_INET6, seccomp.Allow),
		seccomp.Fail(unix.EAFNOSUPPORT))...)
	// A datagram socket from socketpair can still send to any path. SOCK_RAW shares the SOCK_DGRAM bit, and makes such sockets too.
	calls = append(calls, seccomp.When(unix.BPF_JEQ, unix.SYS_SOCKETPAIR, seccomp.Load(seccomp.AtArg1),
		seccomp.When(unix.BPF_JSET, unix.SOCK_DGRAM, seccomp.Deny), seccomp.Allow)...)
	if notify {
		calls = append(calls, seccomp.When(unix.BPF_JEQ, unix.SYS_MMAP, seccomp.Load(seccomp.AtArg3),
			seccomp.When(unix.BPF_JSET, unix.MAP_ANONYMOUS, seccomp.Allow), seccomp.Return(unix.SECCOMP_RET_USER_NOTIF))...)
	}
	return slices.Concat(seccomp.Load(seccomp.AtArch), seccomp.When(unix.BPF_JEQ, nativeArch, calls, seccomp.Allow), kill)
}
