#include "orchestrator/plan/pitfalls.h"

#include "base/file.h"
#include "compiler/onnx/coverage.h"
#include "compiler/onnx/diagnosis.h"
#include "orchestrator/job/origins.h"
#include "orchestrator/plan/labels_check.h"
#include "orchestrator/plan/survey.h"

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
        coverage_warn_of_opset(&blueprint->model, blueprint->warnings);
        return NULL;
    }
    bool *trained = ARENA_NEW(&blueprint->arena, bool, blueprint->weight_count);
    for (int i = 0; i < blueprint->weight_count; i++) trained[i] = weight_is_trained(&blueprint->weights[i]);
    Findings findings = model_diagnose(&blueprint->model, trained);
    for (int i = 0; i < findings.count; i++) {
        const Finding *finding = &findings.items[i];
        if (!finding->is_doubtful)
            warnings_add(blueprint->warnings, finding->kind, "%s: %s", blueprint->job->model.file, finding->message);
    }
    survey_warn(blueprint);
    return labels_check(blueprint);
}
