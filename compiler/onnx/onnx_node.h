// compiler/onnx/onnx_node.h: an ONNX operator, and its view of the node that it is turning into primitives.
#pragma once

#include <string.h>

#include "compiler/graph/builder.h"
#include "compiler/onnx/onnx_enums.h"
#include "compiler/onnx/onnx_file.h"
#include "compiler/onnx/proto.h"
#include "compiler/onnx/reading.h"
#include "compiler/request.h"

typedef struct OnnxNode OnnxNode;

typedef struct OnnxOp {
    const char *name;
    // Sets node->outputs[i] for each output that the model asks for. An output may be an input, or any other tensor.
    // Its declared type is taken from the first input that is computed in the same type, unless onnx_declare set it.
    void (*import)(Builder *b, OnnxNode *node);
    int variant;         // tells apart operators that share a function
    int since;           // the oldest opset whose meaning it implements, where an older one had another
    bool keeps_types;    // its outputs' declared types are right as they are
    bool stays_in_range; // its integers always fit their declared type, so they need not wrap around
    Reading reads[5];    // by input, for the floats among them that are not plain operands
} OnnxOp;

struct OnnxNode {
    const OnnxOp *op;
    Builder *builder;
    struct Scope *scope;
    OnnxFile *file;
    const Onnx__NodeProto *proto;
    int64_t opset;
    Mode mode;
    int64_t samples;  // in a micro-batch
    Tensor **inputs;  // NULL where omitted
    Tensor **outputs; // has room for all that the operator defines, up to 8, whatever the model asks for
    int input_count, output_count;
    DType declared[8];                       // DTYPE_COUNT where not set
    bool *input_is_read, *attribute_is_read; // set by the functions below
    const char *suspicion; // why this node, or one before it, may be to blame for shapes that do not fit; or NULL
};

// These fail where the input is missing.
Tensor *onnx_input(const OnnxNode *node, int index);
Tensor *onnx_input_or_sequence(const OnnxNode *node, int index);
// NULL where it is missing.
Tensor *onnx_optional(const OnnxNode *node, int index);
// Whether the model names that output.
bool onnx_wants(const OnnxNode *node, int output);
// Gives an output its type in the model, such as int32, where its inputs do not tell.
static inline void onnx_declare(OnnxNode *node, int output, DType dtype) { node->declared[output] = dtype; }
// Whether a node's own training_mode counts. It does not in evaluation and prediction.
static inline bool onnx_may_train(const OnnxNode *node) { return node->mode == MODE_TRAIN || node->mode == MODE_RUN; }

// Attributes, with references to a function's attributes followed. NULL, or the fallback, where absent. One of another
// kind than is asked for fails, except that an integer serves as a float.
const Onnx__AttributeProto *onnx_attribute(const OnnxNode *node, const char *name); // of any kind
const Onnx__AttributeProto *onnx_attribute_of(const OnnxNode *node, const char *name, AttributeKind kind);
int64_t onnx_int(const OnnxNode *node, const char *name, int64_t fallback);
int64_t onnx_required_int(const OnnxNode *node, const char *name);
float onnx_float(const OnnxNode *node, const char *name, float fallback);
const char *onnx_string(const OnnxNode *node, const char *name, const char *fallback);
// The place of a string attribute among `choices`, which end with NULL. The first is the default.
int onnx_choice(const OnnxNode *node, const char *name, const char *const *choices);
Integers onnx_ints(const OnnxNode *node, const char *name); // empty where absent
// For what was an attribute in older opsets and is a constant input in newer ones. Empty where it is neither.
Integers onnx_ints_or_input(const OnnxNode *node, const char *name, int index);
// A node is refused for any attribute or input that its operator did not ask for, since it might change the result.
// This accepts an attribute that has no effect here.
static inline void onnx_ignore(const OnnxNode *node, const char *name) { onnx_attribute(node, name); }
// The first attribute that nothing has read yet, or NULL.
const char *onnx_unread_attribute(const OnnxNode *node);
void onnx_check_all_read(const OnnxNode *node);

// From an ONNX element type.
DType onnx_type(const OnnxNode *node, int64_t element_type);
// The same from an attribute, which gives the fallback where it is absent or 0.
DType onnx_type_attribute(const OnnxNode *node, const char *name, DType fallback);
// A tensor in a file as a constant, from where its values lie or from its message.
Tensor *constant_from_file(Builder *b, const TensorRef *value);
Tensor *onnx_constant(Builder *b, OnnxFile *file, const Onnx__TensorProto *proto);

// Checks an axis against [-rank, rank) and counts it from the front.
int64_t onnx_axis(const OnnxNode *node, int64_t axis, int64_t rank);
// The same for a list, as a bit for each axis. A repeated axis fails.
uint32_t onnx_axes(const OnnxNode *node, Integers axes, int64_t rank);
// The axes of a Reduce operator: those that it lists, or else all.
uint32_t onnx_reduced_axes(const OnnxNode *node, int64_t rank);
