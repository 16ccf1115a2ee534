// SPDX-License-Identifier: GPL-2.0-only
/*
 * The end of a syscall.
 *
 * A call is logged only if it has a verdict already, or if an "always" rule matches it. Where neither can be so,
 * its context is reset here. Every other call goes to the kernel's own function, untouched. So this file never
 * decides a key or a record, and "never" rules mean nothing to it.
 */
#include "fastpath.h"

#include <linux/nospec.h>

struct call {
	const struct audit_context *ctx;
	long code;
	int success;
	u8 perms;
};

/* The count is of the free places in the last page. */
static inline bool may_hold_trees(const struct audit_context *ctx)
{
	return ctx->trees && ctx->tree_count != REFS_PER_PAGE;
}

static bool met_tree(const struct audit_context *ctx, struct audit_tree *tree)
{
	const struct audit_tree_refs *page;
	int i;

	if (ctx->trees != ctx->first_trees)
		return true;
	page = ctx->trees;
	for (i = ctx->tree_count; page && i < REFS_PER_PAGE; i++) {
		if (audit_tree_match(page->c[i], tree))
			return true;
	}
	return false;
}

/* False only where audit_filter_rules() is certain to find the field false. */
static bool may_hold(const struct audit_field *f, struct audit_tree *tree, const struct call *call)
{
	switch (f->type) {
	case AUDIT_PERM:
		return f->op != Audit_equal || f->val & call->perms;
	case AUDIT_DIR:
		return f->op != Audit_equal || met_tree(call->ctx, tree);
	case AUDIT_ARCH:
		return audit_comparator(call->ctx->arch, f->op, f->val);
	case AUDIT_ARG0 ... AUDIT_ARG3:
		return audit_comparator(call->ctx->argv[f->type - AUDIT_ARG0], f->op, f->val);
	case AUDIT_EXIT:
		/* The kernel logs another code for a call that will be restarted. */
		return (call->code <= -ERESTARTSYS && call->code >= -MAX_ERRNO) ||
		       audit_comparator(call->code, f->op, f->val);
	case AUDIT_SUCCESS:
		return f->op != Audit_equal || !f->val == !call->success;
	case AUDIT_UID:
		return audit_uid_comparator(current_uid(), f->op, f->uid);
	case AUDIT_EUID:
		return audit_uid_comparator(current_euid(), f->op, f->uid);
	case AUDIT_LOGINUID:
		return audit_uid_comparator(audit_get_loginuid(current), f->op, f->uid);
	case AUDIT_LOGINUID_SET:
		return audit_comparator(audit_loginuid_set(current), f->op, f->val);
	default:
		return true;
	}
}

static bool may_match(const struct rule_copy *rule, const struct call *call)
{
	u32 i;

	for (i = 0; i < rule->field_count; i++) {
		if (!may_hold(&rule->fields[i], rule->tree, call))
			return false;
	}
	return true;
}

static noinline bool list_may_log(unsigned int slot, u32 facts, const struct call *call)
{
	const struct index *index = rcu_dereference(fastpath_index);
	const struct candidate *c, *end;

	if (!index)
		return true;
	end = index->candidates + index->first[slot + 1];
	for (c = index->candidates + index->first[slot]; c < end; c++) {
		if (!(c->needs & ~facts) && may_match(&index->rules[c->rule], call))
			return true;
	}
	return false;
}

/* Rules on single files move whenever a file is replaced, so they are read where the kernel keeps them. */
static bool hash_may_log(const struct call *call)
{
	const struct audit_names *n;
	const struct audit_entry *e;

	list_for_each_entry(n, &call->ctx->names_list, list) {
		list_for_each_entry_rcu(e, &audit_inode_hash[n->ino % INODE_BUCKETS], list) {
			struct audit_watch *watch = READ_ONCE(e->rule.watch);
			struct rule_copy rule;

			if (watch && !audit_watch_compare(watch, n->ino, n->dev))
				continue;
			rule = (struct rule_copy){ e->rule.fields, e->rule.tree, e->rule.field_count };
			if (e->rule.action != AUDIT_NEVER && in_mask(e->rule.mask, call->ctx->major) &&
			    may_match(&rule, call))
				return true;
		}
	}
	return false;
}

static u8 perms_of(const struct audit_context *ctx, struct call_class kind)
{
	switch (kind.class) {
	case AUDITSC_OPEN:
		return ACC_MODE(ctx->argv[1]);
	case AUDITSC_OPENAT:
		return ACC_MODE(ctx->argv[2]);
	case AUDITSC_OPENAT2:
		return ACC_MODE(ctx->open_how_flags);
	default:
		return kind.perms;
	}
}

static bool may_log(const struct audit_context *ctx, int success, long code)
{
	unsigned int slot = slot_of(ctx->arch, array_index_nospec(ctx->major, CALLS));
	struct call call = { ctx, code, success, perms_of(ctx, fastpath_classes[slot]) };
	u32 facts = 0;
	bool found;

	if (!success || (s32)code < 0)
		facts |= AUDIT_NEEDS_ERROR;
	if (call.perms & AUDIT_PERM_READ)
		facts |= AUDIT_NEEDS_READ;
	if (call.perms & AUDIT_PERM_WRITE)
		facts |= AUDIT_NEEDS_WRITE;
	if (ctx->name_count || ctx->type)
		facts |= AUDIT_NEEDS_OBJECT;
	if (may_hold_trees(ctx) || ctx->trees != ctx->first_trees)
		facts |= AUDIT_NEEDS_OBJECT | AUDIT_NEEDS_TREE;

	rcu_read_lock();
	found = (READ_ONCE(fastpath_open_to[slot]) & BIT(facts) && list_may_log(slot, facts, &call)) ||
		hash_may_log(&call);
	rcu_read_unlock();
	return found;
}

/* Out of line, so that a bare call does not pay for saving registers. */
static noinline void finish(int success, long code, struct audit_context *ctx)
{
	bool is_complete = index_is_complete();

	if (unlikely(!is_complete || READ_ONCE(audit_n_rules) != READ_ONCE(fastpath_rule_count)))
		fastpath_renew_index();

	/* A priority is a verdict. Trees that died in the call have yet to be logged. */
	if (!is_complete || !ctx || ctx->dummy || ctx->context != AUDIT_CTX_SYSCALL || ctx->prio ||
	    !list_empty(&ctx->killed_trees) || ctx->major >= CALLS || may_log(ctx, success, code))
		fastpath_original_exit(success, code);
	else
		audit_reset_context(ctx);
}

/*
 * Whether the context holds no more than syscall entry put in it. A key or a serial is stored only together with a
 * priority, and a working directory only together with a name. An io_uring operation leaves return_valid set.
 */
static inline bool is_bare(const struct audit_context *ctx)
{
	u32 numbers = ctx->dummy | (ctx->context ^ AUDIT_CTX_SYSCALL) | ctx->name_count | ctx->type |
		      ctx->target_pid | ctx->return_valid | ~ctx->fds[0];

	return !(numbers | ctx->prio | ctx->aux | ctx->aux_pids | ctx->sockaddr) &&
	       list_empty(&ctx->killed_trees) && !may_hold_trees(ctx);
}

static inline void reset_bare(struct audit_context *ctx)
{
	/* Until this store, a record that an interrupt writes can stamp the context. */
	WRITE_ONCE(ctx->context, AUDIT_CTX_UNUSED);
	barrier();
	ctx->current_state = AUDIT_STATE_BUILD;
	ctx->serial = 0;
	ctx->prio = 0;

	/* An io_uring operation that runs before the next syscall is filtered by these, even if audit is off by then. */
	ctx->uring_op = 0;
	ctx->arch = 0;
	ctx->major = 0;
	memset(ctx->argv, 0, sizeof(ctx->argv));
}

void fastpath_syscall_exit(int success, long code)
{
	struct audit_context *ctx = audit_context();

	/* No rule has a number past its mask, so any slot's "no" is right for such a call. */
	if (likely(ctx && is_bare(ctx) && index_is_complete() &&
		   fastpath_spares_bare[ctx->major % MASK_BITS][abi_of(ctx->arch)]))
		reset_bare(ctx);
	else
		finish(success, code, ctx);
}
