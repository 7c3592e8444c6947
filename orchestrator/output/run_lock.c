#include "orchestrator/output/run_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/folder.h"

typedef struct Holder {
    char line[400]; // "process 12 on node3", and under Slurm ", Slurm job 77, restart 0"
} Holder;

static long variable_number(const char *name) {
    const char *value = getenv(name);
    return value ? strtol(value, NULL, 10) : 0;
}

static Holder this_process(void) {
    Holder holder;
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    int length = snprintf(holder.line, sizeof holder.line, "process %d on %s", (int)getpid(), host);
    if (variable_number("SLURM_JOB_ID"))
        snprintf(holder.line + length, sizeof holder.line - (size_t)length, ", Slurm job %ld, restart %ld",
                 variable_number("SLURM_JOB_ID"), variable_number("SLURM_RESTART_COUNT"));
    return holder;
}

static Holder read_holder(int descriptor) {
    Holder holder = {""};
    if (pread(descriptor, holder.line, sizeof holder.line - 1, 0) < 0) holder.line[0] = '\0';
    holder.line[strcspn(holder.line, "\n")] = '\0';
    return holder;
}

// Slurm starts a requeued job only once it has given up the earlier start. If that one's host died, an NFS server may
// keep its lock for ever.
static bool is_earlier_start(const Holder *holder) {
    const char *slurm = strstr(holder->line, ", Slurm job ");
    long job, restart;
    return slurm && sscanf(slurm, ", Slurm job %18ld, restart %9ld", &job, &restart) == 2 &&
           job == variable_number("SLURM_JOB_ID") && restart < variable_number("SLURM_RESTART_COUNT");
}

// A file system that has no locks cannot tell, and counts as free.
static Error *try_lock(int descriptor, const char *path, bool *is_taken) {
    enum { MOST_TRIES = 20, PAUSE_MICROSECONDS = 100000, KERNEL_ENOTSUPP = 524 };
    *is_taken = false;
    for (int tries = 0; tries < MOST_TRIES; tries++) { // the ranks of a job that was just killed take a moment to go
        if (!flock(descriptor, LOCK_EX | LOCK_NB)) return NULL;
        if (errno == ENOLCK || errno == ENOSYS || errno == ENOTSUP || errno == EINVAL || errno == KERNEL_ENOTSUPP)
            return NULL;
        if (errno != EWOULDBLOCK && errno != EINTR) return error_failure("cannot lock %s: %s", path, strerror(errno));
        usleep(PAUSE_MICROSECONDS);
    }
    *is_taken = true;
    return NULL;
}

static Error *open_and_lock(const char *folder, const char *path, int *descriptor, bool *is_taken) {
    *descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*descriptor >= 0) return try_lock(*descriptor, path, is_taken);
    bool is_forbidden = errno == EACCES || errno == EROFS || errno == EPERM;
    return is_forbidden ? error_input("cannot write in %s: %s", folder, strerror(errno)) : file_write_error(path);
}

static Error *take(const char *folder, const char *path, int *descriptor) {
    bool is_taken = false;
    TRY(open_and_lock(folder, path, descriptor, &is_taken));
    Holder holder = is_taken ? read_holder(*descriptor) : (Holder){""};
    if (is_earlier_start(&holder)) { // a lock belongs to a file, and a new file has none
        close(*descriptor);
        *descriptor = -1;
        TRY(file_remove(path));
        TRY(open_and_lock(folder, path, descriptor, &is_taken));
    }
    if (is_taken)
        return error_input("%s is in use by another job (%s); wait for it, or choose another folder. If that job is "
                           "dead, its lock has outlived it, as one on NFS can: remove %s",
                           folder, holder.line[0] ? holder.line : "it left no name", path);
    // Only a courtesy to the next job, so a full disk must not keep --overwrite from making room.
    holder = this_process();
    if (!ftruncate(*descriptor, 0) && dprintf(*descriptor, "%s\n", holder.line) > 0) fdatasync(*descriptor);
    return NULL;
}

Error *run_lock_take(const char *folder, int *descriptor) {
    Arena arena = {0};
    Error *error = take(folder, path_join(&arena, folder, ".lock"), descriptor);
    arena_free(&arena);
    return error;
}

static bool is_on_this_host(const Holder *holder) {
    char host[256] = "", holders_host[256] = "";
    gethostname(host, sizeof host - 1);
    return sscanf(holder->line, "process %*d on %255[^,]", holders_host) == 1 && !strcmp(host, holders_host);
}

// The shared lock lasts an instant, and a job that starts just then tries again.
static LockState look(int descriptor) {
    if (flock(descriptor, LOCK_SH | LOCK_NB)) return errno == EWOULDBLOCK ? LOCK_HELD : LOCK_UNKNOWN;
    flock(descriptor, LOCK_UN);
    Holder holder = read_holder(descriptor);
    return is_on_this_host(&holder) ? LOCK_FREE : LOCK_UNKNOWN;
}

LockState run_lock_look(const char *folder) {
    Arena arena = {0};
    InputFile file;
    Error *error = input_open(&file, path_join(&arena, folder, ".lock"));
    LockState state = LOCK_FREE;
    if (!error) {
        state = look(file.descriptor);
        input_close(&file);
    } else if (file_exists(path_join(&arena, folder, ".lock"))) {
        state = LOCK_UNKNOWN;
    }
    error_free(error);
    arena_free(&arena);
    return state;
}
