#include "base/arena.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 32 << 10 };

typedef struct ArenaBlock {
    struct ArenaBlock *previous;
    max_align_t data[];
} ArenaBlock;

static void *add_block(Arena *arena, size_t bytes) {
    ArenaBlock *block = allocate(1, sizeof *block + bytes);
    block->previous = arena->blocks;
    arena->blocks = block;
    arena->bytes += (int64_t)(sizeof *block + bytes);
    return block->data;
}

void *arena_allocate(Arena *arena, size_t bytes) {
    bytes = (size_t)round_up(max64((int64_t)bytes, 1), alignof(max_align_t));
    if (bytes > BLOCK_BYTES / 4) return add_block(arena, bytes);
    if (bytes > arena->left) {
        arena->next = add_block(arena, BLOCK_BYTES);
        arena->left = BLOCK_BYTES;
    }
    void *memory = arena->next;
    arena->next += bytes;
    arena->left -= bytes;
    return memory;
}

void *arena_copy(Arena *arena, const void *data, size_t bytes) {
    void *copy = arena_allocate(arena, bytes);
    if (bytes) memcpy(copy, data, bytes);
    return copy;
}

char *arena_take_text(Arena *arena, Text *text) {
    char *copy = arena_copy(arena, text_chars(text), text->length + 1);
    text_free(text);
    return copy;
}

char *arena_format_list(Arena *arena, const char *format, va_list arguments) {
    Text text = {0};
    text_add_list(&text, format, arguments);
    return arena_take_text(arena, &text);
}

char *arena_format(Arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *formatted = arena_format_list(arena, format, arguments);
    va_end(arguments);
    return formatted;
}

void arena_free(Arena *arena) {
    for (ArenaBlock *block = arena->blocks, *previous; block; block = previous) {
        previous = block->previous;
        free(block);
    }
    *arena = (Arena){0};
}

void *list_make_room(Arena *arena, void *items, int count, int *capacity, size_t item_size) {
    if (count < *capacity) return items;
    *capacity = max_int(2, 2 * count);
    void *grown = arena_allocate(arena, (size_t)*capacity * item_size);
    if (count) memcpy(grown, items, (size_t)count * item_size);
    return grown;
}
