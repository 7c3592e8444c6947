// runtime/cpu/kernels/blocked_sum.h: the blocked sum of runtime/kernels/arithmetic.h, a vector of terms at a time.
//
// The partial sums fill several vectors, which take turns as in a queue: the first gets the terms and goes to the back.
// So a plain loop keeps them in registers. Where the queue stops does not matter, since halving pairs the same vectors
// after any rotation.
#pragma once

#include "runtime/cpu/kernels/vector.h"
#include "runtime/kernels/arithmetic.h"

enum { PARTIAL_VECTORS = SUM_PARTIALS / VECTOR_FLOATS };

// Starts as {0}.
typedef struct BlockedSum {
    Vec partials[PARTIAL_VECTORS];
    double earlier_blocks;
    int64_t terms;
} BlockedSum;

ALWAYS_INLINE void add_upper_half(BlockedSum *sum, int half) {
    UNROLL_FULLY
    for (int i = 0; i < half; i++) sum->partials[i] += sum->partials[i + half];
}

// The halvings are written out, since with a loop over them gcc keeps the partial sums in memory.
ALWAYS_INLINE float block_total(BlockedSum *sum) {
    _Static_assert(PARTIAL_VECTORS <= 8, "three halvings leave one vector");
    add_upper_half(sum, PARTIAL_VECTORS / 2);
    add_upper_half(sum, PARTIAL_VECTORS / 4);
    add_upper_half(sum, PARTIAL_VECTORS / 8);
    return vec_total(sum->partials[0]);
}

ALWAYS_INLINE void end_block(BlockedSum *sum) {
    sum->earlier_blocks += block_total(sum);
    UNROLL_FULLY
    for (int i = 0; i < PARTIAL_VECTORS; i++) sum->partials[i] = vec_all(0);
}

// `grown` is the first vector of partial sums with its new terms.
ALWAYS_INLINE void take_turn(BlockedSum *sum, Vec grown) {
    UNROLL_FULLY
    for (int i = 1; i < PARTIAL_VECTORS; i++) sum->partials[i - 1] = sum->partials[i];
    sum->partials[PARTIAL_VECTORS - 1] = grown;
    sum->terms += VECTOR_FLOATS;
    if (__builtin_expect(sum->terms % SUM_BLOCK == 0, 0)) end_block(sum);
}

// In these two, `left` is how many terms remain, counting these.
ALWAYS_INLINE void sum_add(BlockedSum *sum, Vec terms, int64_t left) {
    take_turn(sum, sum->partials[0] + vec_only(terms, left, 0));
}

ALWAYS_INLINE void sum_add_products(BlockedSum *sum, Vec a, Vec b, int64_t left) {
    take_turn(sum, vec_fma(vec_only(a, left, 0), vec_only(b, left, 0), sum->partials[0]));
}

// The result before it is rounded to float32.
ALWAYS_INLINE double sum_unrounded(BlockedSum *sum) {
    end_block(sum);
    return sum->earlier_blocks;
}

ALWAYS_INLINE float sum_result(BlockedSum *sum) {
    // One block's sum would come back from float64 as it went.
    return (sum->terms < SUM_BLOCK ? block_total(sum) : (float)sum_unrounded(sum)) + 0.F;
}
