#include "compiler/onnx/passed_statistics.h"

#include "compiler/onnx/import.h"
#include "compiler/onnx/message.h"

// The model's graph, or a function.
typedef struct Body {
    const Model *model;
    Arena *arena;
    Table *bodies; // of the functions that have been met, by address
    int depth;
    Table statistics; // the names that it reads as such
} Body;

static Error *note_statistics(void *message, void *context);

// A function that calls itself finds its own body unfinished, and stops there.
static const Body *body_of(const Body *caller, const Onnx__FunctionProto *function) {
    uintptr_t address = (uintptr_t)function;
    Body *body = table_get_bytes(caller->bodies, &address, sizeof address);
    if (body) return body;
    body = ARENA_NEW(caller->arena, Body, 1);
    *body = (Body){caller->model, caller->arena, caller->bodies, caller->depth + 1};
    table_put_bytes(body->arena, body->bodies, arena_copy(body->arena, &address, sizeof address), sizeof address, body);
    for (size_t i = 0; i < function->n_node && body->depth < DEEPEST_CALL; i++)
        message_visit(&function->node[i]->base, &onnx__node_proto__descriptor, note_statistics, body);
    return body;
}

static Error *note_statistics(void *message, void *context) {
    const Onnx__NodeProto *node = message;
    Body *body = context;
    const Onnx__FunctionProto *function = model_function(body->model, node);
    const Body *callee = function ? body_of(body, function) : NULL;
    for (size_t i = 0; i < node->n_input; i++) {
        bool is_statistic = callee ? i < function->n_input && table_get(&callee->statistics, function->input[i])
                                   : use_reading((NodeInput){.node = node, .input = i}) & READ_AS_STATISTIC;
        if (is_statistic) table_put(body->arena, &body->statistics, node->input[i], body);
    }
    return NULL;
}

void mark_passed_statistics(Model *model) {
    if (!model->functions.count) return;
    Arena arena = {0};
    Body graph = {.model = model, .arena = &arena, .bodies = &(Table){0}};
    message_visit(&model->file->model->graph->base, &onnx__node_proto__descriptor, note_statistics, &graph);
    for (int i = 0; i < model->parameters.count; i++) {
        Parameter *parameter = &model->parameters.items[i];
        if (parameter->role == ROLE_WEIGHT && table_get(&graph.statistics, parameter->name))
            parameter->role = ROLE_STATISTIC;
    }
    arena_free(&arena);
}
