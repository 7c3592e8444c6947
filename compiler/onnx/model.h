// compiler/onnx/model.h: what an ONNX file offers, before any shape is known.
#pragma once

#include "base/table.h"
#include "compiler/onnx/roles.h"
#include "compiler/onnx/split_weights.h"

// A float initializer.
typedef struct Parameter {
    const char *name;
    TensorRef value;
    Role role;
} Parameter;

typedef struct ModelInput {
    const char *name;
    DType dtype;
    bool has_shape;
    Shape shape; // -1 for a dimension that the file leaves open
} ModelInput;

typedef struct MissingOperator {
    const char *name;             // with its domain
    const Onnx__NodeProto *first; // of the nodes that use it
} MissingOperator;

typedef struct Model {
    OnnxFile *file;             // its arena holds all of this
    LIST(Parameter) parameters; // saved with the weights, and may be trained; by name
    LIST(Parameter) constants;  // the exporter's, which are compiled into the program
    LIST(ModelInput) inputs;    // those that must be fed
    LIST(const char *) outputs;
    LIST(MissingOperator) missing;  // from tutti
    Table blocked;                  // the names of the tensors that depend on those
    int64_t fixed_batch;            // the first dimension of the inputs, or 0 where it is open
    bool ignores_detach;            // gradients pass the nodes that the exporter marked as stopping them
    bool ignores_attention_dropout; // which then stays off, as ONNX's rules have it
    bool freezes_batchnorm;         // which then uses its running statistics in training too
    Table functions;
    Clues clues;
    WeightCopies copies; // the parameters that the exporter had merged into others
} Model;

// Repairs what it can of an exporter's damage. Close the model even after an error.
Error *model_open(const char *path, Model *model);
// The same, but its external data files need not exist. Their tensors are then marked as absent, and a constant among
// them compiles as zeros, so the caller must refuse those before it runs anything.
Error *model_open_without_data(const char *path, Model *model);
void model_close(Model *model);

// Keeps from training the tensors that only weigh this output, which is the loss. Call it before adopting constants.
void model_fix_loss_factors(Model *model, const char *output);
// Lets a job train the fixed tensors, or else the constants, or else the Constant nodes that the glob matches, unless
// it matches a weight: `blocks.*` does not mean the blocks' masks. This renumbers the parameters.
void model_adopt_constants(Model *model, const char *pattern);

// An input's default is an initializer of the same name. If the name is such an input's, this makes it one of
// model->inputs, and the initializer is no longer used. This renumbers the parameters.
Error *model_override_default(Model *model, const char *name);

// Cuts the file's graph down to these outputs. The parameters and the inputs stay listed, needed or not.
Error *model_keep_outputs(Model *model, Strings names);

// The index of that name, or -1.
int model_parameter(const Model *model, const char *name);
int model_input(const Model *model, const char *name);
// An unknown name is bad input, and the message offers the nearest.
Error *model_find_output(const Model *model, const char *name, int *index);
// The local function that the node calls, or NULL.
const Onnx__FunctionProto *model_function(const Model *model, const Onnx__NodeProto *node);
