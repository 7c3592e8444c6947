#include "orchestrator/data/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/text.h"

enum { LIMIT_GB = 64 };

static const char *temporary_folder(void) {
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : "/tmp";
}

Error *scratch_check_room(const Scratch *scratch, int64_t bytes) {
    double needed_gb = (double)bytes / 1e9, total_gb = needed_gb + (double)scratch->file.size / 1e9;
    if (total_gb > LIMIT_GB)
        return error_input("unpacked, the data takes %.1f GB, and the limit is %d GB; store it as .npy, which is read "
                           "in place",
                           total_gb, LIMIT_GB);
    struct statvfs disk;
    if (statvfs(temporary_folder(), &disk)) return NULL; // creating the file will say why
    double free_gb = (double)disk.f_bavail * (double)disk.f_frsize / 1e9;
    if (needed_gb <= free_gb) return NULL;
    return error_failure("unpacking needs %.3g GB more in %s, which has %.3g GB free; set TMPDIR to a larger disk, or "
                         "store the data as .npy, which is read in place",
                         needed_gb, temporary_folder(), free_gb);
}

static Error *create(Scratch *scratch) {
    Text name = {0};
    text_add(&name, "%s/tutti-XXXXXX", temporary_folder());
    int descriptor = mkostemp(name.chars, O_CLOEXEC), reason = errno;
    if (descriptor >= 0) unlink(name.chars);
    text_free(&name);
    if (descriptor < 0)
        return error_failure("cannot create a temporary file in %s: %s; set TMPDIR to another folder",
                             temporary_folder(), strerror(reason));
    scratch->file = (InputFile){.path = "a temporary file in TMPDIR", .descriptor = descriptor};
    return NULL;
}

Error *scratch_append(Scratch *scratch, const void *data, int64_t bytes) {
    if (!scratch->file.path) TRY(create(scratch));
    TRY(scratch_check_room(scratch, bytes));
    // An append that failed half-way has left the position beyond the end.
    if (lseek(scratch->file.descriptor, scratch->file.size, SEEK_SET) < 0) return file_write_error(scratch->file.path);
    TRY(descriptor_write(scratch->file.descriptor, scratch->file.path, data, bytes));
    scratch->file.size += bytes;
    return NULL;
}

void scratch_close(Scratch *scratch) {
    input_close(&scratch->file);
    arena_free(&scratch->arena);
}
