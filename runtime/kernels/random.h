// runtime/kernels/random.h: random bits that depend on where they are used, never on who computes them.
#pragma once

#include "base/shape.h"

// The int64s of MicroBatchSettings.random, which say where in the training run a micro-batch is.
enum {
    RANDOM_SEED,
    RANDOM_STEP,         // from 1; it is 0 in evaluation and prediction
    RANDOM_FIRST_SAMPLE, // the place of the micro-batch's first sample in the step's batch, or else in the eval split
    RANDOM_SETTING_COUNT,
};

// "Keep", as profiles call it, draws a dropout mask: an element is false, and so dropped, with probability `ratio`.
//
// Its bits come from Philox-4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), which turns a counter of four 32-bit words
// and a key of two into four random words. Elements are numbered through all the samples of the step, so that a mask
// does not depend on the micro-batches. For element i of the result, with low words first:
//
//     e = first sample * per_sample + i
//     counter = (the two words of e / 64 * 16 + e % 16, the step, the node's key)    key = the seed's two words
//     kept = word number e / 16 % 4 >= min(floor(ratio * 2^32), 2^32 - 1)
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

// "Uniform" draws floats between 0 and 1, never either. It takes the same word for each element as "Keep" does:
//
//     result = (word / 2^9 + 1/2) * 2^-23, where the division truncates and the rest is exact
enum {
    UNIFORM_SETTINGS, // MicroBatchSettings.random
    UNIFORM_NODE_KEY, // one int64
    UNIFORM_RESULT,   // output: row-major floats
};

typedef struct UniformParams {
    Shape shape;
    int64_t per_sample; // elements that one sample accounts for; with 0, all micro-batches of a step draw alike
} UniformParams;
