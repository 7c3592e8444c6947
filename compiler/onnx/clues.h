// compiler/onnx/clues.h: what a file shows of the module that it was exported from, and of the exporter's work on it.
#pragma once

#include "base/table.h"
#include "compiler/onnx/onnx_file.h"
#include "compiler/onnx/proto.h"
#include "compiler/onnx/reading.h"

// PyTorch's two are dynamo=False and dynamo=True.
typedef enum Exporter { EXPORTER_OTHER, EXPORTER_TORCHSCRIPT, EXPORTER_DYNAMO } Exporter;

typedef struct Initializer {
    Onnx__TensorProto *proto;
    TensorRef value;
    bool is_read;
    unsigned readings;           // how nodes read it, directly or through Identity and Cast
    bool is_folded;              // dynamo says what it computed this from ...
    const struct Member *origin; // ... and this parameter is among that
} Initializer;

// A parameter or buffer of the module. Dynamo lists them all, even those that it then removes.
typedef struct Member {
    const char *name, *placeholder;
    bool is_parameter, is_folded;
} Member;

typedef struct Clues {
    OnnxFile *file; // its arena holds all of this
    Exporter exporter;
    Table initializers; // of the main graph
    LIST(Member) members;
    Table members_by_name;
} Clues;

// Checks each initializer of the main graph. Gather the clues again after changing the graph.
Error *clues_gather(OnnxFile *file, Clues *clues);

// Whether the exporter made the name up.
bool clues_is_anonymous(const Clues *clues, const char *name);
// The module that dynamo says the node is from, such as "blocks.0.norm"; NULL where it does not say.
const char *node_dynamo_module(Arena *arena, const Onnx__NodeProto *node);
// Whether its first thousands of values are all equal.
Error *initializer_is_uniform(const Initializer *initializer, bool *uniform);
