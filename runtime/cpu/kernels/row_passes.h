// runtime/cpu/kernels/row_passes.h: the passes over a row that kernels share.
#pragma once

#include <stdbool.h>

#include "runtime/cpu/kernels/functions.h"

// The largest of a row, ignoring NaN.
static inline float row_largest(const float *x, int64_t count) {
    Vec largest = vec_all(-INFINITY);
    for (int64_t i = 0; i < count; i += VECTOR_FLOATS)
        largest = vec_larger(vec_load_or(x + i, count - i, -INFINITY), largest);
    return vec_largest(largest);
}

// The sum of exp(x - shift). With `stores_terms`, the terms go to y, which may be x.
ALWAYS_INLINE float row_exponentials(float *y, const float *x, int64_t count, float shift, bool stores_terms) {
    Vec total = {0};
    for (int64_t i = 0; i < count; i += VECTOR_FLOATS) {
        Vec term = vec_only(vec_exp(vec_load_upto(x + i, count - i) - shift), count - i, 0);
        if (stores_terms) vec_store_upto(y + i, term, count - i);
        total += term;
    }
    return vec_total(total);
}

static inline float row_total(const float *x, int64_t count) {
    Vec total = {0};
    for (int64_t i = 0; i < count; i += VECTOR_FLOATS) total += vec_load_upto(x + i, count - i);
    return vec_total(total);
}

// y = x * factor + addend; y may be x.
static inline void row_affine(float *y, const float *x, int64_t count, float factor, float addend) {
    for (int64_t i = 0; i < count; i += VECTOR_FLOATS)
        vec_store_upto(y + i, vec_fma(vec_load_upto(x + i, count - i), vec_all(factor), vec_all(addend)), count - i);
}
