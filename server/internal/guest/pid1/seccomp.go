//go:build linux

package pid1

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// abi numbers the system calls by which one process can starve another of the
// same uid without tracing it.
type abi struct {
	arch                            uint32
	prlimit, setpriority, ioprioSet uint32
	// sched is sched_setparam, _setscheduler, _setaffinity and _setattr.
	sched [4]uint32
	// By these a process could take any amount of disk at once, with no time to pause it.
	fallocate uint32
	// ioctl has two numbers on x86-64, where x32 has its own.
	ioctl []uint32
}

// abis lists every way into the kernel that a process has, by GOARCH.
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
	// x32Bit marks the calls of x32, which numbers these as x86-64 does.
	x32Bit = 0x40000000

	// Offsets in struct seccomp_data. The kernel takes an id from the low
	// half of its argument, so the high half must not sway a verdict.
	atNumber   = 0
	atArch     = 4
	atArg0     = 16
	atArg1     = 24
	atArg2     = 32
	atArg2High = 36

	ioprioWhoUser = 3

	// ioUringSetup has this number on every ABI. A ring would get past the filter.
	ioUringSetup = 425
)

// preallocating lists the ioctls FS_IOC_RESVSP, _RESVSP64 and _ZERO_RANGE by their
// type and number. The upper half holds a size that differs between ABIs.
var preallocating = []uint32{'X'<<8 | 40, 'X'<<8 | 42, 'X'<<8 | 57}

type program = []unix.SockFilter

var (
	allow = program{{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}}
	deny  = fail(unix.EPERM)
)

func fail(errno unix.Errno) program {
	return program{{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)}}
}

func mask(bits uint32) program {
	return program{{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: bits}}
}

func load(offset uint32) program {
	return program{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}}
}

// when runs then if the loaded word passes the test, and otherwise skips it.
func when(test uint16, k uint32, then ...program) program {
	body := slices.Concat(then...)
	return append(program{{Code: unix.BPF_JMP | test | unix.BPF_K, K: k, Jf: uint8(len(body))}}, body...)
}

// filter refuses to set the limits of any process but the caller, and to
// reschedule the guest's threads, whose ids and group run from 1 to lastThread,
// or a whole user. It leaves signals and tracing between siblings alone. To a program
// that preallocates, the file system seems not to support that.
func filter(abis []abi, lastThread uint32) program {
	unlessGuest := func(id uint32) program {
		return slices.Concat(load(id), when(unix.BPF_JEQ, 0, allow), when(unix.BPF_JGT, lastThread, allow), deny)
	}
	unlessUserOrGuest := func(user uint32) program {
		return slices.Concat(load(atArg0), when(unix.BPF_JEQ, user, deny), unlessGuest(atArg1))
	}
	selfOrReading := slices.Concat(
		load(atArg0), when(unix.BPF_JEQ, 0, allow),
		load(atArg2), when(unix.BPF_JEQ, 0, load(atArg2High), when(unix.BPF_JEQ, 0, allow)),
		deny)

	unlessPreallocating := slices.Concat(load(atArg1), mask(0xffff))
	for _, request := range preallocating {
		unlessPreallocating = append(unlessPreallocating, when(unix.BPF_JEQ, request, fail(unix.EOPNOTSUPP))...)
	}

	p := load(atArch)
	for _, a := range abis {
		calls := slices.Concat(
			load(atNumber), mask(^uint32(x32Bit)),
			when(unix.BPF_JEQ, a.fallocate, load(atArg1), when(unix.BPF_JSET, unix.FALLOC_FL_PUNCH_HOLE, allow), fail(unix.EOPNOTSUPP)),
			when(unix.BPF_JEQ, ioUringSetup, fail(unix.ENOSYS)),
			when(unix.BPF_JEQ, a.prlimit, selfOrReading),
			when(unix.BPF_JEQ, a.setpriority, unlessUserOrGuest(unix.PRIO_USER)),
			when(unix.BPF_JEQ, a.ioprioSet, unlessUserOrGuest(ioprioWhoUser)))
		for _, number := range a.sched {
			calls = append(calls, when(unix.BPF_JEQ, number, unlessGuest(atArg0))...)
		}
		for _, number := range a.ioctl {
			calls = append(calls, when(unix.BPF_JEQ, number, unlessPreallocating, allow)...)
		}
		p = append(p, when(unix.BPF_JEQ, a.arch, calls, allow)...)
	}
	return append(p, deny...)
}

// install applies p to every thread, and so to every descendant.
func install(p program) error {
	if abis[runtime.GOARCH] == nil {
		return errors.New("there is none for " + runtime.GOARCH)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	header := unix.SockFprog{Len: uint16(len(p)), Filter: &p[0]}
	thread, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&header)))
	switch {
	case errno != 0:
		return errno
	case thread != 0:
		return fmt.Errorf("thread %d cannot take it", thread)
	}
	return nil
}
