package tracing

import "golang.org/x/sys/unix"

const instructionAlignment = 1

var syscallInstruction = []byte{0x0f, 0x05}

type registers unix.PtraceRegs

func (r *registers) prepare(at, number, first, second uint64) {
	r.Rip, r.Rax, r.Rdi, r.Rsi, r.Rdx, r.R10, r.R8 = at, number, first, second, 0, 0, 0
	r.Orig_rax = ^uint64(0) // Keeps the kernel from restarting an interrupted system call.
}

func (r *registers) result() uint64 { return r.Rax }
