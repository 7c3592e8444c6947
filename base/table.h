// base/table.h: a hash table from bytes to pointers. It cannot be iterated, so no order ever comes from hashing.
#pragma once

#include "base/arena.h"

// Starts as {0}.
typedef struct Table {
    struct TableEntry *entries;
    size_t count, capacity;
} Table;

// NULL where the key is absent.
void *table_get_bytes(const Table *table, const void *key, size_t size);
// The key is borrowed and must outlive the table. Putting NULL removes it.
void table_put_bytes(Arena *arena, Table *table, const void *key, size_t size, void *value);

void *table_get(const Table *table, const char *name);
void table_put(Arena *arena, Table *table, const char *name, void *value);
