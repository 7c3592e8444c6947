#include "orchestrator/data/feed_buffer.h"

#include <assert.h>
#include <string.h>

#include "orchestrator/data/formats.h"

// Of a hash table with linear probing, which is never more than half full.
typedef struct IndexEntry {
    int64_t key; // the row plus 1, or 0 where the slot is free
    int64_t place;
} IndexEntry;

Error *feed_buffer_reserve(FeedBuffer *buffer, int64_t rows) {
    buffer->slots = 2 * rows + 1;
    TRY(pages_reserve(&buffer->index, (size_t)buffer->slots * sizeof(IndexEntry)));
    return pages_reserve(&buffer->values, (size_t)(rows * feed_row_bytes(buffer->feed)));
}

void feed_buffer_release(FeedBuffer *buffer) {
    pages_release(&buffer->index);
    pages_release(&buffer->values);
}

void feed_buffer_clear(FeedBuffer *buffer) { memset(buffer->index.data, 0, buffer->index.bytes); }

static IndexEntry *slot_for(const FeedBuffer *buffer, int64_t row) {
    IndexEntry *slots = buffer->index.data;
    uint64_t at = ((uint64_t)row * 0x9E3779B97F4A7C15U >> 16) % (uint64_t)buffer->slots;
    while (slots[at].key && slots[at].key != row + 1) at = (at + 1) % (uint64_t)buffer->slots;
    return &slots[at];
}

void feed_buffer_place(FeedBuffer *buffer, int64_t row, int64_t place) {
    *slot_for(buffer, row) = (IndexEntry){row + 1, place};
}

static Error *read_feed_buffer(Source *source, int64_t first, int64_t count, void *rows) {
    const FeedBuffer *buffer = source->state;
    if (!buffer->slots) return error_failure("fed samples cannot be looked at before the first step");
    int64_t bytes = feed_row_bytes(buffer->feed);
    for (int64_t i = 0; i < count; i++) {
        const IndexEntry *slot = slot_for(buffer, first + i);
        assert(slot->key);
        memcpy((char *)rows + i * bytes, (const char *)buffer->values.data + slot->place * bytes, (size_t)bytes);
    }
    return NULL;
}

Error *describe_feed_buffer(Source *source, const SourceContext *context) {
    static const Access access = {.read = read_feed_buffer};
    const Feed *feed = context->buffer->feed;
    source->array = (NpyHeader){.dtype = feed->dtype, .shape = shape_insert(feed->sample, 0, feed->rows)};
    source->access = &access;
    source->state = context->buffer;
    return NULL;
}
