/* SPDX-License-Identifier: GPL-2.0-only */
#include <linux/linkage.h>
#include <asm/ftrace.h>
#include <asm/ibt.h>

	.weak __audit_syscall_exit

/* The kernel's own function, from just past the hook that leads here. patch.c checks that the hook is there. */
SYM_FUNC_START(fastpath_original_exit)
	jmp __audit_syscall_exit + ENDBR_INSN_SIZE + MCOUNT_INSN_SIZE
SYM_FUNC_END(fastpath_original_exit)
