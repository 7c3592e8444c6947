// What an evaluation needs of each micro-batch, beside its losses: see ScoreKind.
#include <inttypes.h>

#include "compiler/ops/transfer.h"
#include "compiler/passes/loss_term.h"

static bool wants(const Term *term, EvalMetric metric) {
    const GraphRequest *request = &term->compiled->request;
    return request->metrics[metric] && term->index == first_term_with_target(request->losses, request->loss_count);
}

static void store_sums(Builder *b, const Term *term, ScoreKind kind, Tensor *items) {
    emit_host_store(b, emit_sums_by_sample(b, term, emit_cast(b, items, DTYPE_F32)), RESULT_SCORE,
                    score_index(term->index, kind));
}

// `counts` is false for an item that is left out.
static void store_pairs(Builder *b, const Term *term, ScoreKind kind, Tensor *counts, Tensor *labels, Tensor *values) {
    Tensor *pair[] = {MAP(b, WHERE, counts, emit_cast(b, labels, DTYPE_F32), emit_float(b, -1)),
                      emit_cast(b, values, DTYPE_F32)};
    for (int i = 0; i < COUNT_OF(pair); i++) pair[i] = emit_reshape(b, pair[i], SHAPE(tensor_count(labels)));
    emit_host_store(b, emit_stack(b, pair, COUNT_OF(pair), 1), RESULT_SCORE, score_index(term->index, kind));
}

static Tensor *over_classes(Builder *b, ReduceKind kind, Tensor *x) {
    uint32_t last = 1U << (x->shape.rank - 1);
    return emit_drop_axes(b, emit_reduce(b, kind, x, last), last);
}

static Tensor *class_numbers(Builder *b, const Tensor *x) {
    return emit_iota(b, tensor_dim(x, -1), x->shape.rank - 1, x->shape.rank);
}

// As floats, whose kernels fuse.
static Tensor *first_largest(Builder *b, Tensor *x) {
    Tensor *largest = emit_unsqueeze(b, over_classes(b, REDUCE_MAX, x), x->shape.rank - 1);
    Tensor *classes = emit_cast(b, class_numbers(b, x), DTYPE_F32),
           *last = emit_float(b, (double)tensor_dim(x, -1) - 1);
    return over_classes(b, REDUCE_MIN, MAP(b, WHERE, MAP(b, EQUAL, x, largest), classes, last));
}

// How many classes come before the label, when they are sorted by falling logit and then by rising number.
static Tensor *place_of_label(Builder *b, Tensor *logits, Tensor *labels) {
    int64_t last = logits->shape.rank - 1;
    Tensor *classes = emit_cast(b, class_numbers(b, logits), DTYPE_F32);
    Tensor *label = emit_unsqueeze(b, emit_cast(b, labels, DTYPE_F32), last);
    Tensor *own =
        emit_reduce(b, REDUCE_SUM, MAP(b, WHERE, MAP(b, EQUAL, classes, label), logits, emit_float(b, 0)), 1U << last);
    Tensor *wins_tie = MAP(b, AND, MAP(b, EQUAL, logits, own), MAP(b, LESS, classes, label));
    return over_classes(b, REDUCE_SUM, emit_cast(b, MAP(b, OR, MAP(b, LESS, own, logits), wins_tie), DTYPE_F32));
}

static Tensor *has_weight(Builder *b, const Term *term, Shape shape) {
    return term->weights ? MAP(b, LESS, emit_float(b, 0), term->weights) : emit_filled(b, DTYPE_BOOL, shape, 1);
}

// The label of a distribution is its likeliest class.
static void score_classes(Builder *b, const Term *term) {
    Tensor *logits = term->output, *labels = term->labels ? term->labels : first_largest(b, term->target);
    Tensor *counts = has_weight(b, term, labels->shape);
    if (term->labels)
        counts = MAP(b, AND, counts, MAP(b, NOT, MAP(b, EQUAL, labels, emit_integer(b, term->spec->ignore_index))));
    Tensor *hits = term->hits ? emit_cast(b, term->hits, DTYPE_BOOL) : MAP(b, EQUAL, first_largest(b, logits), labels);
    store_sums(b, term, SCORE_ITEMS, counts);
    store_sums(b, term, SCORE_HITS, MAP(b, AND, counts, hits));
    if (wants(term, EVAL_TOP5))
        store_sums(b, term, SCORE_TOP5_HITS,
                   MAP(b, AND, counts, MAP(b, LESS, place_of_label(b, logits, labels), emit_float(b, 5))));
    if (wants(term, EVAL_F1)) store_pairs(b, term, SCORE_PREDICTIONS, counts, labels, first_largest(b, logits));
    if (!wants(term, EVAL_AUC)) return;
    REQUIRE(b, term->use->classes == 2,
            "train.metrics has \"auc\", which is for two classes, but loss.output has %" PRId64, term->use->classes);
    int64_t last = logits->shape.rank - 1;
    store_pairs(b, term, SCORE_MARGINS, counts, labels,
                MAP(b, SUB, emit_pick(b, logits, last, 1), emit_pick(b, logits, last, 0)));
}

// Every element is an item of two classes.
static void score_binary(Builder *b, const Term *term) {
    if (!wants(term, EVAL_F1) && !wants(term, EVAL_AUC)) return;
    Tensor *labels = MAP(b, LESS, emit_float(b, 0.5), term->target), *counts = has_weight(b, term, labels->shape);
    if (wants(term, EVAL_F1))
        store_pairs(b, term, SCORE_PREDICTIONS, counts, labels, MAP(b, LESS, emit_float(b, 0), term->output));
    if (wants(term, EVAL_AUC)) store_pairs(b, term, SCORE_MARGINS, counts, labels, term->output);
}

static void score_distances(Builder *b, const Term *term) {
    if (!wants(term, EVAL_MAE) && !wants(term, EVAL_RMSE)) return;
    Tensor *miss = MAP(b, SUB, term->output, term->target), *weights = term->weights ? term->weights : emit_float(b, 1);
    if (term->weights && term->spec->kind == LOSS_RELATIVE_L2) { // it has one loss, and so one weight, for each sample
        weights = emit_unsqueeze(b, weights, 1);
        miss = emit_reshape(b, miss, SHAPE(tensor_count(weights), tensor_count(miss) / tensor_count(weights)));
    }
    if (term->is_known)
        weights = MAP(b, WHERE, emit_reshape(b, term->is_known, miss->shape), weights, emit_float(b, 0));
    store_sums(b, term, SCORE_ITEMS, emit_expand(b, weights, miss->shape));
    store_sums(b, term, SCORE_ABSOLUTE_ERROR, MAP(b, MUL, MAP(b, ABS, miss), weights));
    store_sums(b, term, SCORE_SQUARED_ERROR, MAP(b, MUL, MAP(b, MUL, miss, miss), weights));
}

void emit_term_scores(Builder *b, const Term *term) {
    switch (term->spec->kind) {
    case LOSS_OUTPUT: break;
    case LOSS_CROSS_ENTROPY: score_classes(b, term); break;
    case LOSS_BINARY_CROSS_ENTROPY: score_binary(b, term); break;
    default: score_distances(b, term);
    }
}
