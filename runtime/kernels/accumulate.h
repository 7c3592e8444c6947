// runtime/kernels/accumulate.h: adds a micro-batch's gradient to a replica's stack of partial sums.
#pragma once

#include <stdint.h>

// "Accumulate": (gradient, accumulation) -> the gradient's place in buffer 0 of the stack. With accumulation = {target,
// count, stride}, buffer `target` becomes gradient + buffer[target + count - 1] + ... + buffer[target], added from the
// left. Buffers are `stride` elements apart. With a count of 0, the gradient may lie in its target already.
enum { ACCUMULATION_TARGET, ACCUMULATION_COUNT, ACCUMULATION_STRIDE };

// From a gradient's place in buffer 0 to its place in the target.
static inline float *accumulation_target(void *place, const int64_t *accumulation) {
    return (float *)place + accumulation[ACCUMULATION_TARGET] * accumulation[ACCUMULATION_STRIDE];
}

// "MatMulAccumulate": (a [M, K], b [K, N], accumulation) -> the same place, with the bits that MatMul and then
// Accumulate give. With a count above 0 it also adds the product to buffer[target + count - 1], as the first step of
// the accumulation.
//
// It saves a pass over memory only while a whole chain fits in one visit to a register tile. So the compiler uses it
// for K up to this, which has no effect on the bits:
enum { DEEPEST_ACCUMULATED_PRODUCT = 384 };
