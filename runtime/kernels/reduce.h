// runtime/kernels/reduce.h: reductions over the middle axis of memory laid out as [outer, reduced, inner].
#pragma once

#include <stdint.h>

typedef enum ReduceKind {
    REDUCE_SUM, // these four: x -> result, on float32 or int64
    REDUCE_PRODUCT,
    REDUCE_MAX,
    REDUCE_MIN,
    REDUCE_MOMENTS,      // x -> (mean, variance divided by n)
    REDUCE_CENTERED_DOT, // (a, b, center) -> (sum of a, sum of a * (b - center)); the center is laid out as the results
} ReduceKind;

// "Reduce"
typedef struct ReduceParams {
    ReduceKind kind;
    uint32_t axes; // a bit for each reduced axis; the results keep them, with size 1
    int64_t outer, reduced, inner;
} ReduceParams;
