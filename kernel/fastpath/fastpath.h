/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SYSTOLL_FASTPATH_H
#define SYSTOLL_FASTPATH_H

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/audit.h>
#include <linux/cred.h>
#include <linux/rculist.h>
#include <linux/sched.h>

#include "arch.h"
#include "layout.h"

#if !defined(CONFIG_AUDITSYSCALL) || !defined(CONFIG_LIVEPATCH) || !defined(CONFIG_KALLSYMS_ALL) || \
	!defined(CONFIG_CC_IS_GCC)
#error "the fast path needs a kernel built by GCC with AUDITSYSCALL, LIVEPATCH and KALLSYMS_ALL"
#endif

/*
 * The kernel exports none of these. klp-relocs makes a livepatch relocation of each use of a weak symbol, and the
 * kernel refuses the module if one is missing or ambiguous. Only the assembler learns that a variable is weak: on
 * aarch64 the compiler would reach it through a GOT, which no module has.
 */
asm(".weak audit_filter_list, audit_inode_hash, audit_filter_mutex, prio_low, prio_high, audit_n_rules");
extern struct list_head audit_filter_list[], audit_inode_hash[];
extern struct mutex audit_filter_mutex;
extern u64 prio_low, prio_high;
extern int audit_n_rules;
__weak void audit_reset_context(struct audit_context *ctx);
__weak int audit_classify_syscall(int abi, unsigned int syscall);
__weak int audit_match_class(int class, unsigned int syscall);
__weak int audit_comparator(u32 left, u32 op, u32 right);
__weak int audit_uid_comparator(kuid_t left, u32 op, kuid_t right);
__weak int audit_watch_compare(struct audit_watch *watch, u64 ino, dev_t dev);
__weak bool audit_tree_match(struct audit_chunk *chunk, struct audit_tree *tree);

/* The patches for Linux 7.3 add this same file to the kernel. */
#include "audit_needs.h"

#define INODE_BUCKETS	32
#define REFS_PER_PAGE	31
/* Calls with higher numbers take the kernel's path. */
#define CALLS		512
#define SLOTS		(2 * CALLS)
#define MASK_BITS	(32 * AUDIT_BITMASK_SIZE)

/* A call's facts are the needs that it meets. These bits of &fastpath_open_to are for those without an object. */
#define BARE_FACTS	GENMASK(AUDIT_NEEDS_OBJECT - 1, 0)

/* What a rule tests. @tree is compared, and never followed; nor are the pointers in @fields. */
struct rule_copy {
	const struct audit_field *fields;
	struct audit_tree *tree;
	u32 field_count;
};

struct candidate {
	u32 rule:24;
	u32 needs:8;
};

/* The candidates of a slot are those from its @first up to that of the next. */
struct index {
	struct rule_copy *rules;
	struct audit_field *fields;
	struct candidate *candidates;
	u32 first[SLOTS + 1];
};

/* The kernel's class of a call, and all perms that it can have. */
struct call_class {
	u8 class;
	u8 perms;
};

/* For each slot, bit N says that an "always" rule on the exit list may match a call whose facts are N. */
extern u32 fastpath_open_to[SLOTS];
/* The same for a call with no object, in one byte. */
extern bool fastpath_spares_bare[MASK_BITS][2];
extern struct call_class fastpath_classes[SLOTS];
/* NULL if it would be too large. */
extern struct index __rcu *fastpath_index;
/* What rules_added() and audit_n_rules were when the rules were copied. */
extern u64 fastpath_generation;
extern int fastpath_rule_count;

static inline unsigned int abi_of(u32 arch)
{
	return !!(arch & __AUDIT_ARCH_64BIT);
}

static inline unsigned int slot_of(u32 arch, unsigned int nr)
{
	return 2 * nr + abi_of(arch);
}

static inline bool in_mask(const u32 *mask, unsigned int nr)
{
	return mask[AUDIT_WORD(nr)] & AUDIT_BIT(nr);
}

/* The kernel gives a new rule the next priority, at one end or the other, before it puts the rule on its list. */
static inline u64 rules_added(void)
{
	return READ_ONCE(prio_high) - READ_ONCE(prio_low);
}

/* Whether every rule on the exit list is indexed. Deleted ones may be too, which costs only time. */
static inline bool index_is_complete(void)
{
	/* Pairs with the release in publish(). */
	return rules_added() == smp_load_acquire(&fastpath_generation);
}

void fastpath_start_index(void);
void fastpath_renew_index(void);
void fastpath_end_index(void);
void fastpath_syscall_exit(int success, long code);
void fastpath_original_exit(int success, long code);

#endif
