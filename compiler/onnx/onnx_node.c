#include "compiler/onnx/onnx_node.h"

#include <inttypes.h>

#include "compiler/onnx/import.h"
#include "compiler/ops/emit.h"

Tensor *onnx_input_or_sequence(const OnnxNode *node, int index) {
    REQUIRE(node->builder, index < node->input_count && node->inputs[index], "its input %d is missing", index);
    return node->inputs[index];
}

Tensor *onnx_input(const OnnxNode *node, int index) {
    Tensor *input = onnx_input_or_sequence(node, index);
    REQUIRE(node->builder, !input->is_sequence, "its input %d is a sequence, where a tensor is needed", index);
    return input;
}

Tensor *onnx_optional(const OnnxNode *node, int index) {
    return index < node->input_count && node->inputs[index] ? onnx_input(node, index) : NULL;
}

bool onnx_wants(const OnnxNode *node, int output) {
    return output < node->output_count && node->proto->output[output][0];
}

const Onnx__AttributeProto *onnx_attribute(const OnnxNode *node, const char *name) {
    const Onnx__AttributeProto *attribute = ATTRIBUTE(node->proto, name);
    if (!attribute || !attribute->ref_attr_name[0]) return attribute;
    const Scope *scope = node->scope;
    REQUIRE(node->builder, scope->site, "its attribute \"%s\" refers to a function's, outside any function", name);
    const Onnx__AttributeProto *given = onnx_attribute(scope->site, attribute->ref_attr_name);
    if (given) return given;
    return attribute_find(scope->function->attribute_proto, scope->function->n_attribute_proto,
                          attribute->ref_attr_name);
}

static const char *kind_name(int kind) {
    static const char *const names[] = {
        [ONNX_ATTRIBUTE_FLOAT] = "a float",           [ONNX_ATTRIBUTE_INT] = "an integer",
        [ONNX_ATTRIBUTE_STRING] = "a string",         [ONNX_ATTRIBUTE_TENSOR] = "a tensor",
        [ONNX_ATTRIBUTE_GRAPH] = "a graph",           [ONNX_ATTRIBUTE_FLOATS] = "a list of floats",
        [ONNX_ATTRIBUTE_INTS] = "a list of integers", [ONNX_ATTRIBUTE_STRINGS] = "a list of strings",
    };
    return kind > 0 && kind < COUNT_OF(names) ? names[kind] : "of another kind";
}

// Each kind has a field of its own, so reading the wrong one would quietly give 0 or nothing. Old files state no kind.
const Onnx__AttributeProto *onnx_attribute_of(const OnnxNode *node, const char *name, AttributeKind kind) {
    const Onnx__AttributeProto *attribute = onnx_attribute(node, name);
    REQUIRE(node->builder, !attribute || !attribute->type || attribute->type == (int)kind,
            "its attribute \"%s\" is %s, where %s is needed", name, kind_name(attribute->type), kind_name(kind));
    return attribute;
}

int64_t onnx_int(const OnnxNode *node, const char *name, int64_t fallback) {
    const Onnx__AttributeProto *attribute = onnx_attribute_of(node, name, ONNX_ATTRIBUTE_INT);
    return attribute ? attribute->i : fallback;
}

int64_t onnx_required_int(const OnnxNode *node, const char *name) {
    REQUIRE(node->builder, onnx_attribute(node, name), "its attribute \"%s\" is missing", name);
    return onnx_int(node, name, 0);
}

float onnx_float(const OnnxNode *node, const char *name, float fallback) {
    const Onnx__AttributeProto *attribute = onnx_attribute(node, name);
    if (!attribute) return fallback;
    if (attribute->type == ONNX_ATTRIBUTE_INT) return (float)attribute->i;
    return onnx_attribute_of(node, name, ONNX_ATTRIBUTE_FLOAT)->f;
}

const char *onnx_string(const OnnxNode *node, const char *name, const char *fallback) {
    const Onnx__AttributeProto *attribute = onnx_attribute_of(node, name, ONNX_ATTRIBUTE_STRING);
    if (!attribute) return fallback;
    return attribute->s.len
               ? arena_format(node->builder->graph->arena, "%.*s", (int)attribute->s.len, attribute->s.data)
               : "";
}

int onnx_choice(const OnnxNode *node, const char *name, const char *const *choices) {
    const char *value = onnx_string(node, name, choices[0]);
    for (int i = 0; choices[i]; i++)
        if (!strcmp(value, choices[i])) return i;
    const char *known = "";
    for (int i = 0; choices[i]; i++)
        known = arena_format(node->builder->graph->arena, "%s%s\"%s\"", known, i ? ", " : "", choices[i]);
    FAIL(node->builder, "tutti does not have %s \"%s\"; it has %s", name, value, known);
}

Integers onnx_ints(const OnnxNode *node, const char *name) {
    const Onnx__AttributeProto *attribute = onnx_attribute_of(node, name, ONNX_ATTRIBUTE_INTS);
    if (!attribute) return (Integers){0};
    return (Integers){arena_copy(node->builder->graph->arena, attribute->ints, attribute->n_ints * sizeof(int64_t)),
                      (int)attribute->n_ints};
}

Integers onnx_ints_or_input(const OnnxNode *node, const char *name, int index) {
    Tensor *input = onnx_optional(node, index);
    return input ? builder_integers(node->builder, input, name) : onnx_ints(node, name);
}

DType onnx_type(const OnnxNode *node, int64_t element_type) {
    DType dtype = DTYPE_F32;
    builder_check(node->builder, onnx_dtype(element_type, &dtype));
    return dtype;
}

Tensor *constant_from_file(Builder *b, const TensorRef *value) {
    Tensor *constant = graph_add_tensor(b->graph, TENSOR_CONSTANT, dtype_computed(value->dtype), value->shape);
    void *data = arena_allocate(b->graph->arena, (size_t)view_bytes(&constant->view));
    builder_check(b, tensor_ref_read(value, 0, tensor_count(constant), constant->dtype, data));
    constant->declared = value->dtype;
    constant->known = true;
    constant->data = data;
    return constant;
}

Tensor *onnx_constant(Builder *b, OnnxFile *file, const Onnx__TensorProto *proto) {
    TensorRef value;
    builder_check(b, onnx_file_tensor(file, proto, &value));
    return constant_from_file(b, &value);
}

int64_t onnx_axis(const OnnxNode *node, int64_t axis, int64_t rank) {
    REQUIRE(node->builder, axis >= -rank && axis < rank, "axis %" PRId64 " is not one of %" PRId64 " dimensions", axis,
            rank);
    return axis < 0 ? axis + rank : axis;
}

uint32_t onnx_axes(const OnnxNode *node, Integers axes, int64_t rank) {
    uint32_t bits = 0;
    for (int i = 0; i < axes.count; i++) {
        uint32_t bit = 1U << onnx_axis(node, axes.items[i], rank);
        REQUIRE(node->builder, !(bits & bit), "axis %" PRId64 " is given twice", axes.items[i]);
        bits |= bit;
    }
    return bits;
}

uint32_t onnx_reduced_axes(const OnnxNode *node, int64_t rank) {
    uint32_t axes = onnx_axes(node, onnx_ints_or_input(node, "axes", 1), rank);
    return axes || onnx_int(node, "noop_with_empty_axes", 0) ? axes : axes_from(0, rank);
}
