// runtime/kernels/ordering.h: kernels that go through the last axis in order. Row-major, on float32 or int64.
#pragma once

#include <stdint.h>

// "TopK": the indices of each row's k largest or smallest elements, best first. Equal elements keep their order, and
// NaN counts as the largest.
enum { TOP_K_X, TOP_K_INDICES };

typedef struct TopKParams {
    int64_t k;
    int64_t largest; // 1 for the largest, 0 for the smallest
} TopKParams;

// "CumSum": y is the running sums of x. An exclusive sum leaves out its own element.
// A sum starts from +0 and adds one element after another: floats in float64, which each y rounds to float32.
// Integers wrap.
enum { CUM_SUM_X, CUM_SUM_Y };

typedef struct CumSumParams {
    int32_t exclusive, reverse;
} CumSumParams;
