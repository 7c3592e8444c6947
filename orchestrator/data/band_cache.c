#include "orchestrator/data/band_cache.h"

#include <stdlib.h>

#include "base/table.h"

// Small bands are kept several to a block, which keeps the table of blocks small.
enum { SMALL_BLOCK_BYTES = 64 << 10, LARGEST_BLOCK_BYTES = 512 << 20 };
// Checkpoints may need the same disk.
enum { SPARE_DISK_BYTES = 1 << 30 };

typedef struct Block {
    int64_t number, offset; // in the scratch file
} Block;

struct BandCache {
    Scratch *scratch;
    int64_t budget, block_rows;
    Table blocks; // by number, in the scratch file's arena
};

Error *band_cache_budget(int64_t *bytes) {
    enum { USUAL_MB = 1024, MOST_MB = 60000 };
    const char *text = getenv("TUTTI_CACHE_MB");
    char *end = NULL;
    int64_t megabytes = text && *text ? strtoll(text, &end, 10) : USUAL_MB;
    if ((end && *end) || megabytes < 0 || megabytes > MOST_MB)
        return error_input("TUTTI_CACHE_MB is \"%s\"; give a whole number from 0 to %d", text, MOST_MB);
    *bytes = megabytes << 20;
    return NULL;
}

int64_t band_cache_block_rows(const Source *source, int64_t bytes) {
    int64_t row_bytes = source_row_bytes(source), band = min64(max64(source->band_rows, 1), source_rows(source));
    int64_t rows = max64(bytes / row_bytes / band, 1) * band;
    return min64(min64(rows, source_rows(source)), max64(LARGEST_BLOCK_BYTES / row_bytes, 1));
}

Error *band_cache_attach(Source *source, const SourceContext *context) {
    if (!shape_count(source->array.shape)) return NULL;
    source->cache = ARENA_NEW(context->arena, BandCache, 1);
    source->cache->scratch = context->scratch;
    source->cache->block_rows = band_cache_block_rows(source, SMALL_BLOCK_BYTES);
    return band_cache_budget(&source->cache->budget);
}

// The cache only saves time, so a lack of disk or memory ends its growth, and not the run.
static bool succeeds(BandCache *cache, Error *error) {
    bool has_failed = error != NULL;
    if (has_failed) cache->budget = 0;
    error_free(error);
    return !has_failed;
}

// Leaves `kept` as it is where there is no room.
static Error *keep_block(Source *source, int64_t number, Block **kept) {
    BandCache *cache = source->cache;
    Scratch *scratch = cache->scratch;
    int64_t first = number * cache->block_rows, count = min64(cache->block_rows, source_rows(source) - first);
    int64_t bytes = count * source_row_bytes(source);
    Block block = {.number = number, .offset = scratch->file.size};
    Pages buffer;
    if (block.offset + bytes > cache->budget) return NULL;
    if (!succeeds(cache, scratch_check_room(scratch, bytes + SPARE_DISK_BYTES))) return NULL;
    if (!succeeds(cache, pages_reserve(&buffer, (size_t)bytes))) return NULL;
    Error *error = source->access->read(source, first, count, buffer.data);
    if (!error && succeeds(cache, scratch_append(scratch, buffer.data, bytes))) {
        *kept = arena_copy(&scratch->arena, &block, sizeof block);
        table_put_bytes(&scratch->arena, &cache->blocks, &(*kept)->number, sizeof number, *kept);
    }
    pages_release(&buffer);
    return error;
}

static Error *read_within_block(Source *source, int64_t first, int64_t count, void *rows) {
    BandCache *cache = source->cache;
    int64_t number = first / cache->block_rows, row_bytes = source_row_bytes(source);
    Block *block = table_get_bytes(&cache->blocks, &number, sizeof number);
    if (!block) TRY(keep_block(source, number, &block));
    if (!block) return source->access->read(source, first, count, rows);
    int64_t offset = block->offset + first % cache->block_rows * row_bytes;
    return input_read(&cache->scratch->file, offset, count * row_bytes, rows);
}

Error *band_cache_read(Source *source, int64_t first, int64_t count, void *rows) {
    int64_t block_rows = source->cache->block_rows, done = 0;
    while (done < count) {
        int64_t row = first + done, length = min64(count - done, block_rows - row % block_rows);
        TRY(read_within_block(source, row, length, (char *)rows + done * source_row_bytes(source)));
        done += length;
    }
    return NULL;
}
