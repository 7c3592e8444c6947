// Tensors that are settled when the job is compiled, and the ONNX operators that make them.
#include <inttypes.h>
#include <math.h>

#include "compiler/ops/exact.h"
#include "compiler/ops/families.h"

Tensor *emit_filled(Builder *b, DType dtype, Shape shape, double value) {
    int64_t stored, computed;
    REQUIRE(b, dtype_holds(dtype, value), "%g does not fit in %s", value, dtype_name(dtype));
    dtype_convert(&stored, dtype, &value, DTYPE_F64, 1);
    dtype_convert(&computed, dtype_computed(dtype), &stored, dtype, 1);
    Tensor *filled = emit_expand(b, emit_constant(b, dtype_computed(dtype), (Shape){0}, &computed), shape);
    filled->declared = dtype;
    return filled;
}

Tensor *emit_iota(Builder *b, int64_t count, int64_t axis, int64_t rank) {
    enum { LONGEST = 1 << 27 };
    REQUIRE(b, count <= LONGEST, "a run of %" PRId64 " indices is needed; tutti allows %d", count, LONGEST);
    Shape shape = {.rank = rank};
    for (int i = 0; i < rank; i++) shape.dims[i] = i == axis ? count : 1;
    int64_t *values = BUILDER_NEW(b, int64_t, count);
    for (int64_t i = 0; i < count; i++) values[i] = i;
    return emit_constant(b, DTYPE_I64, shape, values);
}

static void give(OnnxNode *node, Tensor *result, DType declared) {
    node->outputs[0] = result;
    onnx_declare(node, 0, declared);
}

static Tensor *tensor_attribute(Builder *b, const OnnxNode *node) {
    const Onnx__AttributeProto *value = onnx_attribute_of(node, "value", ONNX_ATTRIBUTE_TENSOR);
    return value && value->t ? onnx_constant(b, node->file, value->t) : NULL;
}

static Tensor *constant_value(Builder *b, const OnnxNode *node) {
    const Onnx__AttributeProto *floats = onnx_attribute_of(node, "value_floats", ONNX_ATTRIBUTE_FLOATS);
    if (floats) return emit_constant(b, DTYPE_F32, SHAPE((int64_t)floats->n_floats), floats->floats);
    const Onnx__AttributeProto *ints = onnx_attribute_of(node, "value_ints", ONNX_ATTRIBUTE_INTS);
    if (ints) return emit_constant(b, DTYPE_I64, SHAPE((int64_t)ints->n_ints), ints->ints);
    if (onnx_attribute(node, "value_float")) return emit_float(b, onnx_float(node, "value_float", 0));
    if (onnx_attribute(node, "value_int")) return emit_integer(b, onnx_int(node, "value_int", 0));
    return tensor_attribute(b, node);
}

static void import_constant(Builder *b, OnnxNode *node) {
    Tensor *y = constant_value(b, node);
    REQUIRE(b, y, "it holds no dense tensor of numbers");
    give(node, y, y->declared);
}

static void import_constant_of_shape(Builder *b, OnnxNode *node) {
    Tensor *value = tensor_attribute(b, node);
    if (!value) value = emit_float(b, 0);
    Shape shape = builder_shape(b, builder_integers(b, onnx_input(node, 0), "the shape"));
    give(node, emit_expand(b, emit_reshape(b, value, (Shape){0}), shape), value->declared);
}

static int64_t clamped_axis(int64_t axis, int64_t rank) { return min64(max64(axis < 0 ? axis + rank : axis, 0), rank); }

static void import_shape(Builder *b, OnnxNode *node) {
    Shape shape = onnx_input(node, 0)->shape;
    int64_t start = clamped_axis(onnx_int(node, "start", 0), shape.rank);
    int64_t end = clamped_axis(onnx_int(node, "end", shape.rank), shape.rank);
    give(node, emit_constant(b, DTYPE_I64, SHAPE(max64(end - start, 0)), shape.dims + start), DTYPE_I64);
}

static void import_size(Builder *b, OnnxNode *node) {
    give(node, emit_integer(b, tensor_count(onnx_input(node, 0))), DTYPE_I64);
}

// Integers are subtracted as they are, since a double rounds those above 2^53.
static double range_span(Builder *b, Tensor *start, Tensor *limit) {
    double span = exact_number(b, limit, "the limit") - exact_number(b, start, "the start");
    if (start->dtype != DTYPE_I64 || limit->dtype != DTYPE_I64) return span;
    int64_t exact, first = builder_integers(b, start, "the start").items[0];
    return __builtin_sub_overflow(builder_integers(b, limit, "the limit").items[0], first, &exact) ? span
                                                                                                   : (double)exact;
}

static void import_range(Builder *b, OnnxNode *node) {
    onnx_ignore(node, "stash_type"); // every float is computed as float32
    Tensor *start = onnx_input(node, 0), *delta = onnx_input(node, 2);
    double count = ceil(range_span(b, start, onnx_input(node, 1)) / exact_number(b, delta, "the step"));
    REQUIRE(b, count < (double)MAX_ELEMENTS, "the range has no end");
    Tensor *index = emit_cast(b, emit_iota(b, (int64_t)fmax(count, 0), 0, 1), start->dtype);
    node->outputs[0] =
        MAP(b, ADD, MAP(b, MUL, index, emit_reshape(b, delta, (Shape){0})), emit_reshape(b, start, (Shape){0}));
}

// The input need not be constant, but the triangle nearly always is.
static void import_trilu(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0), *k = onnx_optional(node, 1);
    REQUIRE(b, x->shape.rank >= 2, "it needs matrices, not %s", shape_text(x->shape).chars);
    Tensor *diagonal = emit_iota(b, tensor_dim(x, -2), 0, 2), *column = emit_iota(b, tensor_dim(x, -1), 1, 2);
    if (k) diagonal = MAP(b, ADD, diagonal, emit_reshape(b, k, (Shape){0}));
    Tensor *kept =
        onnx_int(node, "upper", 1) ? MAP(b, LESS_EQUAL, diagonal, column) : MAP(b, LESS_EQUAL, column, diagonal);
    node->outputs[0] = MAP(b, WHERE, kept, x, emit_like(b, x, 0));
}

const OnnxOp constant_operators[] = {
    {"Constant", import_constant},
    {"ConstantOfShape", import_constant_of_shape},
    {"Range", import_range, .reads = {READ_AS_SETTING, READ_AS_SETTING, READ_AS_SETTING}},
    {"Shape", import_shape},
    {"Size", import_size},
    {"Trilu", import_trilu},
    {0},
};
