// Criterion runs each test by executing its own program again. The host's kernel cannot start a program for another
// CPU, so this takes the place of the C library's execve, and starts the emulator on it.
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int execve(const char *path, char *const argv[], char *const envp[]) {
    char *emulator = getenv("TUTTI_EMULATOR");
    if (!emulator) return (int)syscall(SYS_execve, path, argv, envp);
    size_t count = 0;
    while (argv[count]) count++;
    char *command[count + 4];
    command[0] = emulator;
    command[1] = "-0"; // qemu's option for the program's own name
    command[2] = argv[0];
    command[3] = (char *)path;
    memcpy(command + 4, argv + 1, count * sizeof *command);
    return (int)syscall(SYS_execve, emulator, command, envp);
}
