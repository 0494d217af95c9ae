#include "textflag.h"

// The kernel calls this with no Go stack or goroutine, so it cannot be Go.
TEXT empty<>(SB), NOSPLIT|NOFRAME, $0
	RET

GLOBL ·emptyHandler(SB), RODATA, $8
DATA ·emptyHandler(SB)/8, $empty<>(SB)
