/*
 * A day on a server in brief, for x86_64. Each run makes the same calls, and leaves the files as it found them.
 *
 *   server PROC PATH...   works on each path as a service, as an administrator and as a user
 *
 * PROC is where procfs is mounted. A path that ends in / is a folder.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-result"

static void run(char *program)
{
	char *words[] = { program, NULL };

	if (fork() == 0) {
		execve(program, words, words + 1);
		_exit(0);
	}
	wait(NULL);
}

/* As an editor, a package manager and chmod do. */
static void work_on_file(char *path)
{
	char spare[4200];
	struct stat found;
	int file;

	stat(path, &found);
	close(open(path, O_RDONLY));
	file = open(path, O_WRONLY | O_CREAT | O_APPEND, 0777);
	fchmod(file, 0777);
	close(file);
	chmod(path, 0777);
	run(path);
	snprintf(spare, sizeof(spare), "%s+", path);
	file = open(spare, O_WRONLY | O_CREAT, 0777);
	fchown(file, 0, 0);
	close(file);
	rename(spare, path);
}

/* By whole paths, from the working directory, and from a descriptor as rm -r does. */
static void work_on_folder(const char *path)
{
	char inside[4200];
	int folder = open(path, O_RDONLY | O_DIRECTORY);

	snprintf(inside, sizeof(inside), "%snew", path);
	close(open(inside, O_WRONLY | O_CREAT, 0777));
	setxattr(inside, "user.a", "b", 1, 0);
	chdir(path);
	rename("new", "newer");
	symlink("newer", "link");
	lchown("link", 0, 0);
	unlink("./link");
	mkdir("below", 0777);
	chdir("/");
	unlinkat(folder, "newer", 0);
	unlinkat(folder, "below", AT_REMOVEDIR);
	close(folder);
}

static void call_32_bit(long nr)
{
	__asm__ volatile("int $0x80" : "+a"(nr) : "b"(0), "c"(0), "d"(0), "S"(0) : "memory", "r8", "r9", "r10", "r11");
}

static void work_on_machine(char *self)
{
	const struct sockaddr_in nowhere = { .sin_family = AF_INET };
	const long refused[] = { SYS_init_module, SYS_delete_module, SYS_finit_module, SYS_adjtimex, SYS_settimeofday,
				 SYS_clock_settime, SYS_ptrace, SYS_umount2, SYS_swapon, SYS_memfd_create, SYS_bpf };
	int connection = socket(AF_INET, SOCK_STREAM, 0);

	for (unsigned i = 0; i < sizeof(refused) / sizeof(*refused); i++)
		syscall(refused[i], -1, 1, 1, 1);
	connect(connection, (const struct sockaddr *)&nowhere, sizeof(nowhere));
	close(connection);
	kill(getpid(), 0);
	sethostname("server", 6);
	mount("none", "/nowhere", "none", 0, NULL);
	close(open("/secret", O_RDONLY));
	close(open("/missing", O_RDONLY));
	truncate("/secret", 0);
	/* unlink, chmod and mount */
	call_32_bit(10);
	call_32_bit(15);
	call_32_bit(21);
	run(self);
}

/* The noise that a suggestion should find. */
static void spool(void)
{
	for (int i = 0; i < 200; i++)
		chmod(i % 2 ? "/spool/agent/in/job" : "/spool/agent/out/job", 0600);
}

int main(int argc, char **argv)
{
	const char *logins[] = { "4294967295", "1000", "1001" };
	char path[4200];

	umask(0);
	for (int who = 0; who < 3 && argc > 1; who++) {
		if (fork()) {
			wait(NULL);
			continue;
		}
		snprintf(path, sizeof(path), "%s/self/loginuid", argv[1]);
		if (write(open(path, O_WRONLY), logins[who], strlen(logins[who])) < 0)
			perror("loginuid");
		if (who == 1)
			spool();
		if (who == 2 && (setresgid(1001, 1001, 1001) || setresuid(1001, 1001, 1001)))
			perror("setresuid");
		work_on_machine(argv[0]);
		work_on_folder("/scratch/");
		for (int i = 2; i < argc; i++)
			argv[i][strlen(argv[i]) - 1] == '/' ? work_on_folder(argv[i]) : work_on_file(argv[i]);
		break;
	}
	return 0;
}
