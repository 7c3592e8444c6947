#include "compiler/onnx/first_rules.h"

#include "compiler/onnx/training_marks.h"

static const char *describe_ignored_mark(const Model *model) {
    Arena *arena = &model->file->arena;
    const Onnx__GraphProto *graph = model->file->model->graph;
    for (size_t i = 0; i < graph->n_node; i++) {
        const Onnx__NodeProto *node = graph->node[i];
        if (node_stops_gradient(&model->clues, node))
            return arena_format(arena, "gradients pass the detach \"%s\"", node_label(node));
        if (node_padding_row(node) >= 0)
            return arena_format(arena, "the padding row of \"%s\" is trained", node_label(node));
        if (node_is_attention_dropout(node))
            return arena_format(arena, "the Dropout \"%s\" of attention is off", node_label(node));
    }
    return NULL;
}

const char *model_follow_first_rules(Model *model) {
    model->ignores_detach = true;
    model->ignores_attention_dropout = true;
    const char *change = describe_ignored_mark(model);
    for (int i = 0; i < model->parameters.count; i++) {
        Parameter *parameter = &model->parameters.items[i];
        if (!role_is_fixed(parameter->role)) continue;
        parameter->role = ROLE_WEIGHT;
        if (!change) change = arena_format(&model->file->arena, "the fixed tensor \"%s\" is a weight", parameter->name);
    }
    return change;
}
