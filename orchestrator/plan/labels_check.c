#include "orchestrator/plan/labels_check.h"

#include <inttypes.h>

// The first samples of an input and of the target. Their values decide, since a copy of the input is as often a file of
// its own.
typedef struct Sequences {
    const int64_t *inputs, *labels;
    int64_t count, length, ignore_index;
} Sequences;

// Whether each label is the input's token of `samples_ahead` samples and `positions_ahead` positions further on.
static bool labels_repeat(const Sequences *s, int64_t samples_ahead, int64_t positions_ahead) {
    const int64_t *first = NULL;
    bool varied = false; // a run of one token equals itself however it is shifted
    for (int64_t sample = 0; sample + samples_ahead < s->count; sample++) {
        for (int64_t t = 0; t + positions_ahead < s->length; t++) {
            const int64_t *label = &s->labels[sample * s->length + t];
            if (*label == s->ignore_index) continue;
            if (*label != s->inputs[(sample + samples_ahead) * s->length + t + positions_ahead]) return false;
            if (!first) first = label;
            varied |= *label != *first;
        }
    }
    return varied;
}

static void warn_of_alignment(const Blueprint *blueprint, const LossTerm *term, const Sequences *sequences,
                              const char *input) {
    const Job *job = blueprint->job;
    const StreamSpec *target = &job->data.streams.items[term->target];
    bool is_copy = labels_repeat(sequences, 0, 0);
    bool skips_rows = target->offset && !target->window &&
                      (labels_repeat(sequences, target->offset, 0) || labels_repeat(sequences, target->offset, 1));
    if (is_copy && !term->spec->shift)
        warnings_add(blueprint->warnings, WARNING_UNSHIFTED_LABELS,
                     "the target \"%s\" is the input \"%s\" unshifted, so the model would learn to copy it; to score "
                     "each position against the next token, as Hugging Face does, set loss.shift = 1",
                     target->name, input);
    else if (!is_copy && term->spec->shift && labels_repeat(sequences, 0, 1))
        warnings_add(blueprint->warnings, WARNING_MISALIGNED_LABELS,
                     "the target \"%s\" is one token ahead of the input \"%s\" already, and loss.shift moves it "
                     "further; remove loss.shift",
                     target->name, input);
    else if (!is_copy && skips_rows)
        warnings_add(
            blueprint->warnings, WARNING_MISALIGNED_LABELS,
            "the target \"%s\" has offset = %" PRId64 ", which moves it by whole rows, so each sequence is "
            "scored against another's tokens; to score the next token, remove the offset and set loss.shift = 1",
            target->name, target->offset);
}

static Error *compare_with_input(const Blueprint *blueprint, const LossTerm *term, int input, int64_t length) {
    const int64_t samples[] = {0, 1, 2, 3}, count = min64(COUNT_OF(samples), blueprint->samples[SPLIT_TRAIN]);
    Pages pages;
    TRY(pages_reserve(&pages, (size_t)(2 * count * length) * sizeof(int64_t)));
    int64_t *inputs = pages.data, *labels = inputs + count * length;
    Error *error = dataset_read(blueprint->data[SPLIT_TRAIN], input, samples, count, inputs);
    if (!error) error = dataset_read(blueprint->data[SPLIT_TRAIN], term->target, samples, count, labels);
    Sequences sequences = {
        .inputs = inputs, .labels = labels, .count = count, .length = length, .ignore_index = term->spec->ignore_index};
    if (!error) warn_of_alignment(blueprint, term, &sequences, blueprint->job->data.streams.items[input].name);
    pages_release(&pages);
    error_free(error); // a bad sample is reported by the step that reads it, if one does
    return NULL;
}

// The number of integers in a sample of the stream, or 0 if it holds anything else.
static int64_t tokens_in(const StreamUse *use) {
    return use->used && use->dtype == DTYPE_I64 ? shape_count(shape_remove(use->shape, 0)) : 0;
}

static Error *check_term(const Blueprint *blueprint, const LossTerm *term) {
    const Job *job = blueprint->job;
    const StreamUse *uses = blueprint_main(blueprint)->streams;
    int64_t length = tokens_in(&uses[term->target]);
    if (length <= 1) return NULL;
    for (int i = 0; i < job->data.streams.count; i++) {
        bool is_input = model_input(&blueprint->model, job->data.streams.items[i].name) >= 0;
        if (is_input && tokens_in(&uses[i]) == length) TRY(compare_with_input(blueprint, term, i, length));
    }
    return NULL;
}

// Several terms may well score one stream at several shifts, so only the first with labels is looked at.
Error *labels_check(Blueprint *blueprint) {
    for (int i = 0; i < blueprint->terms.count; i++)
        if (blueprint_main(blueprint)->terms[i].has_labels) return check_term(blueprint, &blueprint->terms.items[i]);
    return NULL;
}
