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

typedef enum LossKind {
    LOSS_CROSS_ENTROPY,
    LOSS_BINARY_CROSS_ENTROPY,
    LOSS_MSE,
    LOSS_L1,
    LOSS_OUTPUT,
    LOSS_HUBER,
    LOSS_RELATIVE_L2
} LossKind;

// One term of the loss.
typedef struct LossSpec {
    LossKind kind;
    const char *output; // any tensor; NULL for the model's first output
    const char *target; // a stream; NULL for LOSS_OUTPUT
    int64_t axis, ignore_index;
    double label_smoothing;
    int64_t shift;            // position t of the output is scored against position t + shift of the target
    double delta;             // Huber's
    const char *weights;      // a stream that weighs the elements' losses, or NULL
    const char *padding_mask; // for a target of different sizes: a stream with 1 for each of its real rows
    bool skips_missing;       // a float target's NaNs are left out
    Numbers class_weights;
    const char *name; // NULL for a loss that is not a list of terms
    double weight;    // of the term in the sum; with 0 it gets no gradient
} LossSpec;

// What an evaluation can find out beside the loss.
typedef enum EvalMetric { EVAL_TOP5, EVAL_F1, EVAL_AUC, EVAL_MAE, EVAL_RMSE, EVAL_METRIC_COUNT } EvalMetric;

// In MODE_RUN, a float tensor this small is read when compiling, since it may decide a shape.
enum { SHAPE_DECIDING_ELEMENTS = 16 };

// A stream. The shape is a whole micro-batch's; for a stream that only the loss reads, it is the stored one, and the
// compiler decides what a target becomes.
typedef struct StreamInput {
    const char *name;
    Shape shape;
    const TensorRef *value; // if set, the input is this constant
    bool marks_rows;        // it has one number for each row of another stream, so it goes along the first axis
    bool holds_floats;      // as stored; only of a stream that the model does not read
} StreamInput;

typedef struct GraphRequest {
    Mode mode;
    int64_t samples; // in a micro-batch
    const StreamInput *streams;
    int stream_count;
    const LossSpec *losses; // the terms of the loss
    int loss_count;
    bool metrics[EVAL_METRIC_COUNT]; // which to find, for the first term that has a target
    const bool *trainable;           // by parameter
    const bool *may_be_sparse;       // by parameter, or NULL: whether its optimizer can do with a list of rows
    int64_t micro_batches;           // in a step
    Strings stop_gradient;           // patterns of tensors through which no gradient flows back
    const char *const *anchors;      // tensors, or "grad:" and a tensor; NULL for one that the compiler is to skip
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

// The term that the metrics are about, or -1.
static inline int first_term_with_target(const LossSpec *terms, int count) {
    for (int i = 0; i < count; i++)
        if (terms[i].target) return i;
    return -1;
}
