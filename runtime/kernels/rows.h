// runtime/kernels/rows.h: kernels over the last axis of row-major operands.
#pragma once

#include <stdint.h>

// "Softmax": x -> y
typedef struct SoftmaxParams {
    int32_t logarithm;
} SoftmaxParams;

// "LayerNorm": (x, scale, bias) -> (y, mean, 1 / deviation)
// "LayerNormGradient": (dy, x, scale, mean, 1 / deviation) -> (dx, dscale, dbias)
typedef struct LayerNormParams {
    float epsilon;
} LayerNormParams;

// "CrossEntropy": (logits, labels) -> (loss, log of the sum of exponentials, 1 where the first largest logit is the
// label's), each by row. An ignored row has loss 0. The third is filled only with `finds_hits`.
// "CrossEntropyGradient": (dloss, logits, labels, that logarithm) -> dlogits
typedef struct CrossEntropyParams {
    int64_t ignore_index;
    float smoothing;
    int32_t finds_hits;
} CrossEntropyParams;
