// base/memory.h: allocation, and the small arithmetic that goes with sizes.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

enum { CACHE_LINE = 64 };

static inline int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int min_int(int a, int b) { return a < b ? a : b; }
static inline int max_int(int a, int b) { return a > b ? a : b; }
static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t multiple) { return divide_up(a, multiple) * multiple; }

typedef struct Span {
    int64_t first, count;
} Span;

// What two spans have in common; {0} if that is nothing.
static inline Span span_overlap(Span a, Span b) {
    int64_t first = max64(a.first, b.first), end = min64(a.first + a.count, b.first + b.count);
    return end > first ? (Span){.first = first, .count = end - first} : (Span){0};
}

// Of parts that start at the rising `firsts`, the last that starts at or before the index, which passes over empty
// ones.
static inline int part_holding(const int64_t *firsts, int parts, int64_t index) {
    int low = 0;
    for (int high = parts; high - low > 1;) {
        int middle = low + (high - low) / 2;
        if (firsts[middle] <= index)
            low = middle;
        else
            high = middle;
    }
    return low;
}

// Zeroed bookkeeping memory, released with free. Running out is fatal, so use pages_reserve for anything
// whose size the user's input decides.
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull, malloc));
void *reallocate(void *memory, size_t bytes) __attribute__((returns_nonnull));

// Zeroed, page-aligned memory for tensors. A page costs nothing until it is touched.
typedef struct Pages {
    void *data;
    size_t bytes;
} Pages;

Error *pages_reserve(Pages *pages, size_t bytes);
void pages_release(Pages *pages);
