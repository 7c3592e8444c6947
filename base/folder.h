// base/folder.h: looking into folders and removing from them, where a wrong answer would lose work.
//
// Only absence is absence. A path that cannot be looked at, because a disk failed or a link leads to one that is not
// mounted, gives a failure that names it.
#pragma once

#include "base/file.h"

Error *path_look_up(const char *path, bool *exists);
// Whether both exist, and are one file.
Error *paths_are_same(const char *one, const char *other, bool *same);
// The names in it, in bytewise order. An absent folder has none.
Error *folder_list(Arena *arena, const char *path, Strings *names);
// Whether the folder, or the nearest one above it that exists, forbids this process to write.
bool folder_is_read_only(const char *path);

// It is no error that there is nothing to remove.
Error *file_remove(const char *path);
// Nor that the folder still holds something; it then stays.
Error *folder_remove_if_empty(const char *path);

// The whole of a small file, terminated; NULL where it is absent. One of more than `most_bytes` is bad input.
Error *file_read_if_present(Arena *arena, const char *path, int64_t most_bytes, char **text, int64_t *bytes);
// For a look at input whose faults something else will report: frees bad input, and passes on a failure, after which
// nothing is known of the input.
Error *only_failure(Error *error);
// The failure "cannot read PATH: " with errno's reason, so call it straight after the system call.
Error *file_read_error(const char *path) __attribute__((returns_nonnull));
