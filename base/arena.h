// base/arena.h: many small allocations that are freed together, and lists that live in them.
#pragma once

#include <stddef.h>

#include "base/memory.h"
#include "base/text.h"

// Starts as {0}.
typedef struct Arena {
    struct ArenaBlock *blocks;
    char *next;
    size_t left;
    int64_t bytes; // that it has taken from the heap
} Arena;

// Zeroed, and aligned for any type.
void *arena_allocate(Arena *arena, size_t bytes) __attribute__((returns_nonnull));
void *arena_copy(Arena *arena, const void *data, size_t bytes) __attribute__((returns_nonnull));
char *arena_format(Arena *arena, const char *format, ...) PRINTF_LIKE(2, 3) __attribute__((returns_nonnull));
char *arena_format_list(Arena *arena, const char *format, va_list arguments) PRINTF_LIKE(2, 0)
    __attribute__((returns_nonnull));
// Copies the text into the arena, and frees it.
char *arena_take_text(Arena *arena, Text *text) __attribute__((returns_nonnull));
void arena_free(Arena *arena);

#define ARENA_NEW(arena, type, count) ((type *)arena_allocate(arena, sizeof(type) * (size_t)(count)))

// A growing array; starts as {0}. Growth moves the items.
#define LIST(type)                                                                                                     \
    struct {                                                                                                           \
        type *items;                                                                                                   \
        int count, capacity;                                                                                           \
    }

typedef LIST(const char *) Strings;
typedef LIST(double) Numbers;

void *list_make_room(Arena *arena, void *items, int count, int *capacity, size_t item_size)
    __attribute__((returns_nonnull));

#define LIST_PUSH(arena, list, ...)                                                                                    \
    do {                                                                                                               \
        __typeof__(*(list).items) pushed = __VA_ARGS__;                                                                \
        (list).items = list_make_room(arena, (list).items, (list).count, &(list).capacity, sizeof pushed);             \
        (list).items[(list).count++] = pushed;                                                                         \
    } while (0)
