// Reductions with a step before or after the sum, and the places of extremes.
#include "compiler/ops/statistics.h"

#include <inttypes.h>
#include <math.h>

#include "compiler/ops/families.h"

Tensor *emit_root(Builder *b, Tensor *powers, double p) {
    Tensor *zero = emit_float(b, 0), *vanishes = MAP(b, EQUAL, powers, zero);
    Tensor *root = emit_power(b, MAP(b, WHERE, vanishes, emit_float(b, 1), powers), emit_float(b, 1 / p));
    return MAP(b, WHERE, vanishes, zero, root);
}

static Tensor *sum_of_squares(Builder *b, Tensor *x, uint32_t axes) {
    return emit_reduce(b, REDUCE_SUM, MAP(b, MUL, x, x), axes);
}

Tensor *emit_l1_norm(Builder *b, Tensor *x, uint32_t axes) { return emit_reduce(b, REDUCE_SUM, MAP(b, ABS, x), axes); }

Tensor *emit_l2_norm(Builder *b, Tensor *x, uint32_t axes) {
    return emit_root(b, sum_of_squares(b, emit_cast(b, x, DTYPE_F32), axes), 2);
}

static Tensor *log_sum(Builder *b, Tensor *x, uint32_t axes) {
    return MAP(b, LOG, emit_reduce(b, REDUCE_SUM, emit_cast(b, x, DTYPE_F32), axes));
}

// The largest term is taken out first, unless it is infinite. It cancels, so it needs no gradient.
static Tensor *log_sum_exp(Builder *b, Tensor *x, uint32_t axes) {
    x = emit_cast(b, x, DTYPE_F32);
    Tensor *largest = emit_reduce(b, REDUCE_MAX, emit_stop_gradient(b, x), axes);
    Tensor *finite = MAP(b, LESS, MAP(b, ABS, largest), emit_float(b, INFINITY));
    Tensor *shift = MAP(b, WHERE, finite, largest, emit_float(b, 0));
    return MAP(b, ADD, log_sum(b, MAP(b, EXP, MAP(b, SUB, x, shift)), axes), shift);
}

enum { L1_NORM, L2_NORM, LOG_SUM, LOG_SUM_EXP, SUM_OF_SQUARES };

static void import_statistic(Builder *b, OnnxNode *node) {
    static Tensor *(*const statistics[])(Builder *, Tensor *, uint32_t) = {
        [L1_NORM] = emit_l1_norm,    [L2_NORM] = emit_l2_norm,          [LOG_SUM] = log_sum,
        [LOG_SUM_EXP] = log_sum_exp, [SUM_OF_SQUARES] = sum_of_squares,
    };
    Tensor *x = onnx_input(node, 0);
    REQUIRE(b, x->dtype != DTYPE_BOOL, "it does not apply to bool");
    uint32_t axes = onnx_reduced_axes(node, x->shape.rank);
    Tensor *y = emit_cast(b, statistics[node->op->variant](b, x, axes), x->dtype);
    node->outputs[0] = onnx_int(node, "keepdims", 1) ? y : emit_drop_axes(b, y, axes);
}

// The first or the last place where x has its extreme. NaN beats every number, as in numpy and PyTorch.
static Tensor *place_of_extreme(Builder *b, Tensor *x, ReduceKind kind, int64_t axis, bool last) {
    int64_t size = tensor_dim(x, axis);
    Tensor *wins = MAP(b, EQUAL, x, emit_reduce(b, kind, x, 1U << axis));
    if (x->dtype == DTYPE_F32) wins = MAP(b, OR, wins, MAP(b, IS_NAN, x));
    Tensor *places = MAP(b, WHERE, wins, emit_iota(b, size, axis, x->shape.rank), emit_integer(b, last ? -1 : size));
    return emit_reduce(b, last ? REDUCE_MAX : REDUCE_MIN, places, 1U << axis);
}

static void import_arg_extreme(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    int64_t axis = onnx_axis(node, onnx_int(node, "axis", 0), x->shape.rank);
    REQUIRE(b, tensor_dim(x, axis), "axis %" PRId64 " of %s is empty", axis, shape_text(x->shape).chars);
    Tensor *y = place_of_extreme(b, x, node->op->variant, axis, onnx_int(node, "select_last_index", 0));
    node->outputs[0] = onnx_int(node, "keepdims", 1) ? y : emit_drop_axes(b, y, 1U << axis);
    onnx_declare(node, 0, DTYPE_I64);
}

// Before opset 13 the axis and all after it count as one.
static void import_hardmax(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    Shape shape = x->shape;
    int64_t axis = onnx_axis(node, onnx_int(node, "axis", node->opset < 13 ? 1 : -1), shape.rank);
    if (node->opset < 13) {
        x = emit_flatten(b, x, axis);
        axis = 1;
    }
    Tensor *places = emit_iota(b, tensor_dim(x, axis), axis, x->shape.rank);
    Tensor *wins = MAP(b, EQUAL, places, place_of_extreme(b, x, REDUCE_MAX, axis, false));
    node->outputs[0] = emit_reshape(b, emit_cast(b, wins, x->dtype), shape);
}

const OnnxOp statistics_operators[] = {
    {"ArgMax", import_arg_extreme, REDUCE_MAX},
    {"ArgMin", import_arg_extreme, REDUCE_MIN},
    {"Hardmax", import_hardmax},
    {"ReduceL1", import_statistic, L1_NORM},
    {"ReduceL2", import_statistic, L2_NORM},
    {"ReduceLogSum", import_statistic, LOG_SUM},
    {"ReduceLogSumExp", import_statistic, LOG_SUM_EXP},
    {"ReduceSumSquare", import_statistic, SUM_OF_SQUARES},
    {0},
};
