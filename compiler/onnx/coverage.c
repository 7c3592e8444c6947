#include "compiler/onnx/coverage.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "compiler/onnx/message.h"
#include "compiler/ops/families.h"

typedef struct Survey {
    Model *model;
    Table listed;            // the names of the missing operators
    Table blocked_functions; // by address
    bool is_blocked;         // whether what is being visited needs a missing operator
} Survey;

static const char *operator_name(Arena *arena, const Onnx__NodeProto *node) {
    if (onnx_is_default_domain(node->domain)) return node->op_type;
    return arena_format(arena, "%s.%s", node->domain, node->op_type);
}

bool coverage_is_missing(const Model *model, const Onnx__NodeProto *node) {
    return !onnx_op_find(node->domain, node->op_type) && !model_function(model, node);
}

static Error *list_if_missing(void *message, void *context) {
    const Onnx__NodeProto *node = message;
    Survey *survey = context;
    if (!coverage_is_missing(survey->model, node)) return NULL;
    Arena *arena = &survey->model->file->arena;
    const char *name = operator_name(arena, node);
    if (!table_get(&survey->listed, name)) LIST_PUSH(arena, survey->model->missing, (MissingOperator){name, node});
    table_put(arena, &survey->listed, name, survey);
    return NULL;
}

static Error *note_if_blocked(void *message, void *context) {
    const Onnx__NodeProto *node = message;
    Survey *survey = context;
    const Onnx__FunctionProto *function = model_function(survey->model, node);
    survey->is_blocked |= coverage_is_missing(survey->model, node);
    survey->is_blocked |= table_get_bytes(&survey->blocked_functions, &function, sizeof function) != NULL;
    for (size_t i = 0; i < node->n_input; i++)
        survey->is_blocked |= table_get(&survey->model->blocked, node->input[i]) != NULL;
    return NULL;
}

// Whether any node within a node or a function, those of subgraphs included, needs a missing operator.
static bool is_blocked(Survey *survey, ProtobufCMessage *message) {
    survey->is_blocked = false;
    message_visit(message, &onnx__node_proto__descriptor, note_if_blocked, survey);
    return survey->is_blocked;
}

// A function may call one that is listed after it, so this goes round until nothing changes.
static void find_blocked_functions(Survey *survey) {
    OnnxFile *file = survey->model->file;
    size_t before;
    do {
        before = survey->blocked_functions.count;
        for (size_t i = 0; i < file->model->n_functions; i++) {
            Onnx__FunctionProto **function = &file->model->functions[i];
            if (is_blocked(survey, &(*function)->base))
                table_put_bytes(&file->arena, &survey->blocked_functions, function, sizeof *function, survey);
        }
    } while (survey->blocked_functions.count > before);
}

void coverage_survey(Model *model) {
    Survey survey = {.model = model};
    Onnx__ModelProto *proto = model->file->model;
    message_visit(&proto->base, &onnx__node_proto__descriptor, list_if_missing, &survey);
    if (!model->missing.count) return;
    find_blocked_functions(&survey);
    for (size_t i = 0; i < proto->graph->n_node; i++) {
        Onnx__NodeProto *node = proto->graph->node[i];
        if (!is_blocked(&survey, &node->base)) continue;
        for (size_t j = 0; j < node->n_output; j++)
            if (node->output[j][0]) table_put(&model->file->arena, &model->blocked, node->output[j], node);
    }
}

// ONNX Runtime fuses nodes into operators of its own, and leaves a few of those in ONNX's domain.
static bool comes_from_onnx_runtime(const Onnx__NodeProto *node) {
    return NAME_IS(node->domain, "com.microsoft*", "com.ms.internal*") ||
           NAME_IS(node->op_type, "SimplifiedLayerNormalization", "MemcpyToHost", "MemcpyFromHost");
}

Error *coverage_refusal(const Model *model, const Onnx__NodeProto *node) {
    Arena *arena = &model->file->arena;
    const char *own = operator_name(arena, node);
    Text others = {0};
    for (int i = 0; i < model->missing.count; i++) {
        const MissingOperator *other = &model->missing.items[i];
        if (strcmp(other->name, own) != 0)
            text_add(&others, ", nor %s (node \"%s\")", other->name, node_label(other->first));
    }
    const char *advice = "docs/operators.md lists those it has";
    if (comes_from_onnx_runtime(node))
        advice = "the file was optimised by ONNX Runtime, which puts in operators of its own; use the model as it was "
                 "exported, before ONNX Runtime, Olive or Optimum's --optimize changed it";
    Error *error = error_input("tutti does not have the operator %s%s; %s", own, text_chars(&others), advice);
    text_free(&others);
    return error;
}

bool coverage_blocks_every_output(const Model *model) {
    for (int i = 0; i < model->outputs.count; i++)
        if (!table_get(&model->blocked, model->outputs.items[i])) return false;
    return true;
}

const char *coverage_opset_warning(const Model *model) {
    const Onnx__ModelProto *proto = model->file->model;
    int64_t opset = default_opset(proto->opset_import, proto->n_opset_import, 1);
    if (opset <= NEWEST_OPSET) return NULL;
    return arena_format(&model->file->arena,
                        "the model has opset %" PRId64 ", and tutti knows the operators as of opset %d, so one whose "
                        "meaning has changed since would be computed the old way; export with opset %d or older",
                        opset, NEWEST_OPSET, NEWEST_OPSET);
}

void coverage_warn_of_opset(const Model *model, Warnings *warnings) {
    const char *message = coverage_opset_warning(model);
    if (message) warnings_add(warnings, WARNING_NEWER_OPSET, "%s: %s", model->file->path, message);
}
