#include "tests/programs/file_faults/injection.h"

#include <dirent.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static Fault armed;
static atomic_int calls;
static char failed[256];
static _Thread_local int last_read = -1, reads_in_a_row;

void fault_arm(Fault fault) {
    armed = fault;
    calls = 0;
    failed[0] = '\0';
}

const char *fault_disarm(void) {
    armed.call = 0;
    return failed[0] ? failed : NULL;
}

static bool fails(const char *function, const char *path) {
    bool is_of_system = !strncmp(path, "/proc/", strlen("/proc/")) || !strncmp(path, "/sys/", strlen("/sys/"));
    if (!armed.call || is_of_system) return false;
    int call = ++calls;
    if (call == armed.call) snprintf(failed, sizeof failed, "%s %s", function, path);
    if (call != armed.call && !(armed.lasts && call > armed.call)) return false;
    errno = armed.reason;
    return true;
}

// With --wrap=NAME, calls of NAME go to __wrap_NAME, and __real_NAME is the C library's.
// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses)
// clang-format off
#define DECLARE(type, name, parameters) type __real_##name parameters; type __wrap_##name parameters; type __wrap_##name parameters
#define WRAP(type, name, parameters, arguments, path, failure) \
    DECLARE(type, name, parameters) { return fails(#name, path) ? failure : __real_##name arguments; }

WRAP(int, open, (const char *path, int flags, mode_t mode), (path, flags, mode), path, -1)
WRAP(ssize_t, write, (int descriptor, const void *data, size_t bytes), (descriptor, data, bytes), "", -1)
WRAP(off_t, lseek, (int descriptor, off_t offset, int whence), (descriptor, offset, whence), "", -1)
WRAP(int, fstat, (int descriptor, struct stat *status), (descriptor, status), "", -1)
WRAP(int, ftruncate, (int descriptor, off_t size), (descriptor, size), "", -1)
WRAP(int, flock, (int descriptor, int operation), (descriptor, operation), "", -1)
WRAP(int, stat, (const char *path, struct stat *status), (path, status), path, -1)
WRAP(int, lstat, (const char *path, struct stat *status), (path, status), path, -1)
WRAP(int, access, (const char *path, int mode), (path, mode), path, -1)
WRAP(int, truncate, (const char *path, off_t size), (path, size), path, -1)
WRAP(int, rename, (const char *path, const char *to), (path, to), path, -1)
WRAP(int, unlink, (const char *path), (path), path, -1)
WRAP(int, mkdir, (const char *path, mode_t mode), (path, mode), path, -1)
WRAP(int, rmdir, (const char *path), (path), path, -1)
WRAP(DIR *, opendir, (const char *path), (path), path, NULL)
WRAP(struct dirent *, readdir, (DIR *listing), (listing), "", NULL)

// Samples are read one by one. Of a run of reads from one file, the first two stand for the rest.
DECLARE(ssize_t, pread, (int descriptor, void *data, size_t bytes, off_t offset)) {
    reads_in_a_row = descriptor == last_read ? reads_in_a_row + 1 : 1;
    last_read = descriptor;
    bool counts = reads_in_a_row <= 2 || (armed.lasts && armed.call && calls >= armed.call);
    return counts && fails("pread", "") ? -1 : __real_pread(descriptor, data, bytes, offset);
}
// A close that fails has still closed.
DECLARE(int, close, (int descriptor)) {
    last_read = -1;
    return __real_close(descriptor) || fails("close", "") ? -1 : 0;
}
// The real ones would only make the test slow.
DECLARE(int, fsync, (int descriptor)) { (void)descriptor; return fails("fsync", "") ? -1 : 0; }
DECLARE(int, fdatasync, (int descriptor)) { (void)descriptor; return fails("fdatasync", "") ? -1 : 0; }
// clang-format on

// The C library reads a stream by calls of its own, so a stream for reading is wrapped in one whose reads can fail.
static ssize_t read_stream(void *stream, char *data, size_t bytes) {
    return fails("read", "") ? -1 : (ssize_t)fread(data, 1, bytes, stream);
}

static int close_stream(void *stream) { return fclose(stream); }

DECLARE(FILE *, fopen, (const char *path, const char *mode)) {
    FILE *stream = fails("fopen", path) ? NULL : __real_fopen(path, mode);
    if (!stream || mode[0] != 'r' || path[0] == '/') return stream;
    return fopencookie(stream, "r", (cookie_io_functions_t){.read = read_stream, .close = close_stream});
}
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)
