// compiler/onnx/model.h: what an ONNX file offers, before any shape is known.
#pragma once

#include "base/table.h"
#include "compiler/onnx/onnx_file.h"

// A float initializer that may be trained, and is saved with the weights.
typedef struct Parameter {
    const char *name;
    TensorRef value;
} Parameter;

typedef struct ModelInput {
    const char *name;
    DType dtype;
    bool has_shape;
    Shape shape; // -1 for a dimension that the file leaves open
} ModelInput;

typedef struct Model {
    OnnxFile *file;             // its arena holds all of this
    LIST(Parameter) parameters; // by name
    LIST(ModelInput) inputs;    // those that no initializer fills
    LIST(const char *) outputs;
    LIST(const char *) unsupported; // operators, each once
    int64_t fixed_batch;            // the first dimension of the inputs, or 0 where it is open
    Table functions;
} Model;

// Close the model even after an error.
Error *model_open(const char *path, Model *model);
void model_close(Model *model);

// The index of that name, or -1.
int model_parameter(const Model *model, const char *name);
int model_input(const Model *model, const char *name);
// The local function that the node calls, or NULL.
const Onnx__FunctionProto *model_function(const Model *model, const Onnx__NodeProto *node);
// An error that names every unsupported operator, if there is one.
Error *model_check_operators(const Model *model);
