/* SPDX-License-Identifier: GPL-2.0-only */
#include <linux/linkage.h>

#include "arch.h"

	.weak __audit_syscall_exit

/* The kernel's own function, from just past the hook that leads here. patch.c checks that the hook is there. */
SYM_FUNC_START(fastpath_original_exit)
	JUMP __audit_syscall_exit + HOOK_START + HOOK_BYTES
SYM_FUNC_END(fastpath_original_exit)
