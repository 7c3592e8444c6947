// runtime/kernels/rows.h: kernels over the last axis of row-major operands.
//
// A sum along a row of n elements is a blocked sum (see arithmetic.h). The largest of a row leaves out NaN, and has 0
// added so that -0 and 0 need no order.
#pragma once

#include <stdint.h>

// "Softmax": y is the softmax of each row of x, or its logarithm.
//
//     e = exp(x - largest)
//     y = e * (1 / sum of e),  or as a logarithm  y = (x - largest) - log(sum of e)
enum { SOFTMAX_X, SOFTMAX_Y };

typedef struct SoftmaxParams {
    int32_t logarithm;
} SoftmaxParams;

// "LayerNorm": normalises each row of x. The scale and the bias are one row each.
//
//     mean              = (sum of x) / n
//     variance          = (sum of the products (x - mean) * (x - mean)) / n
//     inverse deviation = 1 / sqrt(variance + epsilon)
//     unit              = (x - mean) * inverse deviation
//     y                 = fma(unit, scale, bias)
enum {
    LAYER_NORM_X,
    LAYER_NORM_SCALE,
    LAYER_NORM_BIAS,
    LAYER_NORM_Y,                 // output
    LAYER_NORM_MEAN,              // output, one for each row
    LAYER_NORM_INVERSE_DEVIATION, // output, one for each row
};

// "LayerNormGradient": the gradients of those three inputs.
//
//     dunit = dy * scale
//     shift = (sum of dunit) / n
//     tilt  = (sum of the products dunit * unit) / n
//     dx    = fma(unit, -tilt, dunit - shift) * inverse deviation
//
// dscale sums dy * unit down the rows, and dbias sums dy. Each is a chain over every LAYER_NORM_BLOCK_ROWS rows, and
// the chains are added in order, in float32 and starting from 0. That lets one pass over a row do all its work.
enum { LAYER_NORM_BLOCK_ROWS = 64 };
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
//
//     log total   = log(sum of exp(x - largest))
//     log sum exp = largest + log total
//     loss        = (largest - x[label]) + log total
//     loss        = loss + smoothing * (x[label] - (sum of x) / n)      only if smoothing is above 0
enum {
    CROSS_ENTROPY_LOGITS,
    CROSS_ENTROPY_LABELS,      // int64
    CROSS_ENTROPY_LOSS,        // output
    CROSS_ENTROPY_LOG_SUM_EXP, // output: log(sum(exp(logits)))
    CROSS_ENTROPY_HITS,        // output: 1 where the first largest logit is the label's; all 0 unless `finds_hits`
};

// "CrossEntropyGradient": the gradient of the logits, which is 0 where the label is `ignore_index`.
//
//     dx        = (exp(x - log sum exp) - smoothing / n) * dloss
//     dx[label] = dx[label] - (1 - smoothing) * dloss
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
