#include "compiler/onnx/model.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "compiler/onnx/constant_nodes.h"
#include "compiler/onnx/coverage.h"
#include "compiler/onnx/loss_factors.h"
#include "compiler/onnx/onnx_prune.h"
#include "compiler/onnx/passed_statistics.h"
#include "compiler/onnx/stochastic_depth.h"

static int by_name(const void *a, const void *b) {
    return strcmp(((const Parameter *)a)->name, ((const Parameter *)b)->name);
}

static void sort_parameters(Model *model) {
    if (model->parameters.count)
        qsort(model->parameters.items, (size_t)model->parameters.count, sizeof(Parameter), by_name);
}

static Error *list_parameters(Model *model) {
    const Onnx__GraphProto *graph = model->file->model->graph;
    for (size_t i = 0; i < graph->n_initializer; i++) {
        const Initializer *initializer = table_get(&model->clues.initializers, graph->initializer[i]->name);
        Parameter parameter = {initializer->proto->name, initializer->value};
        if (!dtype_is_float(parameter.value.dtype)) continue;
        TRY(initializer_role(&model->clues, initializer, &parameter.role));
        if (parameter.role != ROLE_CONSTANT && parameter.role != ROLE_SETTING)
            LIST_PUSH(&model->file->arena, model->parameters, parameter);
        else
            LIST_PUSH(&model->file->arena, model->constants, parameter);
    }
    sort_parameters(model);
    return NULL;
}

// What dynamo recorded as a parameter stays one, and so do factors that are all that the model has to learn.
void model_fix_loss_factors(Model *model, const char *output) {
    if (model->clues.exporter == EXPORTER_TUTTI) return;
    Initializers factors = find_loss_factors(&model->clues, output);
    for (int i = 0; i < factors.count; i++) factors.items[i]->is_loss_factor = true;
    LIST(Parameter *) unrecorded = {0};
    bool has_other_weights = false;
    for (int i = 0; i < model->parameters.count; i++) {
        Parameter *parameter = &model->parameters.items[i];
        const Initializer *initializer = table_get(&model->clues.initializers, parameter->name);
        if (parameter->role != ROLE_WEIGHT) continue;
        if (!initializer->is_loss_factor)
            has_other_weights = true;
        else if (!initializer->origin && !table_get(&model->clues.members_by_name, parameter->name))
            LIST_PUSH(&model->file->arena, unrecorded, parameter);
    }
    for (int i = 0; i < unrecorded.count && has_other_weights; i++) unrecorded.items[i]->role = ROLE_LOSS_FACTOR;
}

// A made-up name counts only where it is spelt out, since a pattern for a module would catch its formulas' numbers.
static void adopt_constant_nodes(Model *model, const char *pattern) {
    Arena *arena = &model->file->arena;
    Initializers named = {0};
    for (int i = 0; i < model->clues.constant_nodes.count; i++) {
        Initializer *constant = model->clues.constant_nodes.items[i];
        const char *name = constant->proto->name;
        if (!NAME_IS(name, pattern) || constant->readings & READ_AS_SETTING) continue;
        if (clues_is_anonymous(&model->clues, name) && strcmp(name, pattern) != 0) continue;
        Role role = constant->readings & READ_AS_STATISTIC ? ROLE_STATISTIC : ROLE_CONSTANT;
        LIST_PUSH(arena, named, constant);
        LIST_PUSH(arena, model->parameters, (Parameter){.name = name, .value = constant->value, .role = role});
    }
    lift_constant_nodes(&model->clues, named);
}

// Returns whether the pattern matches any.
static bool adopt_compiled_constants(Model *model, const char *pattern) {
    int kept = 0, count = model->constants.count;
    for (int i = 0; i < count; i++) {
        Parameter constant = model->constants.items[i];
        if (constant.role == ROLE_CONSTANT && NAME_IS(constant.name, pattern))
            LIST_PUSH(&model->file->arena, model->parameters, constant);
        else
            model->constants.items[kept++] = constant;
    }
    model->constants.count = kept;
    return kept < count;
}

// Whatever is adopted has ROLE_CONSTANT among the parameters, so that it hides nothing from a later pattern.
void model_adopt_constants(Model *model, const char *pattern) {
    bool matches_fixed = false, matches_adopted = false;
    for (int i = 0; i < model->parameters.count; i++) {
        const Parameter *parameter = &model->parameters.items[i];
        if (!NAME_IS(parameter->name, pattern)) continue;
        if (parameter->role == ROLE_WEIGHT || parameter->role == ROLE_STATISTIC) return;
        matches_fixed |= role_is_fixed(parameter->role);
        matches_adopted |= parameter->role == ROLE_CONSTANT;
    }
    for (int i = 0; i < model->parameters.count; i++)
        if (NAME_IS(model->parameters.items[i].name, pattern)) model->parameters.items[i].role = ROLE_CONSTANT;
    if (matches_fixed) return;
    if (!adopt_compiled_constants(model, pattern) && !matches_adopted) adopt_constant_nodes(model, pattern);
    sort_parameters(model);
}

static Error *read_input(const Onnx__ValueInfoProto *value, ModelInput *input) {
    const Onnx__TypeProto__Tensor *type = value->type ? value->type->tensor_type : NULL;
    if (!type) return error_input("it is not a tensor");
    TRY(onnx_dtype(type->elem_type, &input->dtype));
    input->has_shape = type->shape != NULL;
    if (!type->shape) return NULL;
    if (type->shape->n_dim > MAX_RANK)
        return error_input("it has %zu dimensions; tutti allows %d", type->shape->n_dim, MAX_RANK);
    input->shape.rank = (int64_t)type->shape->n_dim;
    for (int i = 0; i < input->shape.rank; i++)
        input->shape.dims[i] = type->shape->dim[i]->has_dim_value ? max64(type->shape->dim[i]->dim_value, -1) : -1;
    return NULL;
}

static Error *add_input(Model *model, const Onnx__ValueInfoProto *value) {
    ModelInput input = {value->name};
    TRY(error_wrap(read_input(value, &input), "input \"%s\"", input.name));
    if (!model->fixed_batch && input.shape.rank) model->fixed_batch = max64(input.shape.dims[0], 0);
    LIST_PUSH(&model->file->arena, model->inputs, input);
    return NULL;
}

static Error *list_inputs(Model *model) {
    const Onnx__GraphProto *graph = model->file->model->graph;
    for (size_t i = 0; i < graph->n_input; i++)
        if (!table_get(&model->clues.initializers, graph->input[i]->name)) TRY(add_input(model, graph->input[i]));
    return NULL;
}

static void remove_parameter(Parameter *items, int *count, const char *name) {
    int kept = 0;
    for (int i = 0; i < *count; i++)
        if (strcmp(items[i].name, name) != 0) items[kept++] = items[i];
    *count = kept;
}

Error *model_override_default(Model *model, const char *name) {
    const Onnx__GraphProto *graph = model->file->model->graph;
    if (model_input(model, name) >= 0) return NULL;
    for (size_t i = 0; i < graph->n_input; i++) {
        if (strcmp(graph->input[i]->name, name) != 0) continue;
        remove_parameter(model->parameters.items, &model->parameters.count, name);
        remove_parameter(model->constants.items, &model->constants.count, name);
        return add_input(model, graph->input[i]);
    }
    return NULL;
}

static Text function_key(const char *domain, const char *name, const char *overload) {
    Text key = {0};
    text_add(&key, "%zu %zu %s%s%s", strlen(domain), strlen(name), domain, name, overload);
    return key;
}

static Error *list_functions(Model *model) {
    Arena *arena = &model->file->arena;
    for (size_t i = 0; i < model->file->model->n_functions; i++) {
        Onnx__FunctionProto *function = model->file->model->functions[i];
        Text text = function_key(function->domain, function->name, function->overload);
        const char *key = arena_format(arena, "%s", text.chars);
        text_free(&text);
        if (table_get(&model->functions, key)) return error_input("two functions are named \"%s\"", function->name);
        table_put(arena, &model->functions, key, function);
    }
    return NULL;
}

const Onnx__FunctionProto *model_function(const Model *model, const Onnx__NodeProto *node) {
    if (!model->functions.count) return NULL;
    Text key = function_key(node->domain, node->op_type, node->overload);
    const Onnx__FunctionProto *function = table_get(&model->functions, key.chars);
    text_free(&key);
    return function;
}

static void list_outputs(Model *model) {
    const Onnx__GraphProto *graph = model->file->model->graph;
    for (size_t i = 0; i < graph->n_output; i++) LIST_PUSH(&model->file->arena, model->outputs, graph->output[i]->name);
}

Error *model_keep_outputs(Model *model, Strings names) {
    onnx_keep_outputs(&model->file->arena, model->file->model, names);
    model->outputs.count = 0;
    list_outputs(model);
    model->functions = (Table){0};
    return list_functions(model);
}

static Error *survey_model(Model *model) {
    restate_stochastic_depth(model->file);
    TRY(clues_gather(model->file, &model->clues));
    TRY(split_merged_weights(&model->clues, &model->copies));
    if (model->copies.count) TRY(clues_gather(model->file, &model->clues));
    TRY(lift_constant_weights(&model->clues));
    TRY(list_parameters(model));
    TRY(list_inputs(model));
    TRY(list_functions(model));
    mark_passed_statistics(model);
    list_outputs(model);
    if (!model->outputs.count) return error_input("the model has no output");
    coverage_survey(model);
    return NULL;
}

static Error *open_model(const char *path, bool may_lack_data, Model *model) {
    *model = (Model){0};
    TRY(onnx_file_open(path, &model->file));
    model->file->may_lack_data = may_lack_data;
    return error_wrap(survey_model(model), "%s", path);
}

Error *model_open(const char *path, Model *model) { return open_model(path, false, model); }
Error *model_open_without_data(const char *path, Model *model) { return open_model(path, true, model); }

void model_close(Model *model) {
    if (model->file) onnx_file_close(model->file);
    *model = (Model){0};
}

int model_parameter(const Model *model, const char *name) {
    if (!model->parameters.count) return -1;
    const Parameter *found =
        bsearch(&(Parameter){name}, model->parameters.items, (size_t)model->parameters.count, sizeof *found, by_name);
    return found ? (int)(found - model->parameters.items) : -1;
}

int model_input(const Model *model, const char *name) {
    for (int i = 0; i < model->inputs.count; i++)
        if (!strcmp(model->inputs.items[i].name, name)) return i;
    return -1;
}

Error *model_find_output(const Model *model, const char *name, int *index) {
    Nearest nearest = {name};
    for (*index = 0; *index < model->outputs.count; ++*index) {
        if (!strcmp(name, model->outputs.items[*index])) return NULL;
        nearest_offer(&nearest, model->outputs.items[*index]);
    }
    return error_input("the model has no output \"%s\"%s", name, nearest_hint(&nearest).chars);
}
