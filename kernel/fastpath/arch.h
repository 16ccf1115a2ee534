/* SPDX-License-Identifier: GPL-2.0-only */
/* All that differs between architectures: the two ABIs, and the hook at the start of a function. */
#ifndef SYSTOLL_ARCH_H
#define SYSTOLL_ARCH_H

#if defined(CONFIG_X86_64)

#include <asm/ftrace.h>
#include <asm/ibt.h>
#include <asm/nops.h>

#define ARCH_32		AUDIT_ARCH_I386
#define ARCH_64		AUDIT_ARCH_X86_64
#define HOOK_START	ENDBR_INSN_SIZE
#define HOOK_BYTES	MCOUNT_INSN_SIZE
#define UNUSED_HOOK	BYTES_NOP5
#define JUMP		jmp

/* A far jump goes through a register, and under BTI it could not land past the hook. */
#elif defined(CONFIG_ARM64) && !defined(CONFIG_CPU_BIG_ENDIAN) && !defined(CONFIG_ARM64_BTI_KERNEL)

#define ARCH_32		AUDIT_ARCH_ARM
#define ARCH_64		AUDIT_ARCH_AARCH64
#define HOOK_START	0
#define HOOK_BYTES	8
/* mov x9, x30; nop */
#define UNUSED_HOOK	0xe9, 0x03, 0x1e, 0xaa, 0x1f, 0x20, 0x03, 0xd5
#define JUMP		b

#else
#error "the fast path needs x86_64, or little-endian aarch64 without ARM64_BTI_KERNEL"
#endif

#endif
