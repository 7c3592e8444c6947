// compiler/onnx/import.h: turns ONNX nodes into primitives.
#pragma once

#include "compiler/compiler.h"
#include "compiler/onnx/onnx_node.h"

enum { DEEPEST_CALL = 64 };

// A body of nodes being imported: the model's graph, a subgraph, or a function for one set of arguments.
typedef struct Scope {
    const Compiled *compiled;
    Table *callees; // functions already imported, by all that they depend on
    int64_t opset;
    const OnnxNode *site; // the call whose attributes a function's nodes refer to
    const Onnx__FunctionProto *function;
    int depth;
    Table node_names;
    Table suspicions; // by a tensor's name: the OnnxNode.suspicion of the node that made it
    Table omitted;    // the function's inputs that the site left out
} Scope;

// The first pass. Its context is a ModelWork.
void import_model(Builder *b, void *model_work);
// Appends the nodes' primitives, and names their outputs. An error names its node. Where it can, it waits until the
// node's result is looked up, so that a node that the work does not need blocks nothing.
void import_nodes(Builder *b, Scope *scope, Onnx__NodeProto *const *nodes, size_t count);
// A name that an earlier node, or an enclosing graph, has defined. Fails where its node could not be imported.
Tensor *import_lookup(Builder *b, const char *name);

// Gives the name to a tensor that fails with `reason` when it is needed. If the name is taken, that happens at once.
void import_refuse_later(Builder *b, const char *name, const char *reason);
// That reason, or NULL for any other name.
const char *import_refusal(const Graph *graph, const char *name);
// Turns a mistake in the model into such a reason. Any other error cannot wait, and is raised.
const char *import_reason_of(Builder *b, Error *error);
// import_lookup for the tensor that a loss scores. A refusal offers an output that could be scored instead.
Tensor *import_scored(Builder *b, const Model *model, const char *name);

// An argument of a callee. A known one that is `bound` becomes a constant of the body, and is not passed.
typedef struct Argument {
    Tensor *tensor; // NULL where omitted
    bool bound;
} Argument;

// Imports the node's graph attribute as a callee for these arguments.
Error *import_subgraph(const OnnxNode *node, const char *attribute, const Argument *arguments, int count,
                       Graph **callee);
// Calls a callee that was imported for such arguments, and returns its outputs. Known outputs come back as constants.
Tensor **import_call(Builder *b, Graph *callee, const Argument *arguments, int count, Tensor *guard);
// Imports the function unless that was done for such arguments, calls it, and sets the node's outputs.
void import_function_call(Builder *b, OnnxNode *node, const Onnx__FunctionProto *function);
