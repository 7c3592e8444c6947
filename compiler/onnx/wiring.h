// compiler/onnx/wiring.h: which node of an ONNX graph makes each tensor, and which nodes read it.
#pragma once

#include "base/table.h"
#include "compiler/onnx/proto.h"

// One input of one node.
typedef struct NodeInput {
    const Onnx__NodeProto *node;
    size_t input;
} NodeInput;

typedef LIST(NodeInput) NodeInputs;

// Covers the subgraphs too. Nodes without outputs are left out, so every node here has an output[0].
typedef struct Wiring {
    Arena *arena;
    Table producers, readers;
} Wiring;

Wiring wiring_trace(Arena *arena, Onnx__GraphProto *graph);
// NULL for an input or an initializer.
const Onnx__NodeProto *wiring_producer(const Wiring *wiring, const char *tensor);
// Those that read its values, and not just its shape or its type.
NodeInputs wiring_readers(const Wiring *wiring, const char *tensor);

// Whether the node passes on the values of its first input, at most in another shape, order or type.
bool node_rearranges(const Onnx__NodeProto *node);
// These two look through such nodes: for the tensor that the values came from, and for the nodes that compute with
// them.
const char *wiring_source(const Wiring *wiring, const char *tensor);
NodeInputs wiring_uses(const Wiring *wiring, const char *tensor);

// What the node's other input is, where it has two; or "".
static inline const char *use_partner(NodeInput use) {
    return use.node->n_input == 2 ? use.node->input[1 - use.input] : "";
}
