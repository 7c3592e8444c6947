#include "base/table.h"

#include <string.h>
#include <xxhash.h>

typedef struct TableEntry {
    const void *key;
    size_t size;
    uint64_t hash;
    void *value;
} TableEntry;

static TableEntry *probe(const Table *table, const void *key, size_t size, uint64_t hash) {
    for (size_t at = hash;; at++) {
        TableEntry *entry = &table->entries[at & (table->capacity - 1)];
        if (!entry->key || (entry->hash == hash && entry->size == size && !memcmp(entry->key, key, size))) return entry;
    }
}

static void grow(Arena *arena, Table *table) {
    Table grown = {.count = table->count, .capacity = table->capacity ? 2 * table->capacity : 16};
    grown.entries = ARENA_NEW(arena, TableEntry, grown.capacity);
    for (size_t i = 0; i < table->capacity; i++) {
        const TableEntry *entry = &table->entries[i];
        if (entry->key) *probe(&grown, entry->key, entry->size, entry->hash) = *entry;
    }
    *table = grown;
}

void *table_get_bytes(const Table *table, const void *key, size_t size) {
    return table->capacity ? probe(table, key, size, XXH3_64bits(key, size))->value : NULL;
}

void table_put_bytes(Arena *arena, Table *table, const void *key, size_t size, void *value) {
    if (2 * table->count >= table->capacity) grow(arena, table);
    uint64_t hash = XXH3_64bits(key, size);
    TableEntry *entry = probe(table, key, size, hash);
    table->count += !entry->key;
    *entry = (TableEntry){key, size, hash, value};
}

void *table_get(const Table *table, const char *name) { return table_get_bytes(table, name, strlen(name)); }

void table_put(Arena *arena, Table *table, const char *name, void *value) {
    table_put_bytes(arena, table, name, strlen(name), value);
}
