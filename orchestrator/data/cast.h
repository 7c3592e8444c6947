// orchestrator/data/cast.h: stored values to the types that are computed with, in loops that the compiler vectorizes.
#pragma once

#include "base/dtype.h"

// The two sides must be aligned for their types, and must not overlap.
void cast_to_floats(float *restrict to, const void *restrict from, DType dtype, int64_t count);
void cast_to_doubles(double *restrict to, const void *restrict from, DType dtype, int64_t count);
void cast_to_integers(int64_t *restrict to, const void *restrict from, DType dtype, int64_t count);

// Runs the statement for each i in [0, count). At -O2 gcc vectorizes only loops of a fixed length, hence the blocks.
enum { BLOCK = 64 };
#define FOR_EACH(count, ...)                                                                                           \
    do {                                                                                                               \
        int64_t whole = (count) / BLOCK * BLOCK;                                                                       \
        for (int64_t block = 0; block < whole; block += BLOCK)                                                         \
            for (int64_t lane = 0, i = block; lane < BLOCK; lane++, i++) __VA_ARGS__;                                  \
        for (int64_t i = whole; i < (count); i++) __VA_ARGS__;                                                         \
    } while (0)

// Inlining these loops would lose what `restrict` says, and with it the vectors.
#define VECTOR_LOOPS static __attribute__((noinline))

typedef union FloatBits {
    float value;
    uint32_t bits;
} FloatBits;

enum { FLOAT_EXPONENT = 0x7F800000 };
