// compiler/passes/loss_term.h: one term of the loss, as add_results emits it.
#pragma once

#include "compiler/compiler.h"
#include "compiler/ops/emit.h"

typedef struct Term {
    Compiled *compiled;
    int index;
    const LossSpec *spec;
    TermUse *use;
    // Emitting the losses fills these in, as far as the term has them.
    Tensor *output, *target; // a cross entropy's have their classes last
    Tensor *labels;          // in place of `target`, and shifted
    Tensor *hits;            // for labels, when evaluating
    Tensor *is_known;        // bools for the elements of the labels or the target, or NULL where all are
    Tensor *weights;         // of the losses' shape, and 0 for what is not known
    Tensor *sums;            // of each sample's weighted losses
} Term;

// loss_term.c. Stores the term's RESULT_LOSS.
void emit_term_losses(Builder *b, Term *term);
// The sum over each sample's part of x.
Tensor *emit_sums_by_sample(Builder *b, const Term *term, Tensor *x);
// scores.c. After that, stores the RESULT_SCOREs that the request asks for.
void emit_term_scores(Builder *b, const Term *term);
