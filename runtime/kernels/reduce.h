// runtime/kernels/reduce.h: reductions over the middle axis of memory laid out as [outer, reduced, inner].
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
