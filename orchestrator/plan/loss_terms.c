#include "orchestrator/plan/loss_terms.h"

LossTerms loss_terms_of(Arena *arena, const Job *job) {
    LossTerms terms = {0};
    for (int i = 0; i < job->loss.terms.count; i++) {
        const LossSpec *spec = &job->loss.terms.items[i];
        LossTerm term = {.index = i,
                         .spec = spec,
                         .target = job_stream(job, spec->target),
                         .weights = job_stream(job, spec->weights)};
        if (spec->name) {
            term.field = arena_format(arena, "loss/%s", spec->name);
            term.eval_field = arena_format(arena, "eval_loss/%s", spec->name);
        }
        LIST_PUSH(arena, terms, term);
    }
    return terms;
}

bool term_is_counted_from(const LossTerm *term, const Compiled *compiled, int stream) {
    return stream == term->weights || (stream == term->target && compiled->terms[term->index].has_labels);
}

// A stream that the model reads too has the model's type.
static double value_at(const StreamUse *use, const void *values, int64_t index) {
    if (use->dtype == DTYPE_F32) return ((const float *)values)[index];
    return use->dtype == DTYPE_I64 ? (double)((const int64_t *)values)[index] : ((const uint8_t *)values)[index];
}

// Which weight a loss has. Both are numbered in row-major order, through the whole micro-batch.
static int64_t index_of_weight(const TermUse *use, int64_t loss) {
    int64_t index = 0, stride = 1;
    for (int64_t axis = use->losses.rank - 1; axis >= 0; axis--) {
        if (use->weights.dims[axis] > 1) index += loss % use->losses.dims[axis] * stride;
        loss /= use->losses.dims[axis];
        stride *= use->weights.dims[axis];
    }
    return index + loss * stride;
}

// With weights as the device has them, in float32. A label that is out of range fails its own step.
static double label_weight(const LossSpec *spec, double label) {
    if (label == (double)spec->ignore_index) return 0;
    bool has_weight = label >= 0 && label < spec->class_weights.count;
    return has_weight ? (float)spec->class_weights.items[(int64_t)label] : 1;
}

static double count_labels(const LossTerm *term, const Compiled *compiled, int64_t labels, CountedValues values) {
    const TermUse *use = &compiled->terms[term->index];
    double count = 0;
    for (int64_t i = 0; i < labels; i++) {
        if (term->spec->shift && i % use->positions < term->spec->shift) continue;
        double weight = label_weight(term->spec, value_at(&compiled->streams[term->target], values.targets, i));
        if (term->weights >= 0)
            weight *= value_at(&compiled->streams[term->weights], values.weights, index_of_weight(use, i));
        count += weight;
    }
    return count;
}

double term_count(const LossTerm *term, const Compiled *compiled, int64_t samples, CountedValues values) {
    const TermUse *use = &compiled->terms[term->index];
    if (use->is_one_number) return 1;
    int64_t losses = samples * shape_count(use->losses);
    if (use->has_labels) return count_labels(term, compiled, losses, values);
    if (term->weights < 0) return (double)losses;
    double sum = 0;
    for (int64_t i = 0, count = samples * shape_count(use->weights); i < count; i++)
        sum += value_at(&compiled->streams[term->weights], values.weights, i);
    int64_t losses_per_weight = shape_count(use->losses) / shape_count(use->weights);
    return sum * (double)losses_per_weight;
}

int64_t term_find_negative_weight(const LossTerm *term, const Compiled *compiled, int64_t samples,
                                  const void *weights) {
    if (term->weights < 0) return -1;
    int64_t per_sample = shape_count(compiled->terms[term->index].weights);
    for (int64_t i = 0; i < samples * per_sample; i++)
        if (value_at(&compiled->streams[term->weights], weights, i) < 0) return i / per_sample;
    return -1;
}

double term_evaluation_weight(const LossTerm *term, const Compiled *compiled, int64_t samples) {
    return compiled->terms[term->index].is_one_number ? (double)samples : 1;
}
