// SPDX-License-Identifier: GPL-2.0-only
/*
 * btf-layout FILE DESCRIPTION > layout.h
 *
 * Finds a kernel's BTF in FILE, and writes audit's private structures with just the members that the module uses.
 * DESCRIPTION gets every member of those structures and the prototype of each function that the module calls. It is
 * the same for all configurations, and its digest is what the file `checked` lists.
 */
#include "tool.h"

#include <linux/btf.h>

#include "checksum.h"

/* Older headers lack these. */
enum { KIND_FLOAT = 16, KIND_DECL_TAG, KIND_TYPE_TAG, KIND_ENUM64 };

/* With each member's declaration, and where it is if it has another name there. */
static const struct structure {
	const char *name;
	struct { const char *declaration, *paths; } members[32];
} structures[] = {
	{ "audit_tree_refs", { { "struct audit_chunk *c[31]" } } },
	{ "audit_entry", { { "struct list_head list" }, { "struct audit_krule rule" } } },
	{ "audit_names", { { "struct list_head list" }, { "u64 ino" }, { "dev_t dev" } } },
	{ "audit_context", {
		{ "u32 dummy" }, { "u32 context" }, { "u32 current_state" }, { "u32 serial", "serial stamp.serial" },
		{ "u32 major" }, { "u32 uring_op" },
		{ "unsigned long argv[4]" }, { "u64 prio" }, { "u32 return_valid" },
		{ "u32 name_count" }, { "struct list_head names_list" }, { "unsigned long aux" },
		{ "unsigned long aux_pids" }, { "unsigned long sockaddr" }, { "u32 arch" }, { "u32 target_pid" },
		{ "struct audit_tree_refs *trees" }, { "struct audit_tree_refs *first_trees" },
		{ "struct list_head killed_trees" }, { "int tree_count" }, { "u32 type" },
		{ "u64 open_how_flags", "openat2.flags" }, { "u32 fds[2]" } } },
	{ "audit_krule" },
	{ "audit_field" },
};

/* The headers give these, and must be those of the same build. */
static const char *const public_members[][2] = {
	{ "task_struct", "audit_context" }, { "task_struct", "cred" }, { "task_struct", "loginuid" },
	{ "cred", "uid" }, { "cred", "euid" }, { "audit_krule", "action" }, { "audit_krule", "mask" },
	{ "audit_krule", "field_count" }, { "audit_krule", "fields" }, { "audit_krule", "watch" },
	{ "audit_krule", "tree" }, { "audit_field", "val" }, { "audit_field", "op" },
};

static const char *const constants[] = { "AUDIT_CTX_UNUSED", "AUDIT_CTX_SYSCALL", "AUDIT_STATE_BUILD" };

static const char *const functions[] = {
	"__audit_syscall_exit", "audit_reset_context", "audit_classify_syscall", "audit_match_class",
	"audit_comparator", "audit_uid_comparator", "audit_watch_compare", "audit_tree_match",
};

static const struct btf_type **types;
static uint32_t type_count, string_bytes;
static const char *strings;
static FILE *description;

#define KIND(type) BTF_INFO_KIND((type)->info)
#define VLEN(type) BTF_INFO_VLEN((type)->info)
#define FOR_EACH(kind, item, type) \
	for (const struct kind *item = (const void *)((type) + 1); \
	     item < (const struct kind *)((type) + 1) + VLEN(type); item++)

static const char *text(uint32_t offset)
{
	if (offset >= string_bytes)
		fail("the BTF is damaged");
	return strings + offset;
}

static const struct btf_type *type_of(uint32_t id)
{
	static const struct btf_type nothing;

	if (id > type_count)
		fail("the BTF is damaged");
	return id ? types[id] : &nothing;
}

static size_t bytes_after(const struct btf_type *type)
{
	switch (KIND(type)) {
	case BTF_KIND_INT:
	case BTF_KIND_VAR:
	case KIND_DECL_TAG:
		return 4;
	case BTF_KIND_ARRAY:
		return 12;
	case BTF_KIND_ENUM:
	case BTF_KIND_FUNC_PROTO:
		return 8 * VLEN(type);
	case BTF_KIND_STRUCT:
	case BTF_KIND_UNION:
	case BTF_KIND_DATASEC:
	case KIND_ENUM64:
		return 12 * VLEN(type);
	default:
		if (KIND(type) > KIND_ENUM64)
			fail("the BTF has a kind of type that is newer than this tool");
		return 0;
	}
}

/* FILE may be the BTF itself, or an uncompressed kernel. It returns the BTF's size, or 0 if none starts here. */
static size_t btf_at(const unsigned char *start, size_t room)
{
	struct btf_header header;
	size_t size;

	if (room < sizeof(header))
		return 0;
	memcpy(&header, start, sizeof(header));
	size = (size_t)header.hdr_len + header.str_off + header.str_len;
	if (header.magic != BTF_MAGIC || header.version != BTF_VERSION || header.hdr_len < sizeof(header) ||
	    header.type_off || header.type_len < 100000 || header.type_len > header.str_off || size > room)
		return 0;
	return start[size - 1] ? 0 : size;
}

static void read_types(const unsigned char *start)
{
	const struct btf_header *header = (const void *)start;
	const unsigned char *at = start + header->hdr_len, *end = at + header->type_len;

	strings = (const char *)at + header->str_off;
	string_bytes = header->str_len;
	types = allocate(header->type_len / sizeof(**types), sizeof(*types));
	for (; at + sizeof(**types) <= end; at += sizeof(**types) + bytes_after(types[type_count]))
		types[++type_count] = (const void *)at;
	if (at != end)
		fail("the BTF is damaged");
}

static const struct btf_type *find(int kind, const char *name)
{
	for (uint32_t id = 1; id <= type_count; id++) {
		if (KIND(types[id]) == kind && !strcmp(text(types[id]->name_off), name))
			return types[id];
	}
	fail("this kernel has no %s; %s", name, kind == BTF_KIND_FUNC ? "it may be inlined" : "it may lack audit");
}

static const struct btf_type *plain(const struct btf_type *type)
{
	while ((KIND(type) >= BTF_KIND_TYPEDEF && KIND(type) <= BTF_KIND_RESTRICT) || KIND(type) == KIND_TYPE_TAG)
		type = type_of(type->type);
	return type;
}

static size_t size_of(const struct btf_type *type)
{
	const struct btf_array *array;

	type = plain(type);
	array = (const void *)(type + 1);
	if (KIND(type) == BTF_KIND_ARRAY)
		return array->nelems * size_of(type_of(array->type));
	return KIND(type) == BTF_KIND_PTR ? 8 : type->size;
}

/* A path has names with dots between them. It adds the member's place to @offset. */
static const struct btf_type *member_of(const struct btf_type *type, const char *path, size_t *offset)
{
	size_t length = strcspn(path, ". [");

	if (KIND(type) != BTF_KIND_STRUCT && KIND(type) != BTF_KIND_UNION)
		return NULL;
	FOR_EACH(btf_member, member, type) {
		const struct btf_type *found = plain(type_of(member->type));
		const char *name = text(member->name_off);

		if (!*name)
			found = member_of(found, path, offset);
		else if (strlen(name) != length || strncmp(name, path, length))
			continue;
		else if (path[length] == '.')
			found = member_of(found, path + length + 1, offset);
		if (found) {
			if (member->offset % 8 || member->offset >> 24)
				fail("%s is a bit field", name);
			*offset += member->offset / 8;
			return found;
		}
	}
	return NULL;
}

static void describe_members(const struct btf_type *type);

static void describe(const struct btf_type *type)
{
	const struct btf_array *array;

	type = plain(type);
	array = (const void *)(type + 1);
	if (KIND(type) == BTF_KIND_PTR) {
		fputc('*', description);
		describe(type_of(type->type));
	} else if (KIND(type) == BTF_KIND_ARRAY) {
		fprintf(description, "[%u]", array->nelems);
		describe(type_of(array->type));
	} else if (KIND(type) == BTF_KIND_INT) {
		fprintf(description, "int%u", 8 * type->size);
	} else if (KIND(type) == BTF_KIND_ENUM) {
		FOR_EACH(btf_enum, value, type)
			fprintf(description, "%s=%d,", text(value->name_off), value->val);
	} else if (type->name_off) {
		fputs(text(type->name_off), description);
	} else if (KIND(type) == BTF_KIND_STRUCT || KIND(type) == BTF_KIND_UNION) {
		describe_members(type);
	}
}

static void describe_members(const struct btf_type *type)
{
	fputs("{\n", description);
	FOR_EACH(btf_member, member, type) {
		fprintf(description, "%s ", text(member->name_off));
		describe(type_of(member->type));
		fputc('\n', description);
	}
	fputc('}', description);
}

static void describe_function(const char *name)
{
	const struct btf_type *prototype = type_of(find(BTF_KIND_FUNC, name)->type);

	fprintf(description, "%s ", name);
	describe(type_of(prototype->type));
	FOR_EACH(btf_param, parameter, prototype) {
		fputs(", ", description);
		describe(type_of(parameter->type));
	}
	fputc('\n', description);
}

static void write_member(const struct btf_type *type, const char *declaration, const char *paths)
{
	const char *name = strrchr(declaration, ' ') + 1, *path;
	const struct btf_type *found = NULL;
	size_t offset = 0;
	int length;

	name += *name == '*';
	length = strcspn(name, "[");
	for (path = paths ?: name; !found && path; path = strchr(path, ' ') ? strchr(path, ' ') + 1 : NULL)
		found = member_of(type, path, &offset);
	if (!found)
		fail("this kernel's %s has no %s", text(type->name_off), name);
	printf("\t\tstruct {\n\t\t\tchar before_%.*s[%zu];\n\t\t\t%s;\n\t\t};\n", length, name, offset, declaration);
	printf("\t\tstatic_assert(sizeof(struct { char before[%zu]; %s; }) == %zu);\n", offset, declaration,
	       offset + size_of(found));
}

static void write_structure(const struct structure *wanted)
{
	const struct btf_type *type = find(BTF_KIND_STRUCT, wanted->name);

	fprintf(description, "%s ", wanted->name);
	describe_members(type);
	fputc('\n', description);
	if (!wanted->members[0].declaration)
		return;
	printf("struct %s {\n\tunion {\n", wanted->name);
	for (size_t i = 0; wanted->members[i].declaration; i++)
		write_member(type, wanted->members[i].declaration, wanted->members[i].paths);
	puts("\t};\n};");
}

static void check_public(const char *structure, const char *name)
{
	size_t offset = 0;

	if (!member_of(find(BTF_KIND_STRUCT, structure), name, &offset))
		fail("this kernel's %s has no %s", structure, name);
	printf("static_assert(offsetof(struct %s, %s) == %zu, \"the headers are of another build\");\n", structure, name,
	       offset);
}

static void write_constant(const char *name)
{
	for (uint32_t id = 1; id <= type_count; id++) {
		if (KIND(types[id]) != BTF_KIND_ENUM)
			continue;
		FOR_EACH(btf_enum, value, types[id]) {
			if (!strcmp(text(value->name_off), name)) {
				printf("#define %s %d\n", name, value->val);
				return;
			}
		}
	}
	fail("this kernel has no %s", name);
}

int main(int argc, char **argv)
{
	size_t file_bytes, at, size = 0;
	unsigned char *file;

	if (argc != 3 || !(description = fopen(argv[2], "w")))
		fail("usage: btf-layout FILE DESCRIPTION");
	file = read_whole(argv[1], &file_bytes);
	for (at = 0; at < file_bytes && !(size = btf_at(file + at, file_bytes - at)); at++)
		;
	if (!size)
		fail("%s has no BTF; the kernel must be built with DEBUG_INFO_BTF", argv[1]);
	read_types(memmove(file, file + at, size));

	printf("#define BTF_BYTES %zu\n#define BTF_CHECKSUM %#llxULL\n", size, checksum(file, size));
	puts("struct audit_chunk;");
	for (size_t i = 0; i < COUNT(constants); i++)
		write_constant(constants[i]);
	for (size_t i = 0; i < COUNT(structures); i++)
		write_structure(&structures[i]);
	for (size_t i = 0; i < COUNT(public_members); i++)
		check_public(public_members[i][0], public_members[i][1]);
	for (size_t i = 0; i < COUNT(functions); i++)
		describe_function(functions[i]);
	return fclose(description) || fclose(stdout) ? 2 : 0;
}
