/* SPDX-License-Identifier: GPL-2.0-only */
/* What the two build tools share. */
#define _GNU_SOURCE
#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define fail(...) errx(2, __VA_ARGS__)

static void *allocate(size_t count, size_t size)
{
	void *room = calloc(count + 1, size);

	if (!room)
		fail("out of memory");
	return room;
}

static unsigned char *read_whole(const char *path, size_t *size)
{
	FILE *file = fopen(path, "r");
	char *bytes, block[1 << 16];
	FILE *copy = open_memstream(&bytes, size);
	size_t count;

	while (file && (count = fread(block, 1, sizeof(block), file)))
		fwrite(block, 1, count, copy);
	if (!file || ferror(file) || fclose(copy))
		err(2, "cannot read %s", path);
	fclose(file);
	return (unsigned char *)bytes;
}
