#include "compiler/onnx/onnx_node.h"

#include <inttypes.h>

#include "compiler/onnx/import.h"
#include "compiler/ops/exact.h"

Tensor *onnx_input_or_sequence(const OnnxNode *node, int index) {
    REQUIRE(node->builder, index < node->input_count && node->inputs[index], "its input %d is missing", index);
    node->input_is_read[index] = true;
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

// The attribute itself, or the function's attribute that it refers to, which may be absent.
static const Onnx__AttributeProto *follow_reference(const OnnxNode *node, const Onnx__AttributeProto *attribute) {
    if (!attribute->ref_attr_name[0]) return attribute;
    const Scope *scope = node->scope;
    REQUIRE(node->builder, scope->site, "its attribute \"%s\" refers to a function's, outside any function",
            attribute->name);
    const Onnx__AttributeProto *given = onnx_attribute(scope->site, attribute->ref_attr_name);
    if (given) return given;
    return attribute_find(scope->function->attribute_proto, scope->function->n_attribute_proto,
                          attribute->ref_attr_name);
}

const Onnx__AttributeProto *onnx_attribute(const OnnxNode *node, const char *name) {
    for (size_t i = 0; i < node->proto->n_attribute; i++) {
        if (strcmp(node->proto->attribute[i]->name, name) != 0) continue;
        node->attribute_is_read[i] = true;
        return follow_reference(node, node->proto->attribute[i]);
    }
    return NULL;
}

// ONNX leaves names that start with two underscores to tools. consumed_inputs was a hint about memory.
static bool is_annotation(const char *name) { return NAME_IS(name, "__*", "consumed_inputs"); }

const char *onnx_unread_attribute(const OnnxNode *node) {
    for (size_t i = 0; i < node->proto->n_attribute; i++) {
        const Onnx__AttributeProto *attribute = node->proto->attribute[i];
        if (!node->attribute_is_read[i] && !is_annotation(attribute->name) && follow_reference(node, attribute))
            return attribute->name;
    }
    return NULL;
}

// Why a part of a node may be unknown to tutti.
static const char *cause_of_unread(const OnnxNode *node) {
    Arena *arena = node->builder->graph->arena;
    if (!node->op) return "the function that it calls has no such attribute";
    if (node->opset <= NEWEST_OPSET)
        return arena_format(arena, "check it against ONNX's definition for opset %" PRId64, node->opset);
    return arena_format(arena, "the model has opset %" PRId64 ", so export it with opset %d or older", node->opset,
                        NEWEST_OPSET);
}

void onnx_check_all_read(const OnnxNode *node) {
    const char *attribute = onnx_unread_attribute(node);
    REQUIRE(node->builder, !attribute, "tutti does not know what its attribute \"%s\" does here; %s", attribute,
            cause_of_unread(node));
    int taken = node->input_count;
    while (taken && !node->input_is_read[taken - 1]) taken--;
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i] || node->input_is_read[i]) continue;
        REQUIRE(node->builder, i < taken, "it has %d inputs, and takes %d; %s", node->input_count, taken,
                cause_of_unread(node));
        FAIL(node->builder, "tutti does not know what its input %d does here; %s", i, cause_of_unread(node));
    }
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

DType onnx_type_attribute(const OnnxNode *node, const char *name, DType fallback) {
    int64_t element_type = onnx_int(node, name, 0);
    return element_type ? onnx_type(node, element_type) : fallback;
}

Tensor *constant_from_file(Builder *b, const TensorRef *value) {
    Tensor *constant = graph_add_tensor(b->graph, TENSOR_CONSTANT, dtype_computed(value->dtype), value->shape);
    void *data = arena_allocate(b->graph->arena, (size_t)view_bytes(&constant->view));
    // Zeros serve a plan in place of absent values, unless those are a few integers, which may decide a shape.
    bool stays_zero =
        value->is_absent && (dtype_is_float(value->dtype) || tensor_count(constant) > SHAPE_DECIDING_ELEMENTS);
    if (!stays_zero) builder_check(b, tensor_ref_read(value, 0, tensor_count(constant), constant->dtype, data));
    constant->declared = value->dtype;
    constant->known = true;
    constant->data = data;
    if (stays_zero || value->dtype != DTYPE_F64 || tensor_count(constant) != 1) return constant;
    double exact;
    builder_check(b, tensor_ref_read(value, 0, 1, DTYPE_F64, &exact));
    return emit_with_exact_value(b, constant, exact);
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
    bool empty_means_none = onnx_int(node, "noop_with_empty_axes", 0);
    return axes || empty_means_none ? axes : axes_from(0, rank);
}
