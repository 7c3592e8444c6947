// A Zarr array's chunks, from files of their own or from shards.
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/folder.h"
#include "orchestrator/data/zarr_parts.h"

enum { MOST_KEPT_BYTES = 128 << 20, MOST_KEPT_CHUNKS = 1 << 14, REMEMBERED_SHARDS = 1024 };

// Where a chunk lies in its file. A shard's index is an array of these.
typedef struct Extent {
    uint64_t offset, bytes;
} Extent;

typedef struct KeptChunk {
    int64_t number; // from 1, in row-major order; 0 for none
    bool is_absent;
} KeptChunk;

struct ZarrChunks {
    const ZarrNode *node;
    const ZarrLayout *layout;
    Pages memory; // the two buffers, then the kept chunks' elements
    ZarrBytes bytes, spare;
    unsigned char *elements;
    KeptChunk *kept; // a chunk's place is its number modulo kept_count
    int64_t kept_count;
    int64_t checked_shards[REMEMBERED_SHARDS]; // whose index has the right checksum; numbered and placed likewise
};

// A compressor adds a little to bytes that it cannot shrink.
static int64_t buffer_bytes(const ZarrLayout *layout) { return zarr_chunk_bytes(layout) / 4 * 5 + (64 << 10); }

// Two bands, for reads in order and for windows that straddle.
static int64_t count_kept(const ZarrLayout *layout) {
    int64_t in_band = shape_span(zarr_grid(layout), 1, layout->shape.rank);
    return max64(min64(min64(2 * in_band, MOST_KEPT_CHUNKS), MOST_KEPT_BYTES / zarr_chunk_bytes(layout)), 1);
}

int64_t zarr_chunks_memory(const ZarrLayout *layout) {
    return 2 * buffer_bytes(layout) + count_kept(layout) * zarr_chunk_bytes(layout);
}

Error *zarr_chunks_open(const ZarrNode *node, const ZarrLayout *layout, ZarrChunks **chunks) {
    Pages memory;
    TRY(error_wrap(pages_reserve(&memory, (size_t)zarr_chunks_memory(layout)), "%s", node->folder));
    unsigned char *start = memory.data;
    int64_t room = buffer_bytes(layout), kept_count = count_kept(layout);
    *chunks = allocate(1, sizeof **chunks);
    **chunks = (ZarrChunks){.node = node,
                            .layout = layout,
                            .memory = memory,
                            .bytes = {.data = start, .room = room},
                            .spare = {.data = start + room, .room = room},
                            .elements = start + 2 * room,
                            .kept = allocate((size_t)kept_count, sizeof(KeptChunk)),
                            .kept_count = kept_count};
    return NULL;
}

void zarr_chunks_close(ZarrChunks *chunks) {
    if (!chunks) return;
    pages_release(&chunks->memory);
    free(chunks->kept);
    free(chunks);
}

static int64_t number_of(const ZarrLayout *layout, const int64_t *place) {
    Shape grid = zarr_grid(layout);
    int64_t number = 0;
    for (int axis = 0; axis < grid.rank; axis++) number = number * grid.dims[axis] + place[axis];
    return number + 1;
}

// A chunk is absent only if nothing has its name, no link on the way is broken, and the array itself is still there.
static Error *look_up_file(const ZarrChunks *chunks, const char *path, bool *exists) {
    struct stat status;
    *exists = !stat(path, &status);
    if (*exists) return NULL;
    if (errno != ENOENT) return input_error(path);
    TRY(path_look_up(path, exists));
    return stat(chunks->node->metadata, &status) ? input_error(chunks->node->metadata) : NULL;
}

static Error *check_index(const InputFile *file, int64_t start, int64_t bytes) {
    Pages index;
    TRY(pages_reserve(&index, (size_t)bytes));
    Error *error = input_read(file, start, bytes, index.data);
    if (!error) error = error_wrap(zarr_check_crc(index.data, bytes), "%s: the shard's index is damaged", file->path);
    pages_release(&index);
    return error;
}

static Error *find_in_shard(ZarrChunks *chunks, const InputFile *file, const int64_t *place, Extent *extent,
                            bool *exists) {
    const ZarrLayout *layout = chunks->layout;
    int64_t index_bytes = shape_count(layout->chunks_per_file) * (int64_t)sizeof(Extent);
    if (layout->index.has_checksum) index_bytes += ZARR_CHECKSUM_BYTES;
    if (file->size < index_bytes)
        return error_input("%s: the shard is damaged: it has %" PRId64 " bytes, and its index alone needs %" PRId64,
                           file->path, file->size, index_bytes);
    int64_t index_start = layout->index.is_first ? 0 : file->size - index_bytes, entry = 0, corner[MAX_RANK] = {0};
    for (int i = 0; i < layout->shape.rank; i++) {
        int axis = layout->index.order.axes[i];
        int64_t along = layout->chunks_per_file.dims[axis];
        entry = entry * along + place[axis] % along;
        corner[axis] = place[axis] / along;
    }
    int64_t shard = number_of(layout, corner), *checked = &chunks->checked_shards[shard % REMEMBERED_SHARDS];
    if (layout->index.has_checksum && *checked != shard) TRY(check_index(file, index_start, index_bytes));
    *checked = shard;
    TRY(input_read(file, index_start + entry * (int64_t)sizeof(Extent), sizeof(Extent), extent));
    if (layout->index.is_big_endian)
        *extent = (Extent){__builtin_bswap64(extent->offset), __builtin_bswap64(extent->bytes)};
    *exists = extent->offset != UINT64_MAX || extent->bytes != UINT64_MAX;
    uint64_t first = (uint64_t)(layout->index.is_first ? index_bytes : 0);
    uint64_t end = (uint64_t)(layout->index.is_first ? file->size : index_start);
    if (!*exists || (extent->offset >= first && extent->offset <= end && extent->bytes <= end - extent->offset))
        return NULL;
    return error_input("%s: the shard's index is damaged: its entry %" PRId64 " points outside the shard's data",
                       file->path, entry);
}

static Error *decode(ZarrChunks *chunks, unsigned char *elements) {
    const ZarrLayout *layout = chunks->layout;
    TRY(zarr_decode(&layout->codecs, &chunks->bytes, &chunks->spare));
    const unsigned char *decoded = chunks->bytes.data;
    int64_t bytes = zarr_chunk_bytes(layout), last_byte = dtype_size(layout->dtype) - 1;
    if (chunks->bytes.count != bytes)
        return error_input("it holds %" PRId64 " bytes, and a chunk has %" PRId64, chunks->bytes.count, bytes);
    if (layout->dtype == DTYPE_BOOL)
        for (int64_t i = 0; i < bytes; i++) elements[i] = decoded[i] ? 1 : 0;
    else if (layout->is_big_endian) // sizes are powers of two, so this reverses each element
        for (int64_t i = 0; i < bytes; i++) elements[i] = decoded[i ^ last_byte];
    else
        memcpy(elements, decoded, (size_t)bytes);
    return NULL;
}

static Error *damaged(const ZarrLayout *layout, const char *path, const int64_t *place, Error *reason) {
    Shape corner = layout->chunk;
    for (int axis = 0; axis < corner.rank; axis++) corner.dims[axis] *= place[axis];
    return error_wrap(reason, "%s: the chunk that starts at %s is damaged", path, shape_text(corner).chars);
}

static Error *read_from_file(ZarrChunks *chunks, const InputFile *file, const int64_t *place, unsigned char *elements,
                             bool *exists) {
    const ZarrLayout *layout = chunks->layout;
    Extent extent = {.bytes = (uint64_t)file->size};
    if (layout->is_sharded) TRY(find_in_shard(chunks, file, place, &extent, exists));
    if (!*exists) return NULL;
    if (extent.bytes > (uint64_t)chunks->bytes.room)
        return damaged(layout, file->path, place,
                       error_input("it takes %" PRIu64 " bytes, and a chunk has only %" PRId64, extent.bytes,
                                   zarr_chunk_bytes(layout)));
    chunks->bytes.count = (int64_t)extent.bytes;
    TRY(input_read(file, (int64_t)extent.offset, chunks->bytes.count, chunks->bytes.data));
    Error *error = decode(chunks, elements);
    return error ? damaged(layout, file->path, place, error) : NULL;
}

static Error *fetch(ZarrChunks *chunks, const int64_t *place, unsigned char *elements, bool *exists) {
    const ZarrLayout *layout = chunks->layout;
    Text path = {0};
    text_add(&path, "%s/%s", chunks->node->folder, layout->has_key_prefix ? "c" : "");
    for (int axis = 0; axis < layout->shape.rank; axis++) {
        if (axis || layout->has_key_prefix) text_add(&path, "%c", layout->separator);
        text_add(&path, "%" PRId64, place[axis] / layout->chunks_per_file.dims[axis]);
    }
    InputFile file = {0};
    Error *error = look_up_file(chunks, path.chars, exists);
    if (!error && *exists) error = input_open(&file, path.chars);
    if (!error && *exists) error = read_from_file(chunks, &file, place, elements, exists);
    input_close(&file);
    text_free(&path);
    return error;
}

Error *zarr_chunks_get(ZarrChunks *chunks, const int64_t *place, const unsigned char **elements) {
    int64_t number = number_of(chunks->layout, place), slot = number % chunks->kept_count;
    KeptChunk *kept = &chunks->kept[slot];
    unsigned char *room = chunks->elements + slot * zarr_chunk_bytes(chunks->layout);
    if (kept->number != number) {
        bool exists;
        TRY(fetch(chunks, place, room, &exists));
        *kept = (KeptChunk){.number = number, .is_absent = !exists};
    }
    *elements = kept->is_absent ? NULL : room;
    return NULL;
}
