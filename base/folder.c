#include "base/folder.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

Error *file_read_error(const char *path) { return error_failure("cannot read %s: %s", path, strerror(errno)); }

Error *only_failure(Error *error) {
    if (error && error->status != STATUS_BAD_INPUT) return error;
    error_free(error);
    return NULL;
}

static bool means_absent(int reason) { return reason == ENOENT || reason == ENOTDIR; }

// A link that leads nowhere gives the same errno as no file at all, and it may be any of the folders on the way.
static Error *look_up(const char *path, struct stat *status, bool *exists) {
    *exists = !stat(path, status);
    if (*exists) return NULL;
    if (!means_absent(errno)) return file_read_error(path);
    if (!lstat(path, status))
        return S_ISLNK(status->st_mode)
                   ? error_failure("%s is a link to something that is not there; is its disk mounted?", path)
                   : NULL;
    if (!means_absent(errno)) return file_read_error(path);
    Arena arena = {0};
    const char *parent = path_folder(&arena, path);
    bool has_parent;
    Error *error = strcmp(parent, path) == 0 ? NULL : look_up(parent, status, &has_parent);
    arena_free(&arena);
    return error;
}

Error *path_look_up(const char *path, bool *exists) {
    struct stat status;
    return look_up(path, &status, exists);
}

Error *paths_are_same(const char *one, const char *other, bool *same) {
    struct stat first, second;
    bool has_first, has_second;
    TRY(look_up(one, &first, &has_first));
    TRY(look_up(other, &second, &has_second));
    *same = has_first && has_second && first.st_dev == second.st_dev && first.st_ino == second.st_ino;
    return NULL;
}

static int bytewise(const void *a, const void *b) { return strcmp(*(const char *const *)a, *(const char *const *)b); }

static Error *read_names(Arena *arena, DIR *listing, const char *path, Strings *names) {
    for (;;) {
        errno = 0; // the only way to tell the end from a failure
        const struct dirent *entry = readdir(listing);
        if (!entry) return errno ? file_read_error(path) : NULL;
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            LIST_PUSH(arena, *names, arena_format(arena, "%s", entry->d_name));
    }
}

Error *folder_list(Arena *arena, const char *path, Strings *names) {
    bool exists;
    *names = (Strings){0};
    TRY(path_look_up(path, &exists));
    if (!exists) return NULL;
    DIR *listing = opendir(path);
    if (!listing) return file_read_error(path);
    Error *error = read_names(arena, listing, path, names);
    closedir(listing);
    if (names->count) qsort(names->items, (size_t)names->count, sizeof *names->items, bytewise);
    return error;
}

bool folder_is_read_only(const char *path) {
    if (!access(path, W_OK)) return false;
    if (errno != ENOENT) return errno == EACCES || errno == EROFS || errno == EPERM;
    Arena arena = {0};
    const char *parent = path_folder(&arena, path);
    bool is_read_only = strcmp(parent, path) != 0 && folder_is_read_only(parent);
    arena_free(&arena);
    return is_read_only;
}

static Error *remove_error(const char *path) { return error_failure("cannot remove %s: %s", path, strerror(errno)); }

Error *file_remove(const char *path) { return !unlink(path) || means_absent(errno) ? NULL : remove_error(path); }

Error *folder_remove_if_empty(const char *path) {
    bool is_in_use = rmdir(path) && !means_absent(errno);
    return is_in_use && errno != ENOTEMPTY && errno != EEXIST && errno != EBUSY ? remove_error(path) : NULL;
}

Error *file_read_if_present(Arena *arena, const char *path, int64_t most_bytes, char **text, int64_t *bytes) {
    bool exists;
    *text = NULL;
    *bytes = 0;
    TRY(path_look_up(path, &exists));
    if (!exists) return NULL;
    InputFile file;
    Error *error = input_open(&file, path);
    bool is_too_large = !error && file.size > most_bytes;
    if (!error && !is_too_large) {
        *bytes = file.size;
        *text = arena_allocate(arena, (size_t)file.size + 1);
        error = input_read(&file, 0, file.size, *text);
    }
    input_close(&file);
    if (error) error->status = STATUS_FAILURE; // it is there, so not being able to read it says nothing against it
    return is_too_large ? error_input("%s is larger than %d MB", path, (int)(most_bytes >> 20)) : error;
}
