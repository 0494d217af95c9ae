//go:build linux

package pid1

import (
	"errors"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/guest/seccomp"
)

// abi holds, for one ABI, the numbers of the system calls by which a process can starve
// another process of the same uid without tracing it.
type abi struct {
	arch                            uint32
	prlimit, setpriority, ioprioSet uint32
	// sched is sched_setparam, _setscheduler, _setaffinity and _setattr.
	sched [4]uint32
	// With fallocate or ioctl a process could take any amount of disk at once, leaving no time to pause it.
	fallocate uint32
	// ioctl has two numbers on x86-64, where x32 has its own.
	ioctl []uint32
}

// abis lists, by GOARCH, every system call ABI that a process can use.
var abis = map[string][]abi{
	"amd64": {
		{unix.AUDIT_ARCH_X86_64, 302, 141, 251, [4]uint32{142, 144, 203, 314}, 285, []uint32{16, 514}},
		{unix.AUDIT_ARCH_I386, 340, 97, 289, [4]uint32{154, 156, 241, 351}, 324, []uint32{54}},
	},
	"arm64": {
		{unix.AUDIT_ARCH_AARCH64, 261, 140, 30, [4]uint32{118, 119, 122, 274}, 47, []uint32{29}},
		{unix.AUDIT_ARCH_ARM, 369, 97, 314, [4]uint32{154, 156, 241, 380}, 352, []uint32{54}},
	},
}

const (
	ioprioWhoUser = 3

	// ioUringSetup has this number on every ABI. Operations on an io_uring would bypass the filter.
	ioUringSetup = 425
)

// preallocating lists the ioctls FS_IOC_RESVSP, _RESVSP64 and _ZERO_RANGE by their
// type and number. The upper half holds a size that differs between ABIs.
var preallocating = []uint32{'X'<<8 | 40, 'X'<<8 | 42, 'X'<<8 | 57}

// filter returns the sandbox's seccomp filter. It refuses to set the limits of any process but the caller.
// It refuses to reschedule a whole user, or the guest's threads, whose ids and group run from 1 to lastThread.
// It makes preallocation fail as if the file system did not support it. It allows signals and tracing
// between the user's processes.
func filter(abis []abi, lastThread uint32) seccomp.Program {
	unlessGuest := func(id uint32) seccomp.Program {
		return slices.Concat(
			seccomp.Load(id), seccomp.When(unix.BPF_JEQ, 0, seccomp.Allow), seccomp.When(unix.BPF_JGT, lastThread, seccomp.Allow),
			seccomp.Deny)
	}
	unlessUserOrGuest := func(user uint32) seccomp.Program {
		return slices.Concat(seccomp.Load(seccomp.AtArg0), seccomp.When(unix.BPF_JEQ, user, seccomp.Deny), unlessGuest(seccomp.AtArg1))
	}
	selfOrReading := slices.Concat(
		seccomp.Load(seccomp.AtArg0), seccomp.When(unix.BPF_JEQ, 0, seccomp.Allow),
		seccomp.Load(seccomp.AtArg2),
		seccomp.When(unix.BPF_JEQ, 0, seccomp.Load(seccomp.AtArg2High), seccomp.When(unix.BPF_JEQ, 0, seccomp.Allow)),
		seccomp.Deny)
	onlyPunchingHoles := slices.Concat(
		seccomp.Load(seccomp.AtArg1), seccomp.When(unix.BPF_JSET, unix.FALLOC_FL_PUNCH_HOLE, seccomp.Allow),
		seccomp.Fail(unix.EOPNOTSUPP))

	unlessPreallocating := slices.Concat(seccomp.Load(seccomp.AtArg1), seccomp.Mask(0xffff))
	for _, request := range preallocating {
		unlessPreallocating = append(unlessPreallocating, seccomp.When(unix.BPF_JEQ, request, seccomp.Fail(unix.EOPNOTSUPP))...)
	}

	p := seccomp.Load(seccomp.AtArch)
	for _, a := range abis {
		calls := slices.Concat(
			seccomp.Load(seccomp.AtNumber), seccomp.Mask(^uint32(seccomp.X32Bit)),
			seccomp.When(unix.BPF_JEQ, a.fallocate, onlyPunchingHoles),
			seccomp.When(unix.BPF_JEQ, ioUringSetup, seccomp.Fail(unix.ENOSYS)),
			seccomp.When(unix.BPF_JEQ, a.prlimit, selfOrReading),
			seccomp.When(unix.BPF_JEQ, a.setpriority, unlessUserOrGuest(unix.PRIO_USER)),
			seccomp.When(unix.BPF_JEQ, a.ioprioSet, unlessUserOrGuest(ioprioWhoUser)))
		for _, number := range a.sched {
			calls = append(calls, seccomp.When(unix.BPF_JEQ, number, unlessGuest(seccomp.AtArg0))...)
		}
		for _, number := range a.ioctl {
			calls = append(calls, seccomp.When(unix.BPF_JEQ, number, unlessPreallocating, seccomp.Allow)...)
		}
		p = append(p, seccomp.When(unix.BPF_JEQ, a.arch, calls, seccomp.Allow)...)
	}
	return append(p, seccomp.Deny...)
}

// install applies p to every thread, and so to every descendant.
func install(p seccomp.Program) error {
	if abis[runtime.GOARCH] == nil {
		return errors.New("there is no filter for " + runtime.GOARCH)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread, err := seccomp.Install(p, unix.SECCOMP_FILTER_FLAG_TSYNC)
	if err == nil && thread != 0 {
		err = fmt.Errorf("the filter cannot be applied to thread %d", thread)
	}
	return err
}
