// compiler/ops/random.h: the primitive behind the random operators.
#pragma once

#include "compiler/ops/emit.h"

// Uniform numbers between 0 and 1. It has no kernel, since its samples' axis and its name are not known until calls are
// inlined. The pass place_noise then replaces it.
extern const Op op_noise;

typedef struct NoiseParams {
    Shape shape;
    int64_t draw; // tells apart the noises of one ONNX node
} NoiseParams;

enum { NO_SAMPLE_AXIS = -1 };

// What stands for a Noise node whose result lists the micro-batch's samples, one after another, along that axis.
Tensor *emit_placed_noise(Builder *b, const Node *noise, int64_t sample_axis, int64_t samples);
