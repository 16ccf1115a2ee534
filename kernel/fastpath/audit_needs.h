/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What an audit rule needs of a syscall, and what a syscall can offer.
 *
 * These mirror audit_filter_rules() and audit_match_perm(), and err only
 * towards "may match". The includer declares audit_match_class().
 */
#ifndef _KERNEL_AUDIT_NEEDS_H_
#define _KERNEL_AUDIT_NEEDS_H_

#include <linux/audit.h>

#define AUDIT_NEEDS_ERROR	BIT(0)	/* it failed, or its result is negative */
#define AUDIT_NEEDS_READ	BIT(1)	/* perm=r holds */
#define AUDIT_NEEDS_WRITE	BIT(2)	/* perm=w holds */
#define AUDIT_NEEDS_OBJECT	BIT(3)	/* it has a name, tree or IPC object */
#define AUDIT_NEEDS_TREE	BIT(4)	/* it touched some watched tree */

#define AUDIT_PERM_ALL		(AUDIT_PERM_READ | AUDIT_PERM_WRITE | \
				 AUDIT_PERM_EXEC | AUDIT_PERM_ATTR)
/* Every call has it, and a rule without perm= wants it. */
#define AUDIT_PERM_ANY		BIT(7)

static inline bool audit_compares_object(u32 comparison)
{
	return comparison >= AUDIT_COMPARE_UID_TO_OBJ_UID &&
	       comparison <= AUDIT_COMPARE_FSGID_TO_OBJ_GID;
}

/* Without these, audit_filter_rules() is certain to find the field false. */
static inline u8 audit_field_needs(const struct audit_field *f)
{
	bool equal = f->op == Audit_equal;

	switch (f->type) {
	case AUDIT_DEVMAJOR:
	case AUDIT_DEVMINOR:
	case AUDIT_INODE:
	case AUDIT_OBJ_UID:
	case AUDIT_OBJ_GID:
	case AUDIT_OBJ_USER ... AUDIT_OBJ_LEV_HIGH:
		return AUDIT_NEEDS_OBJECT;
	case AUDIT_FIELD_COMPARE:
		return audit_compares_object(f->val) ? AUDIT_NEEDS_OBJECT : 0;
	case AUDIT_FILETYPE:
		/* != means that no name has the type, as when there is none. */
		return equal ? AUDIT_NEEDS_OBJECT : 0;
	case AUDIT_DIR:
		return equal ? AUDIT_NEEDS_OBJECT | AUDIT_NEEDS_TREE : 0;
	case AUDIT_EXIT:
		return equal && (s32)f->val < 0 ? AUDIT_NEEDS_ERROR : 0;
	case AUDIT_SUCCESS:
		return equal && !f->val ? AUDIT_NEEDS_ERROR : 0;
	default:
		return 0;
	}
}

/*
 * Everything that audit_match_perm() could match for a call, whatever its
 * arguments. @class is what audit_classify_syscall() says of it.
 */
static inline u8 audit_possible_perms(int class, unsigned int nr)
{
	bool compat = class == AUDITSC_COMPAT;
	u8 perms = 0;

	switch (class) {
	case AUDITSC_NATIVE:
	case AUDITSC_COMPAT:
		if (audit_match_class(compat ? AUDIT_CLASS_WRITE_32 : AUDIT_CLASS_WRITE, nr))
			perms |= AUDIT_PERM_WRITE;
		if (audit_match_class(compat ? AUDIT_CLASS_READ_32 : AUDIT_CLASS_READ, nr))
			perms |= AUDIT_PERM_READ;
		if (audit_match_class(compat ? AUDIT_CLASS_CHATTR_32 : AUDIT_CLASS_CHATTR, nr))
			perms |= AUDIT_PERM_ATTR;
		return perms;
	case AUDITSC_OPEN:
	case AUDITSC_OPENAT:
	case AUDITSC_OPENAT2:
		return AUDIT_PERM_READ | AUDIT_PERM_WRITE;
	case AUDITSC_SOCKETCALL:
		return AUDIT_PERM_WRITE;
	case AUDITSC_EXECVE:
		return AUDIT_PERM_EXEC;
	default:
		return AUDIT_PERM_ALL;
	}
}

#endif
