// compiler/request.h: what the compiler is asked to make of a model.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/arena.h"
#include "base/tensor_ref.h"

typedef enum Mode {
    MODE_TRAIN,    // the loss and its gradients
    MODE_EVALUATE, // the loss and, for classes, the hits
    MODE_PREDICT,  // the outputs
    MODE_RUN,      // the outputs, with each node's training_mode obeyed
} Mode;

typedef enum LossKind { LOSS_CROSS_ENTROPY, LOSS_BINARY_CROSS_ENTROPY, LOSS_MSE, LOSS_L1, LOSS_OUTPUT } LossKind;

// One term of the loss.
typedef struct LossSpec {
    LossKind kind;
    const char *output; // any tensor; NULL for the model's first output
    const char *target; // a stream; NULL for LOSS_OUTPUT
    int64_t axis, ignore_index;
    double label_smoothing;
    int64_t shift; // position t of the output is scored against position t + shift of the target
} LossSpec;

// In MODE_RUN, a float tensor this small is read when compiling, since it may decide a shape.
enum { SHAPE_DECIDING_ELEMENTS = 16 };

// A stream. The shape is a whole micro-batch's; the compiler decides that of a target which is no input of the model.
typedef struct StreamInput {
    const char *name;
    Shape shape;
    const TensorRef *value; // if set, the input is this constant
} StreamInput;

typedef struct GraphRequest {
    Mode mode;
    int64_t samples; // in a micro-batch
    const StreamInput *streams;
    int stream_count;
    const LossSpec *losses; // the terms of the loss
    int loss_count;
    const bool *trainable;      // by parameter
    Strings stop_gradient;      // patterns of tensors through which no gradient flows back
    const char *const *anchors; // tensors, or "grad:" and a tensor; NULL for one that the compiler is to skip
    int anchor_count;
    bool bf16;
    bool verify; // after every pass
} GraphRequest;

typedef struct PlacementRule {
    const char *nodes; // a pattern
    int64_t stage;
} PlacementRule;

// The tensor's name within an anchor's, and whether its gradient is meant.
static inline const char *anchor_subject(const char *anchor, bool *gradient) {
    static const char prefix[] = "grad:";
    *gradient = !strncmp(anchor, prefix, sizeof prefix - 1);
    return *gradient ? anchor + sizeof prefix - 1 : anchor;
}
