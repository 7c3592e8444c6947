#include "orchestrator/plan/drawn_weights.h"

#include <fnmatch.h>
#include <xxhash.h>

#include "compiler/onnx/message.h"
#include "compiler/onnx/onnx_storage.h"
#include "orchestrator/plan/weight_warnings.h"

static void draw_weight(Blueprint *blueprint, Weight *weight, const InitSpec *spec) {
    static const Distribution distributions[] = {[INIT_NORMAL] = DISTRIBUTION_NORMAL,
                                                 [INIT_UNIFORM] = DISTRIBUTION_UNIFORM,
                                                 [INIT_CONSTANT] = DISTRIBUTION_CONSTANT};
    Drawing drawing = {.distribution = distributions[spec->kind],
                       .scale = spec->scale,
                       .key = XXH64(weight->name, strlen(weight->name), (uint64_t)blueprint->job->train.seed)};
    weight->start =
        (TensorRef){DTYPE_F32, weight->shape, .drawing = arena_copy(&blueprint->arena, &drawing, sizeof drawing)};
}

static Error *refuse_pattern(Blueprint *blueprint, const char *pattern) {
    TRY(check_pattern_of_renamed_weights(blueprint, "model.init", pattern));
    Nearest nearest = {pattern};
    for (int i = 0; i < blueprint->weight_count; i++) nearest_offer(&nearest, blueprint->weights[i].name);
    return job_error(blueprint->job, "model.init", "\"%s\" matches no weight%s", pattern, nearest_hint(&nearest).chars);
}

// "*" is not meant for a running variance or the numbers of a formula, so those take a pattern that matches nothing
// that could be learnt.
static Error *apply_pattern(Blueprint *blueprint, const InitSpec *spec, const char *pattern) {
    LIST(Weight *) learnt = {0}, others = {0};
    for (int i = 0; i < blueprint->weight_count; i++) {
        if (fnmatch(pattern, blueprint->weights[i].name, 0) != 0) continue;
        if (blueprint->model.parameters.items[i].role == ROLE_WEIGHT)
            LIST_PUSH(&blueprint->arena, learnt, &blueprint->weights[i]);
        else
            LIST_PUSH(&blueprint->arena, others, &blueprint->weights[i]);
    }
    if (!learnt.count && !others.count) return refuse_pattern(blueprint, pattern);
    Weight **meant = learnt.count ? learnt.items : others.items;
    int count = learnt.count ? learnt.count : others.count;
    for (int i = 0; i < count; i++)
        if (!meant[i]->start.drawing) draw_weight(blueprint, meant[i], spec);
    return NULL;
}

Error *drawn_weights_apply(Blueprint *blueprint) {
    const Job *job = blueprint->job;
    for (int i = 0; i < job->model.init.count; i++) {
        const InitSpec *spec = &job->model.init.items[i];
        if (!spec->weights.count)
            return job_error(job, arena_format(&blueprint->arena, "model.init.%d.weights", i),
                             "is empty; [\"*\"] means all weights");
        if (spec->kind != INIT_CONSTANT && spec->scale < 0)
            return job_error(job, arena_format(&blueprint->arena, "model.init.%d.scale", i),
                             "is %g, but a deviation or a bound cannot be negative", spec->scale);
        for (int j = 0; j < spec->weights.count; j++) TRY(apply_pattern(blueprint, spec, spec->weights.items[j]));
    }
    return NULL;
}

// A constant counts even where no step reads it, since the trained model must hold it.
static Error *check_tensor(void *message, void *context) {
    const Onnx__TensorProto *proto = message;
    Blueprint *blueprint = context;
    int index = model_parameter(&blueprint->model, proto->name);
    if (index >= 0 && !blueprint->weights[index].start.is_absent) return NULL;
    const char *absent = onnx_absent_file(&blueprint->arena, blueprint->model.file->path, proto);
    if (!absent) return NULL;
    return error_input("%s: tensor \"%s\" has no values, since its external data %s does not exist; put that file "
                       "beside the model%s",
                       blueprint->model.file->path, proto->name, absent,
                       index >= 0 ? ", or give the tensor values in model.init or model.weights" : "");
}

Error *check_absent_data(Blueprint *blueprint) {
    Error *error =
        message_visit(&blueprint->model.file->model->base, &onnx__tensor_proto__descriptor, check_tensor, blueprint);
    if (!error || !blueprint->is_forecast) return job_blame(blueprint->job, "model.file", error);
    warnings_add(blueprint->warnings, WARNING_ABSENT_DATA, "the job can be planned, but not run: %s", error->message);
    error_free(error);
    return NULL;
}
