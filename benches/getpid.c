/* The plain loop that `systoll bench getpid` is held against. It prints the nanoseconds a call of its best batch. */
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { BATCHES = 2000, CALLS = 1000 };

static double now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(void)
{
	double least = 1e18;

	for (int batch = 0; batch < BATCHES; batch++) {
		double start = now_ns();

		for (int call = 0; call < CALLS; call++)
			syscall(SYS_getpid);
		double took = (now_ns() - start) / CALLS;
		if (took < least)
			least = took;
	}
	printf("%.2f\n", least);
	return 0;
}
