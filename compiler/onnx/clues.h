// compiler/onnx/clues.h: what a file shows of the module that it was exported from, and of the exporter's work on it.
#pragma once

#include "base/table.h"
#include "compiler/onnx/onnx_file.h"
#include "compiler/onnx/proto.h"
#include "compiler/onnx/reading.h"
#include "compiler/onnx/wiring.h"

// Keras 3 has none of its own: it exports by tf2onnx, jax2onnx or PyTorch, as its backend is.
typedef enum Exporter {
    EXPORTER_OTHER,
    EXPORTER_TORCHSCRIPT, // torch.onnx.export(..., dynamo=False)
    EXPORTER_DYNAMO,      // torch.onnx.export(..., dynamo=True)
    EXPORTER_TF2ONNX,
    EXPORTER_JAX2ONNX,
    EXPORTER_SKL2ONNX,
    EXPORTER_PADDLE,
    EXPORTER_TUTTI, // the Python package, which marks all that is to be known, and has checked it
} Exporter;

static inline bool exporter_is_pytorch(Exporter exporter) {
    return exporter == EXPORTER_TORCHSCRIPT || exporter == EXPORTER_DYNAMO;
}

// As `tutti inspect` shows it.
const char *exporter_name(Exporter exporter);

typedef struct Initializer {
    Onnx__TensorProto *proto;
    TensorRef value;
    bool is_read;
    unsigned readings;           // how nodes read it, directly or through Identity and Cast
    NodeInputs uses;             // the nodes that compute with its values, however those were rearranged
    bool is_folded;              // dynamo says what it computed this from ...
    const struct Member *origin; // ... and this parameter is among that
    bool is_loss_factor;         // set once the loss is known; see loss_factors.h
} Initializer;

typedef LIST(Initializer *) Initializers;

// A parameter or buffer of the module. Dynamo lists them all, even those that it then removes.
typedef struct Member {
    const char *name, *placeholder;
    bool is_parameter, is_folded;
} Member;

typedef struct Clues {
    OnnxFile *file; // its arena holds all of this
    Exporter exporter;
    Table initializers;          // of the main graph
    Initializers constant_nodes; // the floats in its Constant nodes, described as if they were initializers
    Wiring wiring;
    LIST(Member) members;
    Table members_by_name;
} Clues;

// Checks each initializer of the main graph. Gather the clues again after changing the graph.
Error *clues_gather(OnnxFile *file, Clues *clues);

// What the node takes that input for.
Reading use_reading(NodeInput use);
// Whether the exporter made the name up.
bool clues_is_anonymous(const Clues *clues, const char *name);
// The module that dynamo says the node is from, such as "blocks.0.norm"; NULL where it does not say.
const char *node_dynamo_module(Arena *arena, const Onnx__NodeProto *node);
// Whether its first thousands of values are all equal.
Error *initializer_is_uniform(const Initializer *initializer, bool *uniform);
