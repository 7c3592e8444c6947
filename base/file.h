// base/file.h: reading parts of files, writing files that appear whole or not at all, and their paths.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"

// Errors in reading are bad input, unless the disk failed; errors in writing are failures. All of them name the path.
typedef struct InputFile {
    const char *path; // borrowed
    int descriptor;
    int64_t size;
} InputFile;

// Refuses anything but a regular file.
Error *input_open(InputFile *file, const char *path);
// Exactly `bytes`, or an error. Safe from several threads.
Error *input_read(const InputFile *file, int64_t offset, int64_t bytes, void *data);
void input_close(InputFile *file);
// "PATH: " with errno's reason, so call it straight after the system call that failed on a user's file.
Error *input_error(const char *path) __attribute__((returns_nonnull));

// Written under the name PATH.part. Starts as {0}, which output_close accepts.
typedef struct OutputFile {
    char *path, *temporary;
    int descriptor;
} OutputFile;

Error *output_open(OutputFile *file, const char *path);
Error *output_write(OutputFile *file, const void *data, int64_t bytes);
// With no `error` so far: syncs and renames into place. Otherwise removes the temporary and returns `error`.
Error *output_close(OutputFile *file, Error *error);
Error *file_write_whole(const char *path, const void *data, int64_t bytes);
// The same, and frees the text.
Error *file_write_text(const char *path, Text *text);

// The failure "cannot write PATH: " with errno's reason, so call it straight after the system call.
Error *file_write_error(const char *path) __attribute__((returns_nonnull));
// Writes all the bytes at the descriptor's position; `path` is for the message.
Error *descriptor_write(int descriptor, const char *path, const void *data, int64_t bytes);
// Puts the folder's list of names on disk.
Error *folder_sync(const char *path);
// Renames within one folder, and puts the new name on disk.
Error *file_rename(const char *from, const char *to);
// False too where that cannot be told. Where a wrong "no" would do harm, use path_look_up.
bool file_exists(const char *path);
// Like mkdir -p. A place that cannot be a folder is bad input, since the user chose it.
Error *folder_create(const char *path);

// `name` unchanged where it is absolute.
char *path_join(Arena *arena, const char *folder, const char *name);
// Like dirname.
char *path_folder(Arena *arena, const char *path);
