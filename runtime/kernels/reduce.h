// runtime/kernels/reduce.h: reductions over the middle axis of memory laid out as [outer, reduced, inner].
//
// Each result comes from its own n = `reduced` elements, in an order that `outer` and `inner` have no effect on:
//
// - A sum is a blocked sum (see arithmetic.h). So are both sums of REDUCE_CENTERED_DOT, the second one of products.
// - A product has the same order, with * for +, and 1 for 0.
// - A maximum or minimum is NaN if any element is. It has 0 added, so that -0 and 0 need no order.
// - Moments are found for each block of a blocked sum, so that a block need be read from memory only once. With `count`
//   elements in the block, and in float32:
//
//       block mean = (blocked sum of x) / count
//       squares    = blocked sum of the products (x - block mean) * (x - block mean)
//
//   Then in float64, adding the blocks in order from 0, and rounding to float32 only at the very end:
//
//       mean     = (sum of count * block mean) / n
//       variance = (sum of (squares + count * ((block mean - mean) * (block mean - mean)))) / n
//
// - Sums and products of integers wrap.
#pragma once

#include <stdint.h>

// The first four take float32 or int64, and the others float32.
typedef enum ReduceKind {
    REDUCE_SUM,
    REDUCE_PRODUCT,
    REDUCE_MAX,
    REDUCE_MIN,
    REDUCE_MOMENTS,      // two outputs: the mean, and the variance (divided by n, not by n - 1)
    REDUCE_CENTERED_DOT, // two outputs: the sum of x, and the sum of x * (other - center)
} ReduceKind;

// "Reduce": reduces x to outputs [outer, inner]. Only REDUCE_CENTERED_DOT has the second and third inputs.
enum {
    REDUCE_INPUT_X,
    REDUCE_INPUT_OTHER,  // laid out as x
    REDUCE_INPUT_CENTER, // laid out as the outputs
};

// The number of inputs varies, so the outputs are counted from the first output. Most kinds have only that one.
enum { REDUCE_OUTPUT_FIRST, REDUCE_OUTPUT_SECOND, REDUCE_MAX_OUTPUTS };

typedef struct ReduceParams {
    ReduceKind kind;
    uint32_t axes; // a bit for each reduced axis; the results keep them, with size 1
    int64_t outer, reduced, inner;
} ReduceParams;
