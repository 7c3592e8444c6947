// runtime/kernels/random.h: random bits that depend on where they are used, never on who computes them.
#pragma once

#include "base/shape.h"

// "Keep": (StepSettings.random, the node's key) -> row-major bools, each false with chance `ratio`.
typedef struct KeepParams {
    Shape shape;
    int64_t per_sample; // elements that one sample accounts for
    double ratio;
} KeepParams;
