// compiler/ops/activations.h: activation functions by their ONNX names, for the operators that choose theirs.
#pragma once

#include "compiler/ops/emit.h"

enum { ACTIVATION_MAX_SETTINGS = 2 };

typedef struct Activation {
    const char *name;
    Tensor *(*emit)(Builder *b, Tensor *x, const float settings[]);
    const char *attributes[ACTIVATION_MAX_SETTINGS]; // the names of the settings that it takes; NULL after those
    float settings[ACTIVATION_MAX_SETTINGS];
} Activation;

// With its default settings. Letter case does not matter; an unknown name fails.
Activation activation_named(Builder *b, const char *name);

// x held between scalar bounds, of which either may be NULL. Its slope at a bound is 1, as in torch.clamp.
Tensor *emit_clamp(Builder *b, Tensor *x, Tensor *low, Tensor *high);
