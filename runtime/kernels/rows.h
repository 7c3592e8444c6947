// runtime/kernels/rows.h: kernels over the last axis of row-major operands.
#pragma once

#include <stdint.h>

// "Softmax": y is the softmax of each row of x, or its logarithm.
enum { SOFTMAX_X, SOFTMAX_Y };

typedef struct SoftmaxParams {
    int32_t logarithm;
} SoftmaxParams;

// "LayerNorm": y = (x - mean) * inverse deviation * scale + bias. The scale and the bias are one row each.
enum {
    LAYER_NORM_X,
    LAYER_NORM_SCALE,
    LAYER_NORM_BIAS,
    LAYER_NORM_Y,                 // output
    LAYER_NORM_MEAN,              // output, one for each row
    LAYER_NORM_INVERSE_DEVIATION, // output, one for each row: 1 / sqrt(variance + epsilon)
};

// "LayerNormGradient": the gradients of those three inputs.
enum {
    LAYER_NORM_GRADIENT_DY,
    LAYER_NORM_GRADIENT_X,
    LAYER_NORM_GRADIENT_SCALE,
    LAYER_NORM_GRADIENT_MEAN,
    LAYER_NORM_GRADIENT_INVERSE_DEVIATION,
    LAYER_NORM_GRADIENT_DX,     // output
    LAYER_NORM_GRADIENT_DSCALE, // output
    LAYER_NORM_GRADIENT_DBIAS,  // output
};

typedef struct LayerNormParams {
    float epsilon;
} LayerNormParams;

// "CrossEntropy": the softmax cross-entropy of each row of logits with its label. Each output has one float for each
// row, which is 0 where the label is `ignore_index`.
enum {
    CROSS_ENTROPY_LOGITS,
    CROSS_ENTROPY_LABELS,      // int64
    CROSS_ENTROPY_LOSS,        // output
    CROSS_ENTROPY_LOG_SUM_EXP, // output: log(sum(exp(logits)))
    CROSS_ENTROPY_HITS,        // output: 1 where the first largest logit is the label's; all 0 unless `finds_hits`
};

// "CrossEntropyGradient": the gradient of the logits.
enum {
    CROSS_ENTROPY_GRADIENT_DLOSS,
    CROSS_ENTROPY_GRADIENT_LOGITS,
    CROSS_ENTROPY_GRADIENT_LABELS,
    CROSS_ENTROPY_GRADIENT_LOG_SUM_EXP,
    CROSS_ENTROPY_GRADIENT_DLOGITS, // output
};

typedef struct CrossEntropyParams {
    int64_t ignore_index;
    float smoothing; // label smoothing: this share of the target is spread evenly over all classes
    int32_t finds_hits;
} CrossEntropyParams;
