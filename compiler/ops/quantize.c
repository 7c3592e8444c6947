// QuantizeLinear and DequantizeLinear. Together they pass the gradient straight through the rounding, except where the
// value was clamped, as PyTorch's fake quantisation does. Scales get no gradient.
#include <inttypes.h>
#include <math.h>

#include "compiler/ops/activations.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/families.h"
#include "compiler/ops/primitives.h"

enum { VALUES, SCALE, ZERO_POINT }; // the inputs of both
enum { DEEPEST_SEARCH = 12 };

// Gives its input, and marks it as the floats that QuantizeLinear's integers were made from.
static const Op op_levels = {"Levels", .infer = infer_like_input, .arrange = arrange_unchanged, .is_view = true};

// One entry for each block of `size` along the axis, repeated to fit x.
static Tensor *spread_blocks(Builder *b, Tensor *factor, const Tensor *x, int64_t axis, int64_t size) {
    Shape blocks = x->shape;
    blocks.dims[axis] = divide_up(blocks.dims[axis], min64(size, MAX_ELEMENTS));
    REQUIRE(b, shape_equal(factor->shape, blocks),
            "with blocks of %" PRId64 ", its scale and zero point must be %s, not %s", size, shape_text(blocks).chars,
            shape_text(factor->shape).chars);
    return emit_gather(b, factor, MAP(b, DIV, emit_iota(b, tensor_dim(x, axis), 0, 1), emit_integer(b, size)), axis);
}

// The scale or the zero point as floats that broadcast to the values: one for all, for each index of an axis, or for
// each block along it.
static Tensor *read_factor(Builder *b, const OnnxNode *node, Tensor *given) {
    const Tensor *x = onnx_input(node, VALUES);
    int64_t axis = onnx_int(node, "axis", 1), block_size = onnx_int(node, "block_size", 0);
    Tensor *factor = emit_stop_gradient(b, emit_cast(b, given, DTYPE_F32));
    if (tensor_count(factor) == 1) return emit_reshape(b, factor, (Shape){0});
    axis = onnx_axis(node, axis, x->shape.rank);
    if (block_size > 0) return spread_blocks(b, factor, x, axis, block_size);
    REQUIRE(b, shape_equal(factor->shape, SHAPE(tensor_dim(x, axis))),
            "its scale and zero point must have one entry, or one for each index of axis %" PRId64 " of %s, not %s",
            axis, shape_text(x->shape).chars, shape_text(factor->shape).chars);
    while (axis + factor->shape.rank < x->shape.rank) factor = emit_unsqueeze(b, factor, factor->shape.rank);
    return factor;
}

// Rounds to the nearest even integer, with slope 1. The bound keeps infinities, which would give NaN, out of the sum.
static Tensor *round_straight_through(Builder *b, Tensor *x) {
    static const double BEYOND_ANY_LEVEL = 0x1p20;
    x = emit_clamp(b, x, emit_float(b, -BEYOND_ANY_LEVEL), emit_float(b, BEYOND_ANY_LEVEL));
    Tensor *fixed = emit_stop_gradient(b, x);
    return MAP(b, ADD, MAP(b, ROUND, fixed), MAP(b, SUB, x, fixed));
}

static void import_quantize(Builder *b, OnnxNode *node) {
    onnx_ignore(node, "saturate");  // it concerns 8-bit floats
    onnx_ignore(node, "precision"); // every float is computed as float32
    Tensor *zero_point = onnx_optional(node, ZERO_POINT);
    DType dtype = onnx_type_attribute(node, "output_dtype", zero_point ? zero_point->declared : DTYPE_U8);
    REQUIRE(b, dtype_computed(dtype) == DTYPE_I64 && dtype_size(dtype) <= 2,
            "it gives integers of 8 or 16 bits, not %s", dtype_name(dtype));
    Tensor *x = emit_cast(b, onnx_input(node, VALUES), DTYPE_F32);
    Tensor *levels = round_straight_through(b, MAP(b, DIV, x, read_factor(b, node, onnx_input(node, SCALE))));
    if (zero_point) levels = MAP(b, ADD, levels, read_factor(b, node, zero_point));
    double count = ldexp(1, 8 * (int)dtype_size(dtype)), lowest = dtype_holds(dtype, -1) ? -count / 2 : 0;
    levels = emit_clamp(b, levels, emit_float(b, lowest), emit_float(b, lowest + count - 1));
    node->outputs[0] = emit_cast(b, EMIT_PLAIN(b, &op_levels, levels), DTYPE_I64);
    onnx_declare(node, 0, dtype);
}

// The integers as floats that carry a gradient, or NULL. They must come from QuantizeLinear through nothing but views,
// Gather and the selections that Clip is made of.
static Tensor *levels_behind(Builder *b, Tensor *integers, int depth) {
    const Node *node = integers->producer;
    if (!node || depth == DEEPEST_SEARCH) return NULL;
    if (map_behind(integers, MAP_COPY)) {
        const Node *marker = node->inputs[0]->producer;
        return marker && marker->op == &op_levels ? marker->inputs[0] : NULL;
    }
    if (map_behind(integers, MAP_WHERE)) {
        Tensor *unclipped = levels_behind(b, node->inputs[2], depth + 1);
        return unclipped ? MAP(b, WHERE, node->inputs[0], emit_cast(b, node->inputs[1], DTYPE_F32), unclipped) : NULL;
    }
    Tensor *whole = only_picks_entries(node) ? levels_behind(b, node->inputs[0], depth + 1) : NULL;
    return whole ? emit_same_entries(b, node, whole) : NULL;
}

static void import_dequantize(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, VALUES), *scale = onnx_input(node, SCALE),
           *zero_point = onnx_optional(node, ZERO_POINT);
    REQUIRE(b, x->dtype == DTYPE_I64, "it takes integers, not %s", dtype_name(x->declared));
    Tensor *levels = levels_behind(b, x, 0);
    if (!levels) levels = emit_cast(b, x, DTYPE_F32);
    if (zero_point) levels = MAP(b, SUB, levels, read_factor(b, node, zero_point));
    node->outputs[0] = MAP(b, MUL, levels, read_factor(b, node, scale));
    DType dtype = onnx_type_attribute(node, "output_dtype", scale->declared);
    REQUIRE(b, dtype_is_float(dtype), "it gives floats, not %s", dtype_name(dtype));
    onnx_declare(node, 0, dtype);
}

const OnnxOp quantize_operators[] = {
    {"DequantizeLinear", import_dequantize, .reads = {[SCALE] = READ_AS_SETTING}},
    {"QuantizeLinear", import_quantize, .stays_in_range = true, .reads = {[SCALE] = READ_AS_SETTING}},
    {0},
};
