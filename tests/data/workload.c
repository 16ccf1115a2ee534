/*
 * A workload whose calls are known, for x86_64.
 *
 *   workload calls N [SECONDS]   after a pause, two threads and two children make N calls each: getppid and getpgrp in
 *                                the threads, getsid as user 1234 in one child, and the 32-bit getuid32 in the other
 *   workload rush N              the same with the native getgid, since `int 0x80` can take microseconds. It does not
 *                                linger, and writes its own nanoseconds to the file `took`
 *   workload errors N            in each of two threads and a child, N rounds of calls that fail in known ways, and one
 *                                that takes 2 ms. Then the second thread runs `workload brood 3`
 *   workload waits MS            sleeps for MS, spins for twice that, and waits three times that for a child's lock.
 *                                The child sleeps meanwhile
 *   workload paced N PER [SEED]  N naps of a millisecond, with PER calls of getpid after each. With a seed that is only
 *                                their mean, so that they cannot keep step with a sampling timer
 *   workload pair                two threads nap, read their CPU clock and spin a little, for ever
 *   workload brood N             N children, one after another, call getsid once each
 *   workload idle N              N threads call select for ever, for 300 ms each time
 *   workload memlock             prints its limit of locked memory
 *   workload deaf                ignores SIGTERM, and ends by itself much later
 *   workload spin                getpid for ever
 *   workload as ID COMMAND...    runs it under that user id
 *   workload filtered COMMAND... runs it under a seccomp filter that looks at an argument, and so cannot be cached
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define I386_GETUID32 199
#define FILTER_STEPS 1000

static long count;
static unsigned pause_seconds;

static void *repeat(void *number)
{
	sleep(pause_seconds);
	for (long i = 0; i < count; i++)
		syscall((long)number, 0);
	return NULL;
}

static void repeat_32_bit(void)
{
	for (long i = 0; i < count; i++) {
		long number = I386_GETUID32;

		asm volatile("int $0x80" : "+a"(number) : : "r8", "r9", "r10", "r11", "memory");
	}
}

/* One child is there from the start, and one is born after the pause. */
static int make_calls(int is_all_native)
{
	pthread_t thread;

	if (!fork()) {
		if (!getuid() && setresuid(1234, 1234, 1234))
			abort();
		repeat((void *)SYS_getsid);
		/* Long enough to be looked up. */
		usleep(is_all_native ? 0 : 300000);
		_exit(0);
	}
	pthread_create(&thread, NULL, repeat, (void *)SYS_getppid);
	repeat((void *)SYS_getpgrp);
	if (!fork()) {
		if (is_all_native)
			repeat((void *)SYS_getgid);
		else
			repeat_32_bit();
		_exit(0);
	}
	while (wait(NULL) > 0)
		;
	return pthread_join(thread, NULL);
}

static int rush(void)
{
	struct timespec start, end;
	int failed;

	clock_gettime(CLOCK_MONOTONIC, &start);
	failed = make_calls(1);
	clock_gettime(CLOCK_MONOTONIC, &end);
	fprintf(fopen("took", "w"), "%ld", (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec);
	return failed;
}

static void *fail_often(void *unused)
{
	for (long i = 0; i < count; i++) {
		close(open(i % 4 ? "/no/such" : "/", O_RDONLY));
		open("/", O_WRONLY);
		if (i % 50 == 0)
			usleep(2000);
	}
	return unused;
}

static void *fail_and_exec(void *program)
{
	fail_often(NULL);
	usleep(300000);
	execl(program, program, "brood", "3", NULL);
	abort();
}

static int make_errors(char *program)
{
	pthread_t thread;
	sigset_t child_ended;

	/* A tracee is woken even by a signal that it ignores, so strace would at times see a call cut short. */
	sigemptyset(&child_ended);
	sigaddset(&child_ended, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child_ended, NULL);
	if (!fork())
		_exit(fail_often(NULL) != NULL);
	fail_often(NULL);
	wait(NULL);
	pthread_create(&thread, NULL, fail_and_exec, program);
	/* It is in no call when the exec ends it. */
	for (;;)
		;
}

static long cpu_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/*
 * On a clock that counts instructions, a loop of one length falls in step with a sampling timer, and its parts get
 * wrong shares. So one round in 32 takes longer, by a random part of a round.
 */
static void break_step(void)
{
	static unsigned long state = 1;

	state = state * 6364136223846793005 + 1442695040888963407;
	if (state >> 59 == 0)
		for (volatile int left = state >> 48; left; left--)
			;
}

static void *nap_and_work(void *unused)
{
	for (;;) {
		usleep(2000);
		cpu_ms();
		for (volatile int i = 0; i < 50000; i++)
			;
	}
	return unused;
}

static int wait_in_three_ways(long ms)
{
	pthread_mutex_t *lock = mmap(NULL, sizeof(*lock), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_mutexattr_t shared;

	usleep(1000 * ms);
	while (cpu_ms() < 2 * ms)
		for (volatile int i = 0; i < 100000; i++)
			;
	pthread_mutexattr_init(&shared);
	pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_mutex_init(lock, &shared);
	pthread_mutex_lock(lock);
	if (!fork())
		_exit(usleep(3000 * ms) || pthread_mutex_unlock(lock));
	return pthread_mutex_lock(lock) || wait(NULL) < 0;
}

static int run_filtered(char **command)
{
	static struct sock_filter steps[FILTER_STEPS];
	struct sock_fprog filter = { FILTER_STEPS, steps };

	for (int i = 0; i < FILTER_STEPS; i++)
		steps[i] = (struct sock_filter)BPF_STMT(BPF_ALU | BPF_MUL | BPF_K, 3);
	steps[0] = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args));
	steps[FILTER_STEPS - 1] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
		return 2;
	return execv(command[0], command);
}

static void *idle(void *unused)
{
	for (;;)
		syscall(SYS_select, 0, NULL, NULL, NULL, &(struct timeval){ .tv_usec = 300000 });
	return unused;
}

int main(int argc, char **argv)
{
	if (argc > 2 && !strcmp(argv[1], "filtered"))
		return run_filtered(argv + 2);
	if (argc > 3 && !strcmp(argv[1], "as"))
		return setuid(atoi(argv[2])) || execv(argv[3], argv + 3);
	if (argc > 2 && (!strcmp(argv[1], "calls") || !strcmp(argv[1], "rush"))) {
		count = atol(argv[2]);
		pause_seconds = argc > 3 ? atoi(argv[3]) : 0;
		return strcmp(argv[1], "rush") ? make_calls(0) : rush();
	}
	if (argc == 3 && !strcmp(argv[1], "errors"))
		return count = atol(argv[2]), make_errors(argv[0]);
	if (argc == 3 && !strcmp(argv[1], "waits"))
		return wait_in_three_ways(atol(argv[2]));
	if (argc == 2 && !strcmp(argv[1], "pair"))
		return pthread_create(&(pthread_t){ 0 }, NULL, nap_and_work, NULL) || nap_and_work(NULL);
	if (argc > 3 && !strcmp(argv[1], "paced")) {
		unsigned seed = argc > 4 ? atoi(argv[4]) : 0;

		count = atol(argv[3]);
		for (int left = atoi(argv[2]); left; left--) {
			usleep(argc > 4 ? 500 + rand_r(&seed) % 1001 : 1000);
			for (long i = 0; i < count; i++) {
				syscall(SYS_getpid);
				break_step();
			}
		}
		return 0;
	}
	if (argc == 3 && !strcmp(argv[1], "brood")) {
		for (int left = atoi(argv[2]); left; left--) {
			if (!fork())
				_exit(getsid(0) < 0);
			wait(NULL);
		}
		return 0;
	}
	if (argc == 3 && !strcmp(argv[1], "idle")) {
		for (int left = atoi(argv[2]); left > 1; left--)
			pthread_create(&(pthread_t){ 0 }, NULL, idle, NULL);
		idle(NULL);
	}
	if (argc == 2 && !strcmp(argv[1], "memlock")) {
		struct rlimit limit;

		return getrlimit(RLIMIT_MEMLOCK, &limit) || printf("locked %lu.\n", limit.rlim_cur) < 0;
	}
	if (argc == 2 && !strcmp(argv[1], "deaf"))
		return signal(SIGTERM, SIG_IGN) == SIG_ERR || close(1) || close(2) || sleep(60);
	while (argc == 2 && !strcmp(argv[1], "spin"))
		syscall(SYS_getpid);
	return 2;
}
