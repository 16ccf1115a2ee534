/* SPDX-License-Identifier: GPL-2.0-only */

/* FNV-1a, for the module and for the tool that reads its kernel's BTF. It tells builds apart, and is no signature. */
static inline unsigned long long checksum(const unsigned char *bytes, unsigned long count)
{
	unsigned long long sum = 0xcbf29ce484222325;

	while (count--)
		sum = (sum ^ *bytes++) * 0x100000001b3;
	return sum;
}
