package tracing

import "golang.org/x/sys/unix"

const instructionAlignment = 4

var syscallInstruction = []byte{0x01, 0x00, 0x00, 0xd4}

type registers unix.PtraceRegs

func (r *registers) prepare(at, number, first, second uint64) {
	r.Pc, r.Regs[8] = at, number
	copy(r.Regs[:], []uint64{first, second, 0, 0, 0})
}

func (r *registers) result() uint64 { return r.Regs[0] }
