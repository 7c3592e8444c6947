// runtime/cpu/kernels/row_passes.h: the passes over a row that kernels share. Their sums are blocked sums.
#pragma once

#include <stdbool.h>

#include "runtime/cpu/kernels/blocked_sum.h"
#include "runtime/cpu/kernels/functions.h"

// The largest of a row, leaving out NaN, plus 0.
static inline float row_largest(const float *x, int64_t count) {
    Vec largest = vec_all(-INFINITY);
    for (int64_t i = 0; i < count; i += VECTOR_FLOATS)
        largest = vec_larger(vec_load_or(x + i, count - i, -INFINITY), largest);
    return vec_largest(largest) + 0.F;
}

// The sum of exp(x - shift), where no x is above the shift. With `stores_terms`, the terms go to y, which may be x.
ALWAYS_INLINE float row_exponentials(float *y, const float *x, int64_t count, float shift, bool stores_terms) {
    BlockedSum sum = {0};
    for (int64_t i = 0; i < count; i += VECTOR_FLOATS) {
        Vec terms = vec_exp_of_negative(vec_load_upto(x + i, count - i) - shift);
        if (stores_terms) vec_store_upto(y + i, terms, count - i);
        sum_add(&sum, terms, count - i);
    }
    return sum_result(&sum);
}

static inline float row_total(const float *x, int64_t count) {
    BlockedSum sum = {0};
    for (int64_t i = 0; i < count; i += VECTOR_FLOATS) sum_add(&sum, vec_load_upto(x + i, count - i), count - i);
    return sum_result(&sum);
}

static inline void row_scale(float *x, int64_t count, float factor) {
    for (int64_t i = 0; i < count; i += VECTOR_FLOATS)
        vec_store_upto(x + i, vec_load_upto(x + i, count - i) * factor, count - i);
}
