// runtime/kernels/random.h: random bits that depend on where they are used, never on who computes them.
#pragma once

#include "base/shape.h"

// The int64s of MicroBatchSettings.random, which say where in the training run a micro-batch is.
enum {
    RANDOM_SEED,
    RANDOM_STEP,
    RANDOM_FIRST_SAMPLE, // the place in the step's batch of the micro-batch's first sample
    RANDOM_SETTING_COUNT,
};

// "Keep", as profiles call it, draws a dropout mask: an element is false, and so dropped, with probability `ratio`.
enum {
    DROPOUT_MASK_SETTINGS, // MicroBatchSettings.random
    DROPOUT_MASK_NODE_KEY, // one int64, which gives each node a mask of its own
    DROPOUT_MASK_RESULT,   // output: row-major bools
};

typedef struct DropoutMaskParams {
    Shape shape;
    int64_t per_sample; // elements that one sample accounts for
    double ratio;
} DropoutMaskParams;
