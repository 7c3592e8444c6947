#include "orchestrator/plan/loss_terms.h"

static int stream_named(const Job *job, const char *name) {
    if (!name) return -1;
    for (int i = 0; i < job->data.streams.count; i++)
        if (!strcmp(job->data.streams.items[i].name, name)) return i;
    return -1;
}

static Counting counting_of(LossKind kind) {
    if (kind == LOSS_CROSS_ENTROPY) return COUNT_LABELS;
    return kind == LOSS_OUTPUT ? COUNT_MICRO_BATCHES : COUNT_TARGET_ELEMENTS;
}

LossTerms loss_terms_of(Arena *arena, const Job *job) {
    LossTerms terms = {0};
    const LossSpec *spec = &job->loss;
    LIST_PUSH(
        arena, terms,
        (LossTerm){
            .spec = spec, .weight = 1, .target = stream_named(job, spec->target), .counting = counting_of(spec->kind)});
    return terms;
}

// Those that are scored, among the first `labels` of a target.
static int64_t count_labels(const LossSpec *loss, const StreamUse *use, const void *values, int64_t labels) {
    int64_t scored = 0;
    for (int64_t i = 0; i < labels; i++) {
        if (loss->shift && i % use->positions < loss->shift) continue;
        if (use->dtype != DTYPE_I64 || ((const int64_t *)values)[i] != loss->ignore_index) scored++;
    }
    return scored;
}

int64_t term_count(const LossTerm *term, const Compiled *compiled, int64_t samples, const void *targets) {
    if (term->counting == COUNT_MICRO_BATCHES) return 1;
    const StreamUse *use = &compiled->streams[term->target];
    int64_t elements = shape_count(use->shape) / compiled->request.samples * samples;
    return term->counting == COUNT_LABELS ? count_labels(term->spec, use, targets, elements) : elements;
}

double term_evaluation_weight(const LossTerm *term, int64_t samples) {
    return term->counting == COUNT_MICRO_BATCHES ? (double)samples : 1;
}
