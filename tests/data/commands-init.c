/* The init of a guest with no shell. It runs each line of /commands, and prints its exit code. */
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

int main(void)
{
	static const char *const mounts[][2] = { { "/proc", "proc" }, { "/sys", "sysfs" }, { "/dev", "devtmpfs" } };
	FILE *commands = fopen("/commands", "r");
	char line[500];

	for (int i = 0; i < 3; i++) {
		mkdir(mounts[i][0], 0755);
		mount("none", mounts[i][0], mounts[i][1], 0, NULL);
	}
	while (fgets(line, sizeof(line), commands)) {
		char *words[30] = { strtok(line, " \n") };
		int status;

		for (int i = 1; i < 29 && words[i - 1]; i++)
			words[i] = strtok(NULL, " \n");
		if (!fork())
			_exit(execv(words[0], words));
		wait(&status);
		dprintf(1, "@@%d\n", status);
	}
	tcdrain(1);
	return reboot(RB_AUTOBOOT);
}
