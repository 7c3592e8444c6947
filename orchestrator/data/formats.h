// orchestrator/data/formats.h: tells the file formats apart. A reader for each, and what they share.
#pragma once

#include "orchestrator/data/source.h"

// Sets source->array. It finds source->file open, and changes source->access unless the array lies flat in that file.
typedef Error *Describe(Source *source, const SourceContext *context);

// Recognises the format by the stream's keys, the first bytes and the extension, and calls its reader.
Describe describe_any_file;
// The same for a folder, which leaves source->file closed.
Describe describe_folder;
Describe describe_feed_buffer, describe_npz, describe_idx, describe_csv, describe_hdf5, describe_zarr;

// What a format is recognised by.
typedef struct FileStart {
    const char *path;
    char bytes[256];
    size_t count;
} FileStart;

// A string literal that may hold zero bytes, and its length.
#define MAGIC(bytes) bytes, sizeof(bytes) - 1
bool starts_with_magic(const FileStart *start, const char *magic, size_t magic_bytes);
// In any letter case. False for NULL.
bool has_extension(const char *path, const char *extension);

// The one of `names` that the stream's `key` picks: by default the stream's name, or the only one.
Error *choose_array(const Source *source, const SourceContext *context, const Strings *names, const char **chosen);
// Adds `"a", "b" and 3 more`, for a message.
void list_names(Text *text, const char *const *names, int count);
