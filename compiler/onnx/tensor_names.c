#include "compiler/onnx/tensor_names.h"

#include "compiler/onnx/message.h"

typedef struct Listing {
    Arena *arena;
    Strings names;
} Listing;

static Error *list_outputs(void *message, void *context) {
    const Onnx__NodeProto *node = message;
    Listing *listing = context;
    for (size_t i = 0; i < node->n_output; i++)
        if (node->output[i][0]) LIST_PUSH(listing->arena, listing->names, node->output[i]);
    return NULL;
}

Strings model_tensor_names(const Model *model, Arena *arena, bool nested) {
    Onnx__ModelProto *proto = model->file->model;
    const Onnx__GraphProto *graph = proto->graph;
    Listing listing = {arena};
    for (size_t i = 0; i < graph->n_input; i++) LIST_PUSH(arena, listing.names, graph->input[i]->name);
    for (size_t i = 0; i < graph->n_initializer; i++) LIST_PUSH(arena, listing.names, graph->initializer[i]->name);
    if (nested) {
        error_free(message_visit(&proto->base, &onnx__node_proto__descriptor, list_outputs, &listing));
        return listing.names;
    }
    for (size_t i = 0; i < graph->n_node; i++) error_free(list_outputs(graph->node[i], &listing));
    return listing.names;
}
