// tests/support/naive_sum.h: the order of a step's sum, written as plainly as it can be, without comm/lanes.c.
#pragma once

#include <math.h>
#include <stdint.h>

// An element of a micro-batch's gradient. Sizes vary widely, so that another order of additions gives other bits.
static inline float test_gradient(int64_t micro_batch, int64_t element) {
    uint64_t bits = ((uint64_t)micro_batch << 32 | (uint64_t)element) + 1;
    for (int i = 0; i < 2; i++) bits = (bits ^ bits >> 29) * 0xBF58476D1CE4E5B9U;
    return ldexpf((float)(bits >> 40) - 0x1p23F, (int)(bits >> 32 & 7));
}

// Lanes [first, end) split after the largest power of two that leaves some over.
static inline float naive_sum(int64_t micro_batches, int64_t lanes, int64_t first, int64_t end, int64_t element) {
    if (end - first == 1) {
        float sum = 0;
        for (int64_t m = 0; m < micro_batches; m++)
            if (m * lanes / micro_batches == first) sum += test_gradient(m, element);
        return sum;
    }
    int64_t left = 1;
    while (2 * left < end - first) left *= 2;
    return naive_sum(micro_batches, lanes, first, first + left, element) +
           naive_sum(micro_batches, lanes, first + left, end, element);
}
