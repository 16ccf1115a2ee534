// SPDX-License-Identifier: GPL-2.0-only
/*
 * For each ABI and syscall, the "always" rules of the exit list that could match it.
 *
 * The index holds copies, and is only ever asked whether a rule may match. So a rule that is deleted, that dies with
 * its directory or that a policy reload replaces can stay in it for a while. A rule that is added makes it
 * incomplete at once, and calls then take the kernel's path until a worker has built the next.
 */
#include "fastpath.h"

#include <linux/slab.h>
#include <linux/workqueue.h>

/* 32 MiB of them. */
#define MOST_CANDIDATES	(8 << 20)
/* A load adds rule after rule, and is indexed once it pauses. */
#define PAUSE		msecs_to_jiffies(5)

u32 fastpath_open_to[SLOTS] __read_mostly;
bool fastpath_spares_bare[MASK_BITS][2] __read_mostly;
struct call_class fastpath_classes[SLOTS] __read_mostly;
struct index __rcu *fastpath_index __read_mostly;
u64 fastpath_generation __read_mostly;
int fastpath_rule_count __read_mostly;

/* What a rule asks of a call. */
struct summary {
	u32 mask[AUDIT_BITMASK_SIZE];
	u8 perm[2];	/* by ABI: one of these is enough, and 0 rules the ABI out */
	u8 needs;
};

struct builder {
	struct index *index;
	struct summary *summaries;
	u32 count;
	u64 generation;
	int rule_count;
	u32 open_to[SLOTS];
};

static const u32 arches[2] = { ARCH_32, ARCH_64 };

static void rebuild(struct work_struct *work);
static DECLARE_DELAYED_WORK(rebuilding, rebuild);

static void summarize(const struct audit_krule *rule, struct summary *summary)
{
	const struct audit_field *f;
	bool fits[2] = { true, true };
	u8 perm = AUDIT_PERM_ANY;
	int abi;

	memcpy(summary->mask, rule->mask, sizeof(summary->mask));
	for (f = rule->fields; f < rule->fields + rule->field_count; f++) {
		summary->needs |= audit_field_needs(f);
		/* All must hold, so it is enough to remember one. */
		if (f->type == AUDIT_PERM && f->op == Audit_equal)
			perm = f->val & AUDIT_PERM_ALL;
		for (abi = 0; abi < 2 && f->type == AUDIT_ARCH; abi++)
			fits[abi] &= !!audit_comparator(arches[abi], f->op, f->val);
	}
	for (abi = 0; abi < 2; abi++)
		summary->perm[abi] = fits[abi] ? perm : 0;
}

static void *allocate(size_t count, size_t size)
{
	return kvcalloc(count ?: 1, size, GFP_KERNEL | __GFP_NOWARN);
}

static int copy_rules(struct builder *b)
{
	struct list_head *list = &audit_filter_list[AUDIT_FILTER_EXIT];
	size_t rule_count = 0, field_count = 0;
	struct index *index = b->index;
	struct audit_field *fields;
	struct audit_entry *e;

	lockdep_assert_held(&audit_filter_mutex);
	b->generation = rules_added();
	b->rule_count = audit_n_rules;
	list_for_each_entry(e, list, list) {
		rule_count++;
		field_count += e->rule.field_count;
	}
	if (rule_count >= BIT(24))
		return -E2BIG;
	index->rules = allocate(rule_count, sizeof(*index->rules));
	index->fields = allocate(field_count, sizeof(*index->fields));
	b->summaries = allocate(rule_count, sizeof(*b->summaries));
	if (!index->rules || !index->fields || !b->summaries)
		return -ENOMEM;

	fields = index->fields;
	list_for_each_entry(e, list, list) {
		if (e->rule.action == AUDIT_NEVER)
			continue;
		memcpy(fields, e->rule.fields, e->rule.field_count * sizeof(*fields));
		index->rules[b->count] = (struct rule_copy){ fields, e->rule.tree, e->rule.field_count };
		summarize(&e->rule, &b->summaries[b->count++]);
		fields += e->rule.field_count;
	}
	return 0;
}

/* Bit N says that the facts N meet these needs. */
static u32 facts_meeting(u8 needs)
{
	static const u32 having[] = { 0xaaaaaaaa, 0xcccccccc, 0xf0f0f0f0, 0xff00ff00, 0xffff0000 };
	u32 facts = U32_MAX;
	int bit;

	for (bit = 0; bit < ARRAY_SIZE(having); bit++)
		facts &= needs & BIT(bit) ? having[bit] : U32_MAX;
	return facts;
}

/* Counts the candidates, and also writes them down if there is room for them by now. */
static int select_candidates(struct builder *b)
{
	struct index *index = b->index;
	u32 slot, rule, count = 0;

	for (slot = 0; slot < SLOTS; slot++) {
		for (rule = 0; rule < b->count; rule++) {
			const struct summary *summary = &b->summaries[rule];
			u8 perm = summary->perm[slot % 2] & (fastpath_classes[slot].perms | AUDIT_PERM_ANY);
			u8 needs = summary->needs;

			if (!perm || !in_mask(summary->mask, slot / 2))
				continue;
			needs |= perm == AUDIT_PERM_READ ? AUDIT_NEEDS_READ : perm == AUDIT_PERM_WRITE ? AUDIT_NEEDS_WRITE : 0;
			if (index->candidates) {
				index->candidates[count] = (struct candidate){ rule, needs };
				b->open_to[slot] |= facts_meeting(needs);
			}
			if (++count > MOST_CANDIDATES)
				return -E2BIG;
		}
		index->first[slot + 1] = count;
		cond_resched();
	}
	return 0;
}

static int build(struct builder *b)
{
	int err;

	mutex_lock(&audit_filter_mutex);
	err = copy_rules(b);
	mutex_unlock(&audit_filter_mutex);
	err = err ?: select_candidates(b);
	if (err)
		return err;
	b->index->candidates = allocate(b->index->first[SLOTS], sizeof(*b->index->candidates));
	return b->index->candidates ? select_candidates(b) : -ENOMEM;
}

static void free_index(struct index *index)
{
	if (index) {
		kvfree(index->rules);
		kvfree(index->fields);
		kvfree(index->candidates);
		kvfree(index);
	}
}

/*
 * A call that found the old index complete may read any mix of old and new. Each part of either covers all the
 * rules that were there when the call looked, but for those that have been deleted since.
 */
static struct index *publish(const struct builder *b, struct index *index)
{
	struct index *old = rcu_replace_pointer(fastpath_index, index, true);
	u32 slot;

	for (slot = 0; slot < SLOTS; slot++) {
		u32 open_to = index ? b->open_to[slot] : U32_MAX;

		WRITE_ONCE(fastpath_open_to[slot], open_to);
		WRITE_ONCE(fastpath_spares_bare[slot / 2][slot % 2], !(open_to & BARE_FACTS));
	}
	WRITE_ONCE(fastpath_rule_count, b->rule_count);
	/* Pairs with the acquire in index_is_complete(). */
	smp_store_release(&fastpath_generation, b->generation);
	return old;
}

/* If memory is short, the next call asks again. */
static void rebuild(struct work_struct *work)
{
	static u64 last_seen;
	u64 seen = rules_added() + ((u64)READ_ONCE(audit_n_rules) << 32);
	struct index *old = NULL;
	struct builder *b;
	int err = -ENOMEM;

	if (seen != last_seen) {
		last_seen = seen;
		fastpath_renew_index();
		return;
	}
	if (index_is_complete() && READ_ONCE(audit_n_rules) == fastpath_rule_count)
		return;
	b = allocate(1, sizeof(*b));
	if (!b)
		return;
	b->index = allocate(1, sizeof(*b->index));
	if (b->index)
		err = build(b);
	if (err != -ENOMEM)
		old = publish(b, err ? NULL : b->index);
	if (err)
		free_index(b->index);
	kvfree(b->summaries);
	kvfree(b);
	if (old) {
		synchronize_rcu();
		free_index(old);
	}
}

void fastpath_renew_index(void)
{
	if (!delayed_work_pending(&rebuilding))
		schedule_delayed_work(&rebuilding, PAUSE);
}

void fastpath_start_index(void)
{
	u32 slot;

	for (slot = 0; slot < SLOTS; slot++) {
		int class = audit_classify_syscall(arches[slot % 2], slot / 2);

		fastpath_classes[slot] = (struct call_class){ class, audit_possible_perms(class, slot / 2) };
		fastpath_open_to[slot] = U32_MAX;
	}
	/* The count only grows, so it will never be this. */
	fastpath_generation = rules_added() - 1;
}

/* No call can be in the module by now. */
void fastpath_end_index(void)
{
	cancel_delayed_work_sync(&rebuilding);
	free_index(rcu_replace_pointer(fastpath_index, NULL, true));
}
