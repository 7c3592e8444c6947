#include "compiler/onnx/wiring.h"

#include "compiler/onnx/message.h"

// No exporter rearranges a tensor more often than this in a row. The limit also ends the circles of a damaged file.
enum { LONGEST_CHAIN = 8 };

static bool reads_values(const Onnx__NodeProto *node, size_t input) {
    if (node_is(node, "Shape") || node_is(node, "Size")) return false;
    return node->input[input][0] && !(node_is(node, "CastLike") && input == 1);
}

static Error *connect_node(void *message, void *context) {
    Onnx__NodeProto *node = message;
    Wiring *wiring = context;
    if (!node->n_output) return NULL;
    for (size_t i = 0; i < node->n_output; i++)
        if (node->output[i][0]) table_put(wiring->arena, &wiring->producers, node->output[i], node);
    for (size_t i = 0; i < node->n_input; i++) {
        if (!reads_values(node, i)) continue;
        NodeInputs *readers = table_get(&wiring->readers, node->input[i]);
        if (!readers) {
            readers = ARENA_NEW(wiring->arena, NodeInputs, 1);
            table_put(wiring->arena, &wiring->readers, node->input[i], readers);
        }
        LIST_PUSH(wiring->arena, *readers, (NodeInput){.node = node, .input = i});
    }
    return NULL;
}

Wiring wiring_trace(Arena *arena, Onnx__GraphProto *graph) {
    Wiring wiring = {.arena = arena};
    message_visit(&graph->base, &onnx__node_proto__descriptor, connect_node, &wiring);
    return wiring;
}

const Onnx__NodeProto *wiring_producer(const Wiring *wiring, const char *tensor) {
    return table_get(&wiring->producers, tensor);
}

NodeInputs wiring_readers(const Wiring *wiring, const char *tensor) {
    const NodeInputs *readers = table_get(&wiring->readers, tensor);
    return readers ? *readers : (NodeInputs){0};
}

bool node_rearranges(const Onnx__NodeProto *node) {
    return node->n_input && NAME_IS(node->op_type, "Identity", "Cast", "CastLike", "Reshape", "Flatten", "Squeeze",
                                    "Unsqueeze", "Transpose", "Expand");
}

const char *wiring_source(const Wiring *wiring, const char *tensor) {
    for (int i = 0; i < LONGEST_CHAIN; i++) {
        const Onnx__NodeProto *producer = wiring_producer(wiring, tensor);
        if (!producer || !node_rearranges(producer)) break;
        tensor = producer->input[0];
    }
    return tensor;
}

static void collect_uses(const Wiring *wiring, const char *tensor, int depth, NodeInputs *uses) {
    NodeInputs readers = wiring_readers(wiring, tensor);
    for (int i = 0; i < readers.count; i++) {
        NodeInput use = readers.items[i];
        bool passes_on = use.input == 0 && node_rearranges(use.node) && depth < LONGEST_CHAIN;
        if (passes_on && wiring_producer(wiring, use.node->output[0]) == use.node)
            collect_uses(wiring, use.node->output[0], depth + 1, uses);
        else
            LIST_PUSH(wiring->arena, *uses, use);
    }
}

NodeInputs wiring_uses(const Wiring *wiring, const char *tensor) {
    NodeInputs uses = {0};
    collect_uses(wiring, tensor, 0, &uses);
    return uses;
}
