#include "orchestrator/plan/weight_warnings.h"

#include <fnmatch.h>

#include "compiler/onnx/former_names.h"

// The names in quotes, as a job's list takes them.
static const char *quoted(Arena *arena, const Strings *names) {
    enum { MOST_SHOWN = 12 };
    Text text = {0};
    for (int i = 0; i < min_int(names->count, MOST_SHOWN); i++)
        text_add(&text, "%s\"%s\"", i ? ", " : "", names->items[i]);
    if (names->count > MOST_SHOWN) text_add(&text, " and %d more", names->count - MOST_SHOWN);
    return arena_take_text(arena, &text);
}

static bool matches_any(const char *pattern, const Strings *names) {
    for (int i = 0; i < names->count; i++)
        if (!fnmatch(pattern, names->items[i], 0)) return true;
    return false;
}

Error *check_pattern_of_renamed_weights(Blueprint *blueprint, const char *key, const char *pattern) {
    const Strings *former_names = model_former_names(&blueprint->model, &blueprint->arena);
    Strings meant = {0};
    for (int i = 0; i < blueprint->weight_count; i++)
        if (matches_any(pattern, &former_names[i])) LIST_PUSH(&blueprint->arena, meant, blueprint->weights[i].name);
    if (!meant.count) return NULL;
    return job_error(blueprint->job, key,
                     "\"%s\" matches no weight, since the exporter renamed those that it means; name them as %s",
                     pattern, quoted(&blueprint->arena, &meant));
}

// A key of the job that picks weights by patterns.
typedef struct Selection {
    const char *key;
    const char *const *patterns;
    int pattern_count;
    const char *outcome; // for a weight that the patterns miss
    bool *matters;       // by parameter: whether picking it would change the training
} Selection;

static void warn_of_selection(Blueprint *blueprint, const Strings *former_names, Selection selection) {
    Strings missed = {0};
    const char *first_pattern = NULL;
    for (int i = 0; i < blueprint->weight_count; i++) {
        if (!selection.matters[i]) continue;
        for (int j = 0; j < selection.pattern_count; j++) {
            if (!matches_any(selection.patterns[j], &former_names[i])) continue;
            if (!first_pattern) first_pattern = selection.patterns[j];
            LIST_PUSH(&blueprint->arena, missed, blueprint->weights[i].name);
            break;
        }
    }
    if (!missed.count) return;
    warnings_add(blueprint->warnings, WARNING_MISSED_WEIGHTS,
                 "%s misses weights that a pattern such as \"%s\" means, since the exporter renamed them, so they %s; "
                 "add %s to it",
                 selection.key, first_pattern, selection.outcome, quoted(&blueprint->arena, &missed));
}

static bool is_meant_to_be_frozen(const Job *job, const char *name, const Strings *former_names) {
    for (int i = 0; i < job->model.frozen.count; i++) {
        const char *pattern = job->model.frozen.items[i];
        if (!fnmatch(pattern, name, 0) || matches_any(pattern, former_names)) return true;
    }
    return false;
}

void warn_of_missed_weights(Blueprint *blueprint) {
    const Job *job = blueprint->job;
    Arena scratch = {0};
    int count = blueprint->weight_count;
    Strings grouped = {0};
    for (int i = 0; i < job->model.grouped.count; i++) LIST_PUSH(&scratch, grouped, job->model.grouped.items[i].name);
    enum { FROZEN, TRAINABLE, NO_DECAY, GROUPED };
    Selection selections[] = {
        [FROZEN] = {"model.frozen", job->model.frozen.items, job->model.frozen.count, "are trained"},
        [TRAINABLE] = {"model.trainable", job->model.trainable.items, job->model.trainable.count, "are not trained"},
        [NO_DECAY] = {"optimizer.no_decay", job->optimizer.no_decay.items, job->optimizer.no_decay.count, "decay"},
        [GROUPED] = {"model.grouped", grouped.items, grouped.count, "are shared by all replicas"},
    };
    for (int i = 0; i < COUNT_OF(selections); i++) selections[i].matters = ARENA_NEW(&scratch, bool, count);
    const Strings *former_names = model_former_names(&blueprint->model, &scratch);
    for (int i = 0; i < count; i++) {
        const Weight *weight = &blueprint->weights[i];
        bool is_trained = weight_is_trained(weight);
        bool is_left_out = !blueprint_main(blueprint)->request.trainable[i] &&
                           blueprint->model.parameters.items[i].role == ROLE_WEIGHT;
        selections[FROZEN].matters[i] = is_trained;
        selections[TRAINABLE].matters[i] = is_left_out && !is_meant_to_be_frozen(job, weight->name, &former_names[i]);
        selections[NO_DECAY].matters[i] = is_trained && weight->decays && weight->rule->weight_decay != 0;
        selections[GROUPED].matters[i] = is_trained && !weight_is_grouped(weight);
    }
    for (int i = 0; i < COUNT_OF(selections); i++) warn_of_selection(blueprint, former_names, selections[i]);
    arena_free(&scratch);
}

static bool is_read_in_training(const Blueprint *blueprint, int parameter) {
    for (int stage = 0; stage < blueprint->layout.stages; stage++)
        if (blueprint_main(blueprint)->parameters[parameter].on_stage[stage]) return true;
    return false;
}

static void warn_of_idle(Blueprint *blueprint, const Strings *names, const char *reason) {
    if (!names->count) return;
    warnings_add(blueprint->warnings, WARNING_UNUSED_WEIGHTS,
                 "%d of %d weights will not be trained, since %s: %s; if that is meant, list them in model.frozen",
                 names->count, blueprint->weight_count, reason, quoted(&blueprint->arena, names));
}

void warn_of_unused_weights(Blueprint *blueprint) {
    Strings unused = {0}, cut_off = {0};
    for (int i = 0; i < blueprint->weight_count; i++) {
        if (!blueprint_main(blueprint)->request.trainable[i] || weight_is_trained(&blueprint->weights[i])) continue;
        Strings *list = is_read_in_training(blueprint, i) ? &cut_off : &unused;
        LIST_PUSH(&blueprint->arena, *list, blueprint->weights[i].name);
    }
    warn_of_idle(blueprint, &unused, "the loss never uses them");
    bool is_cut_on_purpose = blueprint->job->model.stop_gradient.count > 0;
    if (!is_cut_on_purpose) warn_of_idle(blueprint, &cut_off, "no gradient flows back to them");
}

static bool has_float64_output(const Model *model) {
    const Onnx__GraphProto *graph = model->file->model->graph;
    for (size_t i = 0; i < graph->n_output; i++) {
        const Onnx__TypeProto *type = graph->output[i]->type;
        DType dtype = DTYPE_F32;
        if (type && type->tensor_type) error_free(onnx_dtype(type->tensor_type->elem_type, &dtype));
        if (dtype == DTYPE_F64) return true;
    }
    return false;
}

// A float32 model may well take float64 data and cast it, or hold a stray float64 scalar, and lose nothing by it.
static const char *float64_tensor(const Model *model) {
    for (int i = 0; i < model->parameters.count; i++)
        if (model->parameters.items[i].value.dtype == DTYPE_F64) return model->parameters.items[i].name;
    if (!has_float64_output(model)) return NULL;
    for (int i = 0; i < model->inputs.count; i++)
        if (model->inputs.items[i].dtype == DTYPE_F64) return model->inputs.items[i].name;
    return NULL;
}

void warn_of_float64(const Model *model, Warnings *warnings) {
    const char *name = float64_tensor(model);
    if (!name) return;
    warnings_add(warnings, WARNING_FLOAT64_MODEL,
                 "%s has float64 tensors, such as \"%s\", but tutti computes in float32, which keeps about 7 digits; "
                 "if that is enough, export the model in float32",
                 model->file->path, name);
}
