#include "orchestrator/plan/pitfalls.h"

#include "compiler/onnx/coverage.h"
#include "compiler/onnx/diagnosis.h"
#include "orchestrator/plan/labels_check.h"
#include "orchestrator/plan/survey.h"

Error *pitfalls_warn(Blueprint *blueprint) {
    if (blueprint->purpose != PURPOSE_TRAIN) {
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
