// Sequences of tensors. They are lists that exist only while importing, so positions must be known by then.
#include <inttypes.h>

#include "compiler/ops/emit.h"
#include "compiler/ops/families.h"

enum { LONGEST_SEQUENCE = 1 << 16 };

static Tensors input_sequence(Builder *b, const OnnxNode *node) {
    const Tensor *sequence = onnx_input_or_sequence(node, 0);
    REQUIRE(b, sequence->is_sequence, "its input 0 is not a sequence");
    return sequence->elements;
}

static void give_sequence(Builder *b, OnnxNode *node, Tensors elements, DType dtype) {
    node->outputs[0] = graph_add_tensor(b->graph, TENSOR_CONSTANT, dtype, (Shape){0});
    node->outputs[0]->is_sequence = true;
    node->outputs[0]->elements = elements;
}

static void append(Builder *b, Tensors *elements, Tensor *x) {
    REQUIRE(b, elements->count < LONGEST_SEQUENCE, "a sequence would have more than %d tensors", LONGEST_SEQUENCE);
    REQUIRE(b, !elements->count || elements->items[0]->dtype == x->dtype, "a sequence cannot hold both %s and %s",
            dtype_name(elements->items[0]->declared), dtype_name(x->declared));
    LIST_PUSH(b->graph->arena, *elements, x);
}

// The position counted from the front, where it may be up to `last`. That is also the default.
static int read_position(Builder *b, Tensor *tensor, int count, int last) {
    double position = tensor ? builder_number(b, tensor, "the position") : last;
    REQUIRE(b, position >= -count && position <= last, "position %g is outside a sequence of %d", position, count);
    return (int)position + (position < 0 ? count : 0);
}

static void import_empty(Builder *b, OnnxNode *node) {
    DType declared = onnx_type_attribute(node, "dtype", DTYPE_F32);
    give_sequence(b, node, (Tensors){0}, dtype_computed(declared));
    onnx_declare(node, 0, declared);
}

static void import_construct(Builder *b, OnnxNode *node) {
    Tensors elements = {0};
    for (int i = 0; i < node->input_count; i++) append(b, &elements, onnx_input(node, i));
    give_sequence(b, node, elements, onnx_input(node, 0)->dtype);
}

static void import_insert(Builder *b, OnnxNode *node) {
    Tensors old = input_sequence(b, node), elements = {0};
    Tensor *x = onnx_input(node, 1);
    int position = read_position(b, onnx_optional(node, 2), old.count, old.count);
    for (int i = 0; i <= old.count; i++) append(b, &elements, i == position ? x : old.items[i - (i > position)]);
    give_sequence(b, node, elements, x->dtype);
}

static void import_erase(Builder *b, OnnxNode *node) {
    Tensors old = input_sequence(b, node), elements = {0};
    int position = read_position(b, onnx_optional(node, 1), old.count, old.count - 1);
    for (int i = 0; i < old.count; i++)
        if (i != position) append(b, &elements, old.items[i]);
    give_sequence(b, node, elements, node->inputs[0]->dtype);
}

static void import_at(Builder *b, OnnxNode *node) {
    Tensors elements = input_sequence(b, node);
    node->outputs[0] = elements.items[read_position(b, onnx_input(node, 1), elements.count, elements.count - 1)];
}

static void import_length(Builder *b, OnnxNode *node) {
    node->outputs[0] = emit_integer(b, input_sequence(b, node).count);
    onnx_declare(node, 0, DTYPE_I64);
}

static Tensors split_evenly(Builder *b, Tensor *x, int64_t axis, int64_t part, bool keeps_axis) {
    REQUIRE(b, part > 0, "split is %" PRId64 "; it must be above 0", part);
    Tensors parts = {0};
    for (int64_t start = 0, size = tensor_dim(x, axis); start < size; start += min64(part, size))
        append(b, &parts,
               keeps_axis ? emit_slice(b, x, axis, start, min64(part, size - start), 1) : emit_pick(b, x, axis, start));
    return parts;
}

static Tensors split_by_sizes(Builder *b, Tensor *x, int64_t axis, Integers sizes) {
    Tensors parts = {0};
    int64_t start = 0, size = tensor_dim(x, axis);
    for (int i = 0; i < sizes.count; start += sizes.items[i++]) {
        REQUIRE(b, sizes.items[i] >= 0 && sizes.items[i] <= size - start,
                "a part of %" PRId64 " does not fit the %" PRId64 " entries left", sizes.items[i], size - start);
        append(b, &parts, emit_slice(b, x, axis, start, sizes.items[i], 1));
    }
    REQUIRE(b, start == size, "the parts add up to %" PRId64 ", and the axis has %" PRId64, start, size);
    return parts;
}

static void import_split(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0), *split = onnx_optional(node, 1);
    int64_t axis = onnx_axis(node, onnx_int(node, "axis", 0), x->shape.rank);
    bool keeps_axis = onnx_int(node, "keepdims", 1); // counts only where there is no `split`
    Tensors parts;
    if (!split)
        parts = split_evenly(b, x, axis, 1, keeps_axis);
    else if (!split->shape.rank)
        parts = split_evenly(b, x, axis, builder_integers(b, split, "split").items[0], true);
    else
        parts = split_by_sizes(b, x, axis, builder_integers(b, split, "split"));
    give_sequence(b, node, parts, x->dtype);
}

static void import_concat(Builder *b, OnnxNode *node) {
    Tensors elements = input_sequence(b, node);
    REQUIRE(b, elements.count, "the sequence is empty");
    Shape first = elements.items[0]->shape;
    for (int i = 1; i < elements.count; i++)
        REQUIRE(b, elements.items[i]->shape.rank == first.rank, "cannot join %s and %s", shape_text(first).chars,
                shape_text(elements.items[i]->shape).chars);
    bool stacks = onnx_int(node, "new_axis", 0);
    int64_t axis = onnx_axis(node, onnx_required_int(node, "axis"), first.rank + stacks);
    node->outputs[0] = (stacks ? emit_stack : emit_concat)(b, elements.items, elements.count, axis);
}

const OnnxOp sequence_operators[] = {
    {"ConcatFromSequence", import_concat}, {"SequenceAt", import_at},         {"SequenceConstruct", import_construct},
    {"SequenceEmpty", import_empty},       {"SequenceErase", import_erase},   {"SequenceInsert", import_insert},
    {"SequenceLength", import_length},     {"SplitToSequence", import_split}, {0},
};
