//go:build linux

package pid1

import (
	"encoding/binary"
	"reflect"
	"runtime"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/carrel-dev/carrel/server/internal/guest/seccomp"
)

// allows runs a filter on one system call. The bpf package's VM loads words
// big-endian, whereas the kernel loads them in native order.
func allows(t *testing.T, p seccomp.Program, arch, number uint32, args [3]uint64) bool {
	t.Helper()
	var instructions []bpf.Instruction
	for _, i := range p {
		instructions = append(instructions, bpf.RawInstruction{Op: i.Code, Jt: i.Jt, Jf: i.Jf, K: i.K}.Disassemble())
	}
	machine, err := bpf.NewVM(instructions)
	if err != nil {
		t.Fatal(err)
	}
	words := []uint32{number, arch, 0, 0}
	for _, arg := range args {
		words = append(words, uint32(arg), uint32(arg>>32))
	}
	data, _ := binary.Append(nil, binary.BigEndian, words)
	verdict, err := machine.Run(data)
	if err != nil {
		t.Fatal(err)
	}
	return verdict == unix.SECCOMP_RET_ALLOW
}

func TestFilterOnEveryABI(t *testing.T) {
	const last, sibling, high = 20, 21, 1 << 32
	type call struct {
		number  uint32
		args    [3]uint64
		allowed bool
	}
	for goarch, list := range abis {
		p := filter(list, last)
		if allows(t, p, unix.AUDIT_ARCH_MIPS, 0, [3]uint64{}) {
			t.Errorf("%s allows an unknown ABI", goarch)
		}
		for _, a := range list {
			calls := []call{
				{1, [3]uint64{1, 1, 1}, true},
				{a.prlimit, [3]uint64{0, 7, 8}, true},
				{a.prlimit, [3]uint64{1, 7, 0}, true},
				{a.prlimit, [3]uint64{1, 7, 8}, false},
				{a.prlimit, [3]uint64{1, 7, high}, false},
				{a.prlimit, [3]uint64{sibling, 7, 8}, false},
				{a.setpriority, [3]uint64{unix.PRIO_USER, 0}, false},
				{a.setpriority, [3]uint64{high | unix.PRIO_USER, 1000}, false},
				{a.ioprioSet, [3]uint64{ioprioWhoUser, 1000}, false},
				{a.fallocate, [3]uint64{3, 0}, false},
				{a.fallocate, [3]uint64{3, unix.FALLOC_FL_KEEP_SIZE}, false},
				{a.fallocate, [3]uint64{3, unix.FALLOC_FL_KEEP_SIZE | unix.FALLOC_FL_PUNCH_HOLE}, true},
				{ioUringSetup, [3]uint64{}, false},
			}
			requests := map[uint64]bool{0x40305828: false, 0x402c582a: false, high | 0x40305839: false, unix.TIOCGWINSZ: true}
			for request, allowed := range requests {
				for _, number := range a.ioctl {
					calls = append(calls, call{number, [3]uint64{3, request}, allowed})
				}
			}
			for id, allowed := range map[uint64]bool{0: true, 1: false, last: false, high | 1: false, sibling: true} {
				for which := range uint64(2) { // a process, and a group
					calls = append(calls,
						call{a.setpriority, [3]uint64{which, id}, allowed}, call{a.ioprioSet, [3]uint64{which + 1, id}, allowed})
				}
				for _, number := range a.sched {
					calls = append(calls, call{number, [3]uint64{id}, allowed})
				}
			}
			for _, c := range calls {
				for _, number := range []uint32{c.number, c.number | seccomp.X32Bit} {
					if allows(t, p, a.arch, number, c.args) != c.allowed {
						t.Errorf("arch %#x, call %#x%v: want allowed = %v", a.arch, number, c.args, c.allowed)
					}
				}
			}
		}
	}
}

func TestNativeCallNumbers(t *testing.T) {
	got := abis[runtime.GOARCH][0]
	want := abi{got.arch, unix.SYS_PRLIMIT64, unix.SYS_SETPRIORITY, unix.SYS_IOPRIO_SET, [4]uint32{
		unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETSCHEDULER, unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_SETATTR,
	}, unix.SYS_FALLOCATE, append([]uint32{unix.SYS_IOCTL}, got.ioctl[1:]...)}
	if !reflect.DeepEqual(got, want) || ioUringSetup != unix.SYS_IO_URING_SETUP {
		t.Errorf("got %v, want %v", got, want)
	}
}
