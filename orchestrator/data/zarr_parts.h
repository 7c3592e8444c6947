// orchestrator/data/zarr_parts.h: the parts of the reader of Zarr folders, versions 2 and 3.
#pragma once

#include <jansson.h>

#include "orchestrator/data/formats.h"

// zarr_json.c. The caller releases `object`, which is NULL where the file is absent. Python's NaN and Infinity, and
// integers that may not fit in int64, arrive as strings.
Error *zarr_load_json(const char *path, json_t **object);
// False for what is neither a number nor one of those strings.
bool zarr_json_number(const json_t *value, double *number);
// "" for anything but a string.
const char *zarr_json_text(const json_t *value);
// For a message.
const char *zarr_json_quote(Arena *arena, const json_t *value);

// zarr_names.c. A group or an array.
typedef struct ZarrNode {
    const char *name; // within the store
    const char *folder;
    const char *metadata; // the path of its zarr.json, .zarray or .zgroup
    int version;          // 0 where the folder is no node
    bool is_array;
} ZarrNode;

// Finds the array that the stream means.
Error *zarr_choose_array(const Source *source, const SourceContext *context, ZarrNode *array);

// zarr_codecs.c. A codec turns bytes into bytes.
typedef struct ZarrBytes {
    unsigned char *data;
    int64_t count, room;
} ZarrBytes;

typedef struct ZarrCodec {
    // Sets to->count. The message says what is wrong with the bytes.
    Error *(*decode)(const struct ZarrCodec *codec, ZarrBytes from, ZarrBytes *to);
    int64_t element_bytes; // of shuffle
} ZarrCodec;

enum { ZARR_MOST_CODECS = 8, ZARR_CHECKSUM_BYTES = 4 };

// In the order in which the writer applied them.
typedef struct ZarrCodecs {
    ZarrCodec items[ZARR_MOST_CODECS];
    int count;
} ZarrCodecs;

// Refuses, by name, one that tutti lacks.
Error *zarr_add_codec(ZarrCodecs *codecs, const char *name, const json_t *configuration);
// Leaves the result in `bytes`. It may trade buffers with `spare`.
Error *zarr_decode(const ZarrCodecs *codecs, ZarrBytes *bytes, ZarrBytes *spare);
// Checks the CRC-32C at the end.
Error *zarr_check_crc(const unsigned char *data, int64_t count);

// zarr_metadata.c. How an array is stored. A chunk is what is compressed as one; a shard is a file of several. All
// shapes have the array's own order of axes.
typedef struct ZarrLayout {
    DType dtype;
    Shape shape, chunk;
    AxisOrder order; // of a chunk's elements
    bool is_big_endian;
    ZarrCodecs codecs;
    unsigned char fill[8]; // an element, little-endian
    bool has_fill;         // version 2 may give none, and zeros stand in
    bool has_key_prefix;   // "c"
    char separator;
    Shape chunks_per_file; // all 1 without shards
    bool is_sharded;
    struct {
        AxisOrder order;
        bool is_first, is_big_endian, has_checksum;
    } index; // of a shard
} ZarrLayout;

Error *zarr_read_layout(const json_t *metadata, int version, ZarrLayout *layout);

// zarr_fill.c. Sets layout->fill and has_fill.
Error *zarr_read_fill(const json_t *value, ZarrLayout *layout);

// zarr_attributes.c. Sets source->conventions, and the sign of source->array.dtype.
Error *zarr_read_conventions(Source *source, const ZarrNode *node, const ZarrLayout *layout, const json_t *attributes,
                             const SourceContext *context);

// zarr_chunks.c. Fetches chunks from their files, and keeps the latest. It holds no file open.
typedef struct ZarrChunks ZarrChunks;

int64_t zarr_chunks_memory(const ZarrLayout *layout);
// Borrows both.
Error *zarr_chunks_open(const ZarrNode *node, const ZarrLayout *layout, ZarrChunks **chunks);
// The whole chunk at `place` in the grid of chunks, little-endian and in layout->order, until the next call. NULL for
// one that is absent.
Error *zarr_chunks_get(ZarrChunks *chunks, const int64_t *place, const unsigned char **elements);
void zarr_chunks_close(ZarrChunks *chunks);

// How many chunks lie along each axis.
static inline Shape zarr_grid(const ZarrLayout *layout) {
    Shape grid = layout->shape;
    for (int axis = 0; axis < grid.rank; axis++) grid.dims[axis] = divide_up(grid.dims[axis], layout->chunk.dims[axis]);
    return grid;
}

static inline int64_t zarr_chunk_bytes(const ZarrLayout *layout) {
    return shape_count(layout->chunk) * dtype_size(layout->dtype);
}
