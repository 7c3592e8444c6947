#include "orchestrator/plan/survey.h"

#include <inttypes.h>
#include <math.h>

#include "base/elementary.h"

enum { SURVEYED_SAMPLES = 256, WIDEST_ROW = 64 };

typedef struct Survey {
    void *values;
    int64_t samples, width; // no samples where one of them is bad
} Survey;

// Samples from all over the split, since a table may be sorted.
static Survey survey_stream(Blueprint *blueprint, Arena *arena, Split split, int stream) {
    const StreamUse *use = &blueprint_main(blueprint)->streams[stream];
    int64_t total = blueprint->samples[split], samples[SURVEYED_SAMPLES];
    Survey survey = {.samples = min64(total, SURVEYED_SAMPLES), .width = shape_count(shape_remove(use->shape, 0))};
    for (int64_t i = 0; i < survey.samples; i++) samples[i] = i * total / survey.samples;
    survey.values = arena_allocate(arena, (size_t)(survey.samples * survey.width * dtype_size(use->dtype)));
    Error *error = dataset_read(blueprint->data[split], stream, samples, survey.samples, survey.values);
    if (error) survey.samples = 0;
    error_free(error); // a bad sample is reported by the step that reads it, if one does
    return survey;
}

static bool is_table(const Blueprint *blueprint, int stream, DType dtype, int64_t widest) {
    const StreamSpec *spec = &blueprint->job->data.streams.items[stream];
    const StreamUse *use = &blueprint_main(blueprint)->streams[stream];
    return spec->files[SPLIT_TRAIN] && !spec->lengths && use->used && use->dtype == dtype && use->shape.rank <= 2 &&
           shape_count(shape_remove(use->shape, 0)) <= widest;
}

typedef struct Spread {
    double mean, deviation;
} Spread;

static Spread spread_of(const Survey *survey, int64_t column) {
    const float *values = survey->values;
    double sum = 0, squares = 0, count = (double)survey->samples;
    for (int64_t i = 0; i < survey->samples; i++) sum += values[i * survey->width + column];
    for (int64_t i = 0; i < survey->samples; i++) {
        double distance = values[i * survey->width + column] - sum / count;
        squares += distance * distance;
    }
    return (Spread){sum / count, sqrt(squares / count)};
}

// The shift follows from the scale as it is printed, or a mean far from 0 would magnify the rounding.
static void add_standardisation(Text *scales, Text *shifts, Spread spread) {
    double exact = spread.deviation > 0 ? 1 / spread.deviation : 1, digit = elementary_power_of_ten(exact) / 100;
    double scale = round(exact / digit) * digit;
    text_add(scales, "%s%.3g", scales->length ? ", " : "", scale);
    text_add(shifts, "%s%.2f", shifts->length ? ", " : "", -spread.mean * scale);
}

static void warn_if_unscaled(Blueprint *blueprint, Arena *arena, int stream) {
    static const double LARGE = 100;
    const StreamSpec *spec = &blueprint->job->data.streams.items[stream];
    bool only_weighs = model_input(&blueprint->model, spec->name) < 0 && !job_has_target(blueprint->job, spec->name);
    if (only_weighs || spec->normalize || spec->scale.count || spec->shift.count ||
        !is_table(blueprint, stream, DTYPE_F32, WIDEST_ROW))
        return;
    Survey survey = survey_stream(blueprint, arena, SPLIT_TRAIN, stream);
    Text scales = {0}, shifts = {0};
    double size = 0;
    for (int64_t column = 0; survey.samples && column < survey.width; column++) {
        Spread spread = spread_of(&survey, column);
        size = fmax(size, sqrt(spread.mean * spread.mean + spread.deviation * spread.deviation));
        add_standardisation(&scales, &shifts, spread);
    }
    if (size > LARGE)
        warnings_add(
            blueprint->warnings, WARNING_UNSCALED_VALUES,
            "the stream \"%s\" has values of about %.2g, and networks learn best from ones near 1; give it "
            "`normalize = true;` or `scale = [%s]; shift = [%s];`%s, or `scale = 1;` if the model sees to that",
            spec->name, size, scales.chars, shifts.chars,
            job_has_target(blueprint->job, spec->name) ? " (predictions are then scaled too)" : "");
    text_free(&scales);
    text_free(&shifts);
}

static bool is_one_class(const Survey *survey) {
    const int64_t *labels = survey->values;
    for (int64_t i = 1; i < survey->samples; i++)
        if (labels[i] != labels[0]) return false;
    return true;
}

static void warn_if_sorted(Blueprint *blueprint, Arena *arena, const LossTerm *term) {
    enum { FEWEST_SAMPLES = 10 }; // fewer may well agree by chance
    const Job *job = blueprint->job;
    if (term->spec->kind != LOSS_CROSS_ENTROPY || !is_table(blueprint, term->target, DTYPE_I64, 1)) return;
    if (!blueprint->data[SPLIT_EVAL] || stream_has_samples(&job->data.streams.items[term->target], SPLIT_EVAL)) return;
    Survey held_out = survey_stream(blueprint, arena, SPLIT_EVAL, term->target);
    if (held_out.samples < FEWEST_SAMPLES || !is_one_class(&held_out)) return;
    warnings_add(blueprint->warnings, WARNING_SORTED_CLASSES,
                 "data.eval_fraction holds out the last samples, and they seem all to be of class %" PRId64
                 "; if the rows are sorted by class, shuffle them in the file, or give the streams `eval` files",
                 *(const int64_t *)held_out.values);
}

void survey_warn(Blueprint *blueprint) {
    Arena arena = {0};
    for (int i = 0; i < blueprint->job->data.streams.count; i++) warn_if_unscaled(blueprint, &arena, i);
    for (int i = 0; i < blueprint->terms.count; i++) warn_if_sorted(blueprint, &arena, &blueprint->terms.items[i]);
    arena_free(&arena);
}
