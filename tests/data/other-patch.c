// SPDX-License-Identifier: GPL-2.0-only
/* Somebody else's live patch, for guests. It makes one function sleep while `hold` is set, and return 0. */
#include <linux/delay.h>
#include <linux/livepatch.h>
#include <linux/module.h>

static char *function;
static bool hold, replace;
module_param(function, charp, 0);
module_param(hold, bool, 0644);
module_param(replace, bool, 0);

static int nap(void)
{
	while (READ_ONCE(hold))
		msleep(20);
	return 0;
}

static struct klp_func funcs[] = { { .new_func = nap }, { } };
static struct klp_object objects[] = { { .funcs = funcs }, { } };
static struct klp_patch patch = { .mod = THIS_MODULE, .objs = objects };

static int __init start(void)
{
	funcs[0].old_name = function;
	patch.replace = replace;
	return klp_enable_patch(&patch);
}

static void __exit end(void)
{
}

module_init(start);
module_exit(end);
MODULE_DESCRIPTION("A live patch for tests");
MODULE_LICENSE("GPL");
MODULE_INFO(livepatch, "Y");
