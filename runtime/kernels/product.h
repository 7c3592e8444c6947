// runtime/kernels/product.h: matrix products. Inputs may have any strides; the outputs' last axis is contiguous.
#pragma once

#include <stdint.h>

// "MatMul": c [..., M, N] = a [..., M, K] b [..., K, N], with equal leading dimensions. Each element of c is one
// chain (see arithmetic.h) over rising k.
//
// "MatMulBf16": the same for two plain matrices, with K above 0, whose elements are first rounded to bfloat16: to
// the nearest, with ties to even, and denormal numbers like any others. A device that has instructions for bfloat16
// sums as they do, so its bits are its own.
enum { MATMUL_A, MATMUL_B, MATMUL_C };

// "MatMulOnward": MatMul whose chains start from given sums instead of 0. So a product can be cut at any k, and keep
// its bits. The sums are row-major, and c must lie on them.
enum { MATMUL_ONWARD_A, MATMUL_ONWARD_B, MATMUL_ONWARD_SUMS, MATMUL_ONWARD_C };

// "Attention": y = (softmax(scale * q k' + mask) * dropout mask * dropout_scale) v, where k' is k transposed. There are
// T queries and S keys. A query whose keys are all masked gives zeros.
//
// Query t sees every key, or with `causal` those up to t. All that follows is over the keys s that it sees:
//
//     score[s]      = (chain over d of q[t, d] * k[s, d]) * scale + mask[t, s]
//     shift         = the largest score that is not NaN, plus 0; or 0, if that is -infinity
//     e[s]          = exp(score[s] - shift)
//     inverse total = 1 / (blocked sum of e); or 0, if that sum is 0
//     keep[s]       = dropout mask[t, s] * dropout_scale
//     y[t, j]       = (chain over s of (e[s] * keep[s]) * v[s, j]) * inverse total
//
// Without a mask or dropout, its operation is left out. A device may pad a chain with zero weights for unseen keys. So
// with `causal`, an infinity or NaN in q, k, v or dy may spread to more of its head's results than it does here.
//
// The dropout mask, row-major bools [..., T, S], follows these inputs if `dropout_scale` is not 0.
enum {
    ATTENTION_QUERY, // [..., T, D]
    ATTENTION_KEY,   // [..., S, D]
    ATTENTION_VALUE, // [..., S, E]
    ATTENTION_MASK,  // [..., T, S], with its last axis contiguous; there only if `masked`
};

// The number of inputs varies, so the outputs are counted from the first output.
enum {
    ATTENTION_OUTPUT_Y,          // [..., T, E]
    ATTENTION_OUTPUT_STATISTICS, // [..., T, ATTENTION_STATISTIC_COUNT], row-major
    ATTENTION_OUTPUT_COUNT,
};

// What the gradient needs of a query's softmax: a probability is exp(score - shift) * inverse total.
enum { ATTENTION_STATISTIC_SHIFT, ATTENTION_STATISTIC_INVERSE_TOTAL, ATTENTION_STATISTIC_COUNT };

// "AttentionGradient": the gradients of the queries, keys and values. For each query t and each key s that it sees,
// with score and keep as above:
//
//     mean     = blocked sum over j of the products dy[t, j] * y[t, j]
//     p[t, s]  = exp(score[s] - shift) * inverse total
//     dp       = (chain over j of dy[t, j] * v[s, j]) * keep[s]
//     ds[t, s] = (p[t, s] * (dp - mean)) * scale
//     dq[t, d] = chain over s of ds[t, s] * k[s, d]
//     dk[s, d] = chain over t of ds[t, s] * q[t, d]
//     dv[s, j] = chain over t of (p[t, s] * keep[s]) * dy[t, j]
enum {
    ATTENTION_GRADIENT_DY, // with its last axis contiguous
    ATTENTION_GRADIENT_Y,
    ATTENTION_GRADIENT_STATISTICS,
    ATTENTION_GRADIENT_INPUTS, // from here on, all the inputs of "Attention"
};
enum { ATTENTION_GRADIENT_OUTPUT_DQ, ATTENTION_GRADIENT_OUTPUT_DK, ATTENTION_GRADIENT_OUTPUT_DV };

typedef struct AttentionParams {
    float scale;
    int32_t causal; // query i sees keys 0 to i
    int32_t masked;
    float dropout_scale; // 1 / (1 - ratio), or 0 without dropout
} AttentionParams;
