// orchestrator/data/source.h: one array in one file, of any format, as rows that can be read in any order.
#pragma once

#include "base/npy.h"
#include "orchestrator/data/feed_buffer.h"
#include "orchestrator/data/scratch.h"
#include "orchestrator/data/watch.h"
#include "orchestrator/job/job.h"

typedef struct Source Source;
typedef struct Conventions Conventions;
typedef struct BandCache BandCache;

// How rows are fetched. A stream opens and closes its sources as it goes, to spare descriptors. Those that need none
// have only `read`.
typedef struct Access {
    Error *(*open)(Source *source);
    Error *(*read)(Source *source, int64_t first, int64_t count, void *rows); // row-major and little-endian
    void (*close)(Source *source);
} Access;

struct Source {
    const char *path;
    NpyHeader array; // its data_offset counts from the start of `file`
    const Access *access;
    int most_open; // how many such sources one stream should keep open
    bool is_slow_to_open;
    bool is_slow_to_shuffle;        // one row costs nearly as much as many consecutive ones
    int64_t band_rows;              // that share their chunks; 0 where there is nothing to unpack
    BandCache *cache;               // NULL where rows are always read by `access`
    InputFile file;                 // the user's file, or the scratch file
    void *state;                    // of an Access that needs more
    const Conventions *conventions; // NULL where the stored values mean themselves
    Stamps stamps;                  // of the files that it reads in place
};

// For a flat array in the user's file, and for one in the scratch file.
extern const Access access_in_place, access_scratch;

// How many more bytes a dataset may read at the start, only to check them.
typedef struct Allowance {
    int64_t checksums, hashes;
} Allowance;

// What a format's reader has to work with.
typedef struct SourceContext {
    const StreamSpec *spec;
    const Job *job;
    Arena *arena;
    Scratch *scratch;
    FeedBuffer *buffer; // in place of a file, unless NULL
    Allowance *allowance;
    Warnings *warnings;           // of the stream
    struct SiblingTables *tables; // of the stream
} SourceContext;

// Recognises the file's format and finds the stream's array in it. Leaves the source closed.
Error *source_describe(Source *source, const char *path, const SourceContext *context);

// Copies the array into the scratch file, and reads it from there, unless that file would grow too large.
Error *source_flatten_if_small(Source *source, Scratch *scratch);
// Rows as the file means them, of the type source_dtype. The source must be open.
Error *source_read(Source *source, int64_t first, int64_t count, void *rows);
DType source_dtype(const Source *source);
// Warns about a file, unless the stream has such a warning already: a pattern's files are mostly alike.
void source_warn(const SourceContext *context, WarningKind kind, const char *format, ...) PRINTF_LIKE(3, 4);

static inline int64_t source_rows(const Source *source) { return source->array.shape.dims[0]; }
static inline Shape source_row_shape(const Source *source) { return shape_remove(source->array.shape, 0); }
// As stored.
static inline int64_t source_row_bytes(const Source *source) {
    return shape_count(source_row_shape(source)) * dtype_size(source->array.dtype);
}
