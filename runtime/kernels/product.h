// runtime/kernels/product.h: matrix products. Inputs may have any strides; the outputs' last axis is contiguous.
#pragma once

#include <stdint.h>

// "MatMul": c [..., M, N] = a [..., M, K] b [..., K, N], with equal leading dimensions.
// "MatMulBf16": the same for two plain matrices, with K above 0, whose elements are first rounded to bfloat16.
enum { MATMUL_A, MATMUL_B, MATMUL_C };

// "Attention": y = (softmax(scale * q k' + mask) * dropout mask * dropout_scale) v, where k' is k transposed. There are
// T queries and S keys. A query whose keys are all masked gives zeros.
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

// "AttentionGradient": the gradients of the queries, keys and values.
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
