#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// A wrong path or a missing permission is the user's to mend. A failing disk or server may work on the next try.
static Error *blame(Error *error, int reason) {
    static const int mistakes[] = {ENOENT,       ENOTDIR, EISDIR, EACCES, EPERM, ELOOP,
                                   ENAMETOOLONG, EROFS,   EEXIST, EINVAL, ENXIO};
    error->status = STATUS_FAILURE;
    for (int i = 0; i < COUNT_OF(mistakes); i++)
        if (reason == mistakes[i]) error->status = STATUS_BAD_INPUT;
    return error;
}

Error *input_error(const char *path) {
    int reason = errno;
    return blame(error_input("%s: %s", path, strerror(reason)), reason);
}

Error *input_open(InputFile *file, const char *path) {
    *file = (InputFile){.path = path, .descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    struct stat status;
    Error *error = NULL;
    if (file->descriptor < 0 || fstat(file->descriptor, &status))
        error = input_error(path);
    else if (!S_ISREG(status.st_mode))
        error = error_input("%s is %s", path, S_ISDIR(status.st_mode) ? "a folder, not a file" : "not a regular file");
    else
        file->size = status.st_size;
    if (error) input_close(file);
    return error;
}

Error *input_read(const InputFile *file, int64_t offset, int64_t bytes, void *data) {
    for (int64_t done = 0; done < bytes;) {
        ssize_t got = pread(file->descriptor, (char *)data + done, (size_t)(bytes - done), offset + done);
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return input_error(file->path);
        if (!got)
            return error_input("%s is cut short: it ends before byte %" PRId64 ", and %" PRId64 " are needed",
                               file->path, offset + done, offset + bytes);
        done += got;
    }
    return NULL;
}

void input_close(InputFile *file) {
    if (file->path && file->descriptor >= 0) close(file->descriptor);
    file->descriptor = -1;
}

Error *file_write_error(const char *path) { return error_failure("cannot write %s: %s", path, strerror(errno)); }

Error *descriptor_write(int descriptor, const char *path, const void *data, int64_t bytes) {
    for (int64_t done = 0; done < bytes;) {
        ssize_t put = write(descriptor, (const char *)data + done, (size_t)(bytes - done));
        if (put < 0 && errno != EINTR) return file_write_error(path);
        done += max64(put, 0);
    }
    return NULL;
}

Error *folder_sync(const char *path) {
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0) return errno == EACCES ? NULL : file_write_error(path); // a folder that may only be written
    // Some file systems have no such thing, and need none.
    Error *error = fsync(descriptor) && errno != EINVAL && errno != ENOTSUP ? file_write_error(path) : NULL;
    close(descriptor);
    return error;
}

Error *file_rename(const char *from, const char *to) {
    if (rename(from, to)) return file_write_error(to);
    Arena arena = {0};
    Error *error = folder_sync(path_folder(&arena, to));
    arena_free(&arena);
    return error;
}

Error *output_open(OutputFile *file, const char *path) {
    Text final = {0}, temporary = {0};
    text_add(&final, "%s", path);
    text_add(&temporary, "%s.part", path);
    *file = (OutputFile){final.chars, temporary.chars, -1};
    file->descriptor = open(file->temporary, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    return file->descriptor < 0 ? output_close(file, file_write_error(path)) : NULL;
}

Error *output_write(OutputFile *file, const void *data, int64_t bytes) {
    return descriptor_write(file->descriptor, file->path, data, bytes);
}

Error *output_close(OutputFile *file, Error *error) {
    if (!file->path) return error;
    if (file->descriptor >= 0) {
        if (!error && fsync(file->descriptor)) error = file_write_error(file->path);
        if (close(file->descriptor) && !error) error = file_write_error(file->path);
        if (!error) error = file_rename(file->temporary, file->path);
        if (error) unlink(file->temporary);
    }
    free(file->path);
    free(file->temporary);
    *file = (OutputFile){0};
    return error;
}

Error *file_write_whole(const char *path, const void *data, int64_t bytes) {
    OutputFile file;
    TRY(output_open(&file, path));
    return output_close(&file, output_write(&file, data, bytes));
}

Error *file_write_text(const char *path, Text *text) {
    Error *error = file_write_whole(path, text->chars, (int64_t)text->length);
    text_free(text);
    return error;
}

bool file_exists(const char *path) { return !access(path, F_OK); }

// Returns 0 once the folder is there, or else the reason.
static int make_one_folder(const char *path) {
    if (!mkdir(path, 0777)) return 0;
    int refusal = errno;
    struct stat status;
    if (stat(path, &status)) return refusal == EEXIST && errno != ENOENT ? errno : refusal;
    return S_ISDIR(status.st_mode) ? 0 : ENOTDIR;
}

Error *folder_create(const char *path) {
    Text prefix = {0};
    text_add(&prefix, "%s/", path);
    int reason = 0;
    for (char *slash = strchr(prefix.chars + 1, '/'); slash && !reason; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        reason = make_one_folder(prefix.chars);
        *slash = '/';
    }
    text_free(&prefix);
    return reason ? blame(error_input("cannot create the folder %s: %s", path, strerror(reason)), reason) : NULL;
}

char *path_join(Arena *arena, const char *folder, const char *name) {
    if (name[0] == '/' || !strcmp(folder, ".")) return arena_format(arena, "%s", name);
    return arena_format(arena, "%s%s%s", folder, folder[0] && folder[strlen(folder) - 1] == '/' ? "" : "/", name);
}

char *path_folder(Arena *arena, const char *path) {
    return arena_format(arena, "%s", dirname(arena_format(arena, "%s", path)));
}
