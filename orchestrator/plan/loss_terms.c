#include "orchestrator/plan/loss_terms.h"

#include <math.h>

LossTerms loss_terms_of(Arena *arena, const Job *job) {
    LossTerms terms = {0};
    for (int i = 0; i < job->loss.terms.count; i++) {
        const LossSpec *spec = &job->loss.terms.items[i];
        LossTerm term = {.index = i,
                         .spec = spec,
                         .target = job_stream(job, spec->target),
                         .weights = job_stream(job, spec->weights),
                         .padding_mask = job_stream(job, spec->padding_mask)};
        if (spec->name) {
            term.field = arena_format(arena, "loss/%s", spec->name);
            term.eval_field = arena_format(arena, "eval_loss/%s", spec->name);
        }
        LIST_PUSH(arena, terms, term);
    }
    return terms;
}

bool term_is_counted_from(const LossTerm *term, const Compiled *compiled, int stream) {
    bool reads_target = compiled->terms[term->index].has_labels || term->spec->skips_missing;
    return stream == term->weights || stream == term->padding_mask || (stream == term->target && reads_target);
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

// Whether the loss of that number is of a real row. Each row has equally many.
static bool is_real(const LossTerm *term, const Compiled *compiled, const void *mask, int64_t loss) {
    const StreamUse *use = &compiled->streams[term->padding_mask];
    int64_t rows = shape_count(use->shape) / compiled->request.samples;
    return value_at(use, mask, loss / (shape_count(compiled->terms[term->index].losses) / rows)) != 0;
}

static double count_one_by_one(const LossTerm *term, const Compiled *compiled, int64_t losses, CountedValues values) {
    const TermUse *use = &compiled->terms[term->index];
    double count = 0;
    for (int64_t i = 0; i < losses; i++) {
        if (term->spec->shift && i % use->positions < term->spec->shift) continue;
        if (term->padding_mask >= 0 && !is_real(term, compiled, values.padding_mask, i)) continue;
        double target = values.targets ? value_at(&compiled->streams[term->target], values.targets, i) : 0;
        if (isnan(target)) continue;
        double weight = use->has_labels ? label_weight(term->spec, target) : 1;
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
    // A relative error is one for the whole sample, whatever is left out of it.
    bool leaves_out = term->spec->kind != LOSS_RELATIVE_L2 && (term->padding_mask >= 0 || term->spec->skips_missing);
    if (use->has_labels || leaves_out) return count_one_by_one(term, compiled, losses, values);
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
