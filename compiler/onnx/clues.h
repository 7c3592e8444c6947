// compiler/onnx/clues.h: what a file shows of the module that it was exported from, and of the exporter's work on it.
#pragma once

#include "base/table.h"
#include "compiler/onnx/onnx_file.h"

// PyTorch's two are dynamo=False and dynamo=True.
typedef enum Exporter { EXPORTER_OTHER, EXPORTER_TORCHSCRIPT, EXPORTER_DYNAMO } Exporter;

// The ways in which nodes read an initializer, directly or through Identity and Cast.
typedef enum Reading {
    READ_AS_OPERAND = 1,
    READ_AS_MATRIX = 2,    // by a product, a convolution or a recurrent layer, or as their bias
    READ_AS_TABLE = 4,     // by Gather
    READ_AS_STATISTIC = 8, // BatchNormalization's running mean or variance
    READ_AS_SETTING = 16,  // needed when compiling, as Resize's scales are
} Reading;

typedef struct Initializer {
    Onnx__TensorProto *proto;
    TensorRef value;
    unsigned readings;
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
// Whether its first thousands of values are all equal.
Error *initializer_is_uniform(const Initializer *initializer, bool *uniform);

// NULL where the key is absent.
const char *metadata_get(Onnx__StringStringEntryProto *const *entries, size_t count, const char *key);
#define METADATA(message, key) metadata_get((message)->metadata_props, (message)->n_metadata_props, key)

bool node_is(const Onnx__NodeProto *node, const char *op_type);
// `patterns` are globs, and end with NULL.
bool name_matches(const char *name, const char *const *patterns);
#define NAME_IS(name, ...) name_matches(name, (const char *const[]){__VA_ARGS__, NULL})
