// compiler/request.h: what the compiler is asked to make of a model.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum LossKind { LOSS_CROSS_ENTROPY, LOSS_BINARY_CROSS_ENTROPY, LOSS_MSE, LOSS_L1, LOSS_OUTPUT } LossKind;

typedef struct LossSpec {
    LossKind kind;
    const char *output; // NULL: the model's first
    const char *target; // a stream; NULL for LOSS_OUTPUT
    int64_t axis, ignore_index;
    double label_smoothing;
} LossSpec;

typedef struct PlacementRule {
    const char *nodes; // a pattern
    int64_t stage;
} PlacementRule;
