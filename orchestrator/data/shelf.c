#include "orchestrator/data/shelf.h"

#include <assert.h>
#include <string.h>

#include "orchestrator/data/formats.h"

// Of a hash table with linear probing, which is never more than half full.
typedef struct Slot {
    int64_t key; // the row plus 1, or 0 where the slot is free
    int64_t place;
} Slot;

Error *shelf_reserve(Shelf *shelf, int64_t rows) {
    shelf->slots = 2 * rows + 1;
    TRY(pages_reserve(&shelf->index, (size_t)shelf->slots * sizeof(Slot)));
    return pages_reserve(&shelf->values, (size_t)(rows * supply_row_bytes(shelf->supply)));
}

void shelf_release(Shelf *shelf) {
    pages_release(&shelf->index);
    pages_release(&shelf->values);
}

void shelf_clear(Shelf *shelf) { memset(shelf->index.data, 0, shelf->index.bytes); }

static Slot *slot_for(const Shelf *shelf, int64_t row) {
    Slot *slots = shelf->index.data;
    uint64_t at = ((uint64_t)row * 0x9E3779B97F4A7C15U >> 16) % (uint64_t)shelf->slots;
    while (slots[at].key && slots[at].key != row + 1) at = (at + 1) % (uint64_t)shelf->slots;
    return &slots[at];
}

void shelf_place(Shelf *shelf, int64_t row, int64_t place) { *slot_for(shelf, row) = (Slot){row + 1, place}; }

static Error *read_shelf(Source *source, int64_t first, int64_t count, void *rows) {
    const Shelf *shelf = source->state;
    if (!shelf->slots) return error_failure("fed samples cannot be looked at before the first step");
    int64_t bytes = supply_row_bytes(shelf->supply);
    for (int64_t i = 0; i < count; i++) {
        const Slot *slot = slot_for(shelf, first + i);
        assert(slot->key);
        memcpy((char *)rows + i * bytes, (const char *)shelf->values.data + slot->place * bytes, (size_t)bytes);
    }
    return NULL;
}

Error *describe_shelf(Source *source, const SourceContext *context) {
    static const Access access = {.read = read_shelf};
    const Supply *supply = context->shelf->supply;
    source->array = (NpyHeader){.dtype = supply->dtype, .shape = shape_insert(supply->sample, 0, supply->rows)};
    source->access = &access;
    source->state = context->shelf;
    return NULL;
}
