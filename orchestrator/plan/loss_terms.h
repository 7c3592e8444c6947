// orchestrator/plan/loss_terms.h: the loss is a weighted sum of terms, and each term is a mean over the whole batch.
// A micro-batch gives the sum of a term's items, and the term knows how to count them. An item may count for more or
// less than 1, by its class's weight and by its own.
#pragma once

#include "compiler/compiler.h"
#include "orchestrator/job/job.h"

typedef struct LossTerm {
    int index;
    const LossSpec *spec;
    int target, weights, padding_mask; // their streams, or -1
    // Its fields in the metrics, or NULL for a loss that is not a list of terms.
    const char *field, *eval_field;
} LossTerm;

typedef LIST(LossTerm) LossTerms;

LossTerms loss_terms_of(Arena *arena, const Job *job);

// Otherwise the shapes tell.
static inline bool term_is_counted_from_data(const LossTerm *term, const Compiled *compiled) {
    return compiled->terms[term->index].has_labels || term->weights >= 0 || term->padding_mask >= 0 ||
           term->spec->skips_missing;
}
bool term_is_counted_from(const LossTerm *term, const Compiled *compiled, int stream);

// A micro-batch's values of the streams that a term is counted from. The others may be NULL.
typedef struct CountedValues {
    const void *targets, *weights, *padding_mask;
} CountedValues;

// The term's items among a micro-batch's first `samples`.
double term_count(const LossTerm *term, const Compiled *compiled, int64_t samples, CountedValues values);
// The first of those samples that has a weight below 0, or -1.
int64_t term_find_negative_weight(const LossTerm *term, const Compiled *compiled, int64_t samples, const void *weights);
// How much a micro-batch weighs in an evaluation, whose last micro-batch must not count for more than its samples.
double term_evaluation_weight(const LossTerm *term, const Compiled *compiled, int64_t samples);
// A mean over no items is 0.
static inline double mean_of(double sum, double count) { return sum / (count > 0 ? count : 1); }
