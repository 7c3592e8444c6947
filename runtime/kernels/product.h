// runtime/kernels/product.h: matrix products. Inputs may have any strides; the outputs' last axis is contiguous.
#pragma once

#include <stdint.h>

// "MatMul": (a [..., M, K], b [..., K, N]) -> [..., M, N], with equal leading dimensions.
// "MatMulBf16": the same for two plain matrices, with K above 0, whose elements are first rounded to bfloat16.

// "Attention": (q [..., T, D], k [..., S, D], v [..., S, E], mask, keep) -> (y [..., T, E], statistics [..., T, 2])
// y = (softmax(scale * q k' + mask) * keep * keep_scale) v, and a row with every key masked gives zeros. The mask is
// there only if `masked`, and the bools of `keep` only if `keep_scale` is not 0; both are [..., T, S]. The statistics
// and `keep` are row-major.
//
// "AttentionGradient": (dy, y, statistics, and then those inputs) -> (dq, dk, dv)
// The last axes of dy and of the mask are contiguous too.
typedef struct AttentionParams {
    float scale;
    int32_t causal; // query i sees keys 0 to i
    int32_t masked;
    float keep_scale;
} AttentionParams;
