#include "orchestrator/train/earlier_rules.h"

#include <string.h>

#include "compiler/onnx/training_marks.h"
#include "orchestrator/job/literal.h"

// The parameter whose values this entry of a manifest holds, or -1.
static int parameter_of(const Model *model, const json_t *entry) {
    static const char prefix[] = "weight/";
    const char *name = json_string_value(json_object_get(entry, "name"));
    return name && !strncmp(name, prefix, strlen(prefix)) ? model_parameter(model, name + strlen(prefix)) : -1;
}

// The pattern that matches this name alone.
static const char *as_pattern(Arena *arena, const char *name) {
    Text pattern = {0};
    for (const char *c = name; *c; c++) text_add(&pattern, strchr("*?[\\", *c) ? "\\%c" : "%c", *c);
    return arena_take_text(arena, &pattern);
}

static Error *advise_naming(Arena *arena, const Blueprint *blueprint, Strings fixed, const char *checkpoint) {
    Strings given = blueprint->job->model.trainable;
    Text patterns = {0};
    if (!given.count) literal_add_string(&patterns, "*");
    for (int i = 0; i < given.count; i++) {
        if (i) text_add(&patterns, ", ");
        literal_add_string(&patterns, given.items[i]);
    }
    for (int i = 0; i < fixed.count; i++) {
        text_add(&patterns, ", ");
        literal_add_string(&patterns, as_pattern(arena, fixed.items[i]));
    }
    return job_error(blueprint->job, "model.trainable",
                     "%s has trained \"%s\", which is a fixed number of the model or of its loss, and no weight; "
                     "start afresh with --overwrite, or to go on as before, set model.trainable = [%s]",
                     checkpoint, fixed.items[0], arena_take_text(arena, &patterns));
}

static bool is_left_out_by_job(const Job *job, const char *name) {
    bool is_listed = !job->model.trainable.count;
    for (int i = 0; i < job->model.trainable.count; i++) is_listed |= NAME_IS(name, job->model.trainable.items[i]);
    for (int i = 0; i < job->model.frozen.count; i++) is_listed &= !NAME_IS(name, job->model.frozen.items[i]);
    return !is_listed;
}

static bool honours_detach(const Model *model) {
    const Onnx__GraphProto *graph = model->file->model->graph;
    for (size_t i = 0; i < graph->n_node && !model->ignores_detach; i++)
        if (node_stops_gradient(&model->clues, graph->node[i])) return true;
    return false;
}

static Error *check_manifest(Arena *arena, const Blueprint *blueprint, const json_t *manifest, const char *checkpoint) {
    const Model *model = &blueprint->model;
    const json_t *entries = json_object_get(manifest, "tensors");
    Strings fixed = {0};
    const char *cut_off = NULL;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        int index = parameter_of(model, json_array_get(entries, i));
        if (index < 0 || weight_is_trained(&blueprint->weights[index])) continue;
        const Parameter *parameter = &model->parameters.items[index];
        if (role_is_fixed(parameter->role))
            LIST_PUSH(arena, fixed, parameter->name);
        else if (parameter->role == ROLE_WEIGHT && !is_left_out_by_job(blueprint->job, parameter->name))
            cut_off = parameter->name;
    }
    if (fixed.count) return advise_naming(arena, blueprint, fixed, checkpoint);
    if (!cut_off || !honours_detach(model)) return NULL;
    return job_error(blueprint->job, "model.ignore_detach",
                     "%s has trained \"%s\", which gets no gradient past the model's detach; start afresh with "
                     "--overwrite, or to go on as before, set model.ignore_detach = true",
                     checkpoint, cut_off);
}

Error *check_trained_by_earlier_rules(const Blueprint *blueprint, const json_t *manifest, const char *checkpoint) {
    Arena arena = {0};
    Error *error = check_manifest(&arena, blueprint, manifest, checkpoint);
    arena_free(&arena);
    return error;
}
