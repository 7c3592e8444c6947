// runtime/kernels/ordering.h: kernels that go through the last axis in order. Row-major, on float32 or int64.
#pragma once

#include <stdint.h>

// "TopK": x -> the places of each row's k largest or smallest, best first. Equals keep their order; NaN is largest.
typedef struct TopKParams {
    int64_t k, largest;
} TopKParams;

// "CumSum": x -> running sums. An exclusive sum leaves out its own element.
typedef struct CumSumParams {
    int32_t exclusive, reverse;
} CumSumParams;
