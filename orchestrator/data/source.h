// orchestrator/data/source.h: one array in one file, of any format, as rows that can be read in any order.
#pragma once

#include "base/npy.h"
#include "orchestrator/data/scratch.h"
#include "orchestrator/data/shelf.h"
#include "orchestrator/job/job.h"

typedef struct Source Source;

// How rows are fetched. A stream opens and closes its sources as it goes, to spare descriptors.
typedef struct Access {
    Error *(*open)(Source *source);
    Error *(*read)(Source *source, int64_t first, int64_t count, void *rows); // row-major and little-endian
    void (*close)(Source *source);
    int most_open; // by one stream
} Access;

struct Source {
    const char *path;
    NpyHeader array; // its data_offset counts from the start of `file`
    const Access *access;
    bool is_slow_to_shuffle; // one row costs nearly as much as many consecutive ones
    InputFile file;          // the user's file, or the scratch file
    void *state;             // of an Access that needs more
};

// For a flat array in the scratch file.
extern const Access access_scratch;
// For an Access that needs no descriptor.
Error *source_open_nothing(Source *source);
void source_close_nothing(Source *source);

// What a format's reader has to work with.
typedef struct SourceContext {
    const StreamSpec *spec;
    Arena *arena;
    Scratch *scratch;
    Shelf *shelf; // in place of a file, unless NULL
} SourceContext;

// Recognises the file's format and finds the stream's array in it. Leaves the source closed.
Error *source_describe(Source *source, const char *path, const SourceContext *context);

static inline int64_t source_rows(const Source *source) { return source->array.shape.dims[0]; }
static inline Shape source_row_shape(const Source *source) { return shape_remove(source->array.shape, 0); }
static inline int64_t source_row_bytes(const Source *source) {
    return shape_count(source_row_shape(source)) * dtype_size(source->array.dtype);
}
