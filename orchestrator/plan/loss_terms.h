// orchestrator/plan/loss_terms.h: the loss is a weighted sum of terms, and each term is a mean over the whole batch.
// A micro-batch gives the sum of a term's items, and the term knows how to count them.
#pragma once

#include "compiler/compiler.h"
#include "orchestrator/job/job.h"

// What a term is a mean over.
typedef enum Counting {
    COUNT_TARGET_ELEMENTS, // known from the shapes
    COUNT_LABELS,          // those that are not ignored, which only the data can tell
    COUNT_MICRO_BATCHES,   // the model computes the term itself, as a mean over its micro-batch
} Counting;

typedef struct LossTerm {
    const LossSpec *spec;
    double weight;
    int target; // its stream, or -1
    Counting counting;
} LossTerm;

typedef LIST(LossTerm) LossTerms;

LossTerms loss_terms_of(Arena *arena, const Job *job);

static inline bool term_is_counted_from_data(const LossTerm *term) { return term->counting == COUNT_LABELS; }
// The term's items among a micro-batch's first `samples`. `targets` are the values of its stream, and are needed only
// where the term is counted from data.
int64_t term_count(const LossTerm *term, const Compiled *compiled, int64_t samples, const void *targets);
// How much a micro-batch weighs in an evaluation, whose last micro-batch must not count for more than its samples.
double term_evaluation_weight(const LossTerm *term, int64_t samples);
