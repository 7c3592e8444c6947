// runtime/kernels/accumulate.h: adds a micro-batch's gradient to a replica's stack of partial sums.
#pragma once

#include <stdint.h>

// "Accumulate": (gradient, fold) -> the gradient's place in buffer 0 of the stack. With fold = {target, count, stride},
// buffer `target` becomes gradient + buffer[target + count - 1] + ... + buffer[target], added from the left.
// Buffers are `stride` elements apart. With a count of 0, the gradient may lie in its target already.
enum { FOLD_TARGET, FOLD_COUNT, FOLD_STRIDE };

// From a gradient's place in buffer 0 to its place in the target.
static inline float *fold_target(void *place, const int64_t *fold) {
    return (float *)place + fold[FOLD_TARGET] * fold[FOLD_STRIDE];
}

// "MatMulAccumulate": (a [M, K], b [K, N], fold) -> the same place, with the bits that MatMul and then Accumulate
// give. With a count above 0 it also adds the product to buffer[target + count - 1], as the first step of the fold.
//
// It saves a pass over memory only while a whole chain fits in one visit to a register tile. So the compiler uses it
// for K up to this, which has no effect on the bits:
enum { DEEPEST_ACCUMULATED_PRODUCT = 384 };
