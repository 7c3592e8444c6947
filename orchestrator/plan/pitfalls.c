#include "orchestrator/plan/pitfalls.h"

#include "base/file.h"
#include "compiler/onnx/diagnosis.h"
#include "orchestrator/job/origins.h"
#include "orchestrator/plan/survey.h"

// Goes by the first samples' values, since a copy of the input is as often a file of its own.
static Error *repeats_input(Blueprint *blueprint, int input, int64_t tokens, bool *repeats) {
    const int64_t samples[] = {0, 1, 2, 3}, count = min64(COUNT_OF(samples), blueprint->samples[SPLIT_TRAIN]);
    Pages pages;
    TRY(pages_reserve(&pages, (size_t)(2 * count * tokens) * sizeof(int64_t)));
    int64_t *inputs = pages.data, *targets = inputs + count * tokens, first = -1;
    Error *error = dataset_read(blueprint->data[SPLIT_TRAIN], input, samples, count, inputs);
    if (!error) error = dataset_read(blueprint->data[SPLIT_TRAIN], blueprint->target, samples, count, targets);
    bool equal = !error, varied = false; // a run of one token equals itself however it is shifted
    for (int64_t i = 0; equal && i < count * tokens; i++) {
        if (targets[i] == blueprint->job->loss.ignore_index) continue;
        if (first < 0) first = i;
        equal = targets[i] == inputs[i];
        varied |= targets[i] != targets[first];
    }
    *repeats = equal && varied;
    pages_release(&pages);
    error_free(error); // a bad sample is reported by the step that reads it, if one does
    return NULL;
}

static Error *warn_if_unshifted(Blueprint *blueprint) {
    const Job *job = blueprint->job;
    const StreamUse *uses = blueprint_main(blueprint)->streams;
    if (job->loss.kind != LOSS_CROSS_ENTROPY || uses[blueprint->target].dtype != DTYPE_I64) return NULL;
    int64_t tokens = shape_count(shape_remove(uses[blueprint->target].shape, 0));
    for (int i = 0; i < job->data.streams.count && tokens > 1; i++) {
        const char *name = job->data.streams.items[i].name;
        bool repeats;
        if (model_input(&blueprint->model, name) < 0 || !uses[i].used || uses[i].dtype != DTYPE_I64 ||
            shape_count(shape_remove(uses[i].shape, 0)) != tokens)
            continue;
        TRY(repeats_input(blueprint, i, tokens, &repeats));
        if (repeats)
            warnings_add(blueprint->warnings, WARNING_UNSHIFTED_LABELS,
                         "the target \"%s\" is the input \"%s\" unshifted, so the model would learn to copy it; "
                         "tutti does not shift labels: give the target a stream with offset = 1 over raw tokens, "
                         "or save tokens[:, :-1] as the input and tokens[:, 1:] as the target",
                         job->loss.target, name);
    }
    return NULL;
}

// A job file's model.weights is where its training started, but one on the command line was meant to be used.
static void warn_of_other_weights(Blueprint *blueprint) {
    const Job *job = blueprint->job;
    if (!job->output.dir) return;
    if (!blueprint->weights_file && file_exists(path_join(&blueprint->arena, job->output.dir, "metrics.jsonl")))
        warnings_add(blueprint->warnings, WARNING_OTHER_WEIGHTS,
                     "the run in %s has not finished, so none of its training counts; finish it with --resume, or "
                     "name its best.safetensors in model.weights",
                     job->output.dir);
    if (job->model.weights && blueprint->weights_file != job->model.weights &&
        setting_is_overridden(job_setting(job, "model.weights")))
        warnings_add(blueprint->warnings, WARNING_OTHER_WEIGHTS,
                     "%s comes before model.weights; to use %s, set output.dir to a new folder too",
                     blueprint->weights_file, job->model.weights);
}

Error *pitfalls_warn(Blueprint *blueprint) {
    if (blueprint->purpose != PURPOSE_TRAIN) {
        warn_of_other_weights(blueprint);
        return NULL;
    }
    Findings findings = model_diagnose(&blueprint->model);
    for (int i = 0; i < findings.count; i++) {
        const Finding *finding = &findings.items[i];
        if (!finding->is_doubtful)
            warnings_add(blueprint->warnings, finding->kind, "%s: %s", blueprint->job->model.file, finding->message);
    }
    survey_warn(blueprint);
    return warn_if_unshifted(blueprint);
}
