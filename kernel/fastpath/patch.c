// SPDX-License-Identifier: GPL-2.0-only
/* The live patch, and the checks that it is in the kernel for which it was built. */
#include "fastpath.h"

#include <linux/kallsyms.h>
#include <linux/livepatch.h>
#include <linux/module.h>

#include "checksum.h"

asm(".weak __start_BTF, __stop_BTF, klp_patches, __audit_syscall_exit");
extern const unsigned char __start_BTF[], __stop_BTF[];
extern struct list_head klp_patches;

static struct klp_patch patch;

static bool is_about_audit(const char *function)
{
	static const char *const words[] = { "audit", "tree_ref", "handle_one", "handle_path", "lsm_rule", "kill_rules" };
	int i;

	for (i = 0; i < ARRAY_SIZE(words); i++) {
		if (strstr(function, words[i]))
			return true;
	}
	return false;
}

/* Livepatch calls this under its own lock, just before it patches. */
static int check_nothing_is_patched(struct klp_object *unused)
{
	static const u8 no_hook[HOOK_BYTES] = { UNUSED_HOOK };
	const u8 *start = (const u8 *)__audit_syscall_exit;
	struct klp_object *object;
	struct klp_patch *other;
	struct klp_func *func;

	list_for_each_entry(other, &klp_patches, list) {
		klp_for_each_object(other, object) {
			klp_for_each_func(object, func) {
				if (other != &patch && !object->name && is_about_audit(func->old_name)) {
					pr_err("%s has patched %s\n", other->mod->name, func->old_name);
					return -EBUSY;
				}
			}
		}
	}
	OPTIMIZER_HIDE_VAR(start);
	if (memcmp(start + HOOK_START, no_hook, sizeof(no_hook))) {
		pr_err("__audit_syscall_exit is traced, or does not start with an unused hook\n");
		return -EBUSY;
	}
	return 0;
}

/* No type says how many buckets there are. Padding, or KASAN's red zone, may follow them. */
static bool has_known_buckets(void)
{
	char symbol[KSYM_SYMBOL_LEN];
	unsigned long size;

	sprint_symbol(symbol, (unsigned long)audit_inode_hash);
	return sscanf(symbol, "audit_inode_hash+0x0/%lx", &size) == 1 &&
	       size / sizeof(struct list_head) / INODE_BUCKETS == 1;
}

static struct klp_func funcs[] = {
	{ .old_name = "__audit_syscall_exit", .new_func = fastpath_syscall_exit },
	{ }
};

static struct klp_object objects[] = {
	{ .funcs = funcs, .callbacks.pre_patch = check_nothing_is_patched },
	{ }
};

static struct klp_patch patch = { .mod = THIS_MODULE, .objs = objects };

static int __init fastpath_init(void)
{
	int err;

	if (__stop_BTF - __start_BTF < BTF_BYTES || checksum(__start_BTF, BTF_BYTES) != BTF_CHECKSUM ||
	    !has_known_buckets()) {
		pr_err("this is not the kernel that it was built for\n");
		return -EMEDIUMTYPE;
	}
	fastpath_start_index();
	err = klp_enable_patch(&patch);
	if (err)
		fastpath_end_index();
	else
		fastpath_renew_index();
	return err;
}

static void __exit fastpath_exit(void)
{
	fastpath_end_index();
}

static int show_index(char *buffer, const struct kernel_param *unused)
{
	bool is_built = rcu_access_pointer(fastpath_index);

	return sysfs_emit(buffer, "%s\n", !index_is_complete() ? "outdated" : is_built ? "current" : "too-large");
}

/* The module's one parameter, which cannot be set. */
static int refuse_value(const char *value, const struct kernel_param *unused)
{
	return -EPERM;
}

static const struct kernel_param_ops index_ops = { .get = show_index, .set = refuse_value };
module_param_cb(index, &index_ops, NULL, 0444);

module_init(fastpath_init);
module_exit(fastpath_exit);
MODULE_DESCRIPTION("Spares the audit rule walk to calls that no rule can log");
MODULE_LICENSE("GPL");
MODULE_INFO(livepatch, "Y");
