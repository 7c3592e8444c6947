// compiler/onnx/examination.h: what the checks behind model_diagnose share.
#pragma once

#include "compiler/onnx/diagnosis.h"

// How many things are affected, and the first of them.
typedef struct Tally {
    int count;
    const char *first;
} Tally;

static inline void tally(Tally *things, const char *name) {
    if (!things->count++) things->first = name;
}

typedef struct Examination {
    const Model *model;
    const Clues *clues;
    const bool *trained; // by parameter; NULL without a job
    Arena *arena;
    Table constants; // outputs of Constant nodes
    Tally folded, idle_dropouts, frozen_batchnorms, detached_readers;
    bool has_dropout, has_attention_dropout, has_training_batchnorm, has_detach;
    Findings findings;
} Examination;

// As in `"w" and 2 more`.
const char *tally_text(const Examination *e, Tally things);
// A `way_out` of NULL advises the export for training.
Finding *add_finding(Examination *e, WarningKind kind, const char *damage, const char *way_out);

const Initializer *examined_initializer(const Examination *e, const char *name);
// Whether that initializer is a weight, and the job trains it if there is a job.
bool is_trained_weight(const Examination *e, const char *name);
// These take values that cannot be read for no sign of anything. Loading them will report the cause.
bool holds_one_value(const Initializer *initializer);
enum { HEAD_VALUES = 4096 };
// Reads its first values, up to HEAD_VALUES, and returns their number.
int64_t read_head(const Initializer *initializer, float *values);

// diagnose_keras.c: what TensorFlow's optimizer does to a fresh model.
void check_keras_biases(Examination *e);
void check_keras_merging(Examination *e);

// diagnose_roles.c: tensors that tutti may take for what they are not.
void check_buffers(Examination *e);
void check_loss_factors(Examination *e);
void check_constants(Examination *e);
