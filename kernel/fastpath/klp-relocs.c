// SPDX-License-Identifier: GPL-2.0-only
/*
 * klp-relocs MODULE > LIVEPATCH
 *
 * Makes a livepatch symbol of vmlinux of each weak undefined symbol, and moves its relocations to livepatch
 * sections, as Documentation/livepatch/module-elf-format.rst describes. Kbuild does not do that for a module.
 */
#include "tool.h"

#include <elf.h>

#define SHN_LIVEPATCH		0xff20
#define SHF_RELA_LIVEPATCH	0x00100000

/* The module, and then whatever has grown or is new. */
static FILE *output;

struct string_table {
	FILE *file;
	char *text;
	size_t size;
};

static void copy_strings(struct string_table *table, const unsigned char *module, const Elf64_Shdr *section)
{
	table->file = open_memstream(&table->text, &table->size);
	fwrite(module + section->sh_offset, 1, section->sh_size, table->file);
}

static Elf64_Word add_string(struct string_table *table, const char *prefix, const char *name, const char *suffix)
{
	Elf64_Word at = ftell(table->file);

	fprintf(table->file, "%s%s%s%c", prefix, name, suffix, 0);
	return at;
}

static Elf64_Off append(const void *bytes, size_t size)
{
	while (ftell(output) % 8)
		fputc(0, output);
	fwrite(bytes, 1, size, output);
	return ftell(output) - size;
}

static void append_strings(struct string_table *table, Elf64_Shdr *section)
{
	fclose(table->file);
	section->sh_size = table->size;
	section->sh_offset = append(table->text, table->size);
}

/* Takes the relocations against livepatch symbols out of @own, and gives them to @moved. */
static void split(unsigned char *module, const Elf64_Sym *symbols, Elf64_Shdr *own, Elf64_Shdr *moved)
{
	Elf64_Rela *all = (void *)(module + own->sh_offset);
	size_t total = own->sh_size / sizeof(*all), kept = 0, count = 0;
	Elf64_Rela *taken = allocate(total, sizeof(*taken));

	for (size_t i = 0; i < total; i++) {
		if (symbols[ELF64_R_SYM(all[i].r_info)].st_shndx == SHN_LIVEPATCH)
			taken[count++] = all[i];
		else
			all[kept++] = all[i];
	}
	own->sh_size = kept * sizeof(*all);
	*moved = *own;
	moved->sh_flags = SHF_RELA_LIVEPATCH | SHF_INFO_LINK | SHF_ALLOC;
	moved->sh_size = count * sizeof(*all);
	moved->sh_offset = append(taken, moved->sh_size);
	free(taken);
}

int main(int argc, char **argv)
{
	struct string_table names, section_names;
	Elf64_Shdr *sections, *table = NULL;
	size_t size, output_size, count;
	unsigned char *module;
	Elf64_Ehdr *header;
	Elf64_Sym *symbols;
	char *bytes;

	if (argc != 2)
		fail("usage: klp-relocs MODULE");
	module = read_whole(argv[1], &size);
	header = (void *)module;
	if (size < sizeof(*header) || memcmp(module, ELFMAG, SELFMAG) || module[EI_CLASS] != ELFCLASS64)
		fail("%s is no 64-bit module", argv[1]);
	count = header->e_shnum;
	sections = memcpy(allocate(2 * count, sizeof(*sections)), module + header->e_shoff, count * sizeof(*sections));
	for (size_t i = 0; i < count; i++)
		table = sections[i].sh_type == SHT_SYMTAB ? &sections[i] : table;
	if (!table || table->sh_link == header->e_shstrndx)
		fail("%s has no symbols with a string table of their own", argv[1]);
	output = open_memstream(&bytes, &output_size);
	append(module, size);
	copy_strings(&names, module, &sections[table->sh_link]);
	copy_strings(&section_names, module, &sections[header->e_shstrndx]);

	symbols = (void *)(module + table->sh_offset);
	for (Elf64_Sym *symbol = symbols; symbol < symbols + table->sh_size / sizeof(*symbol); symbol++) {
		const char *name = (char *)module + sections[table->sh_link].sh_offset + symbol->st_name;

		if (symbol->st_shndx == SHN_UNDEF && ELF64_ST_BIND(symbol->st_info) == STB_WEAK) {
			/* Position 0 asks that the name be unique. */
			symbol->st_name = add_string(&names, ".klp.sym.vmlinux.", name, ",0");
			symbol->st_shndx = SHN_LIVEPATCH;
		}
	}
	for (Elf64_Shdr *own = sections; own < sections + header->e_shnum; own++) {
		const char *all_names = (char *)module + sections[header->e_shstrndx].sh_offset;

		if (own->sh_type != SHT_RELA || !(sections[own->sh_info].sh_flags & SHF_ALLOC))
			continue;
		split(module, symbols, own, &sections[count]);
		if (sections[count].sh_size)
			sections[count++].sh_name =
				add_string(&section_names, ".klp.rela.vmlinux.", all_names + sections[own->sh_info].sh_name, "");
	}
	append_strings(&names, &sections[table->sh_link]);
	append_strings(&section_names, &sections[header->e_shstrndx]);
	header->e_shnum = count;
	header->e_shoff = append(sections, count * sizeof(*sections));
	if (fclose(output))
		fail("out of memory");
	fwrite(memcpy(bytes, module, size), 1, output_size, stdout);
	return ferror(stdout) || fclose(stdout) ? 2 : 0;
}
