// Operators that go along an axis in order: the best entries, and running sums.
#include "runtime/kernels/ordering.h"

#include <inttypes.h>

#include "compiler/ops/families.h"
#include "compiler/ops/indexing.h"

static void infer_top_k(Builder *b, Node *node) {
    int64_t k = ((const TopKParams *)node->params)->k, size = tensor_dim(node->inputs[0], -1);
    REQUIRE(b, k >= 0 && k <= size, "k is %" PRId64 ", and the axis has %" PRId64 " entries", k, size);
    Shape shape = node->inputs[0]->shape;
    shape.dims[shape.rank - 1] = k;
    set_output(node, 0, DTYPE_I64, shape);
}

static double top_k_flops(const Node *node) { return (double)tensor_count(node->inputs[0]); }

static const Op op_top_k = {"TopK", .infer = infer_top_k, .flops = top_k_flops};

static void cum_sum_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    CumSumParams backward = *(const CumSumParams *)node->params;
    backward.reverse = !backward.reverse;
    dx[0] = EMIT(b, node->op, &backward, dy[0]);
}

static const Op op_cum_sum = {"CumSum", .infer = infer_like_input, .gradient = cum_sum_gradient};

Tensor *emit_place_of_largest(Builder *b, Tensor *x) {
    TopKParams params = {.k = 1, .largest = true};
    return EMIT(b, &op_top_k, &params, x);
}

Tensor *emit_sorting_order(Builder *b, Tensor *x, bool falls) {
    TopKParams params = {.k = tensor_dim(x, -1), .largest = falls};
    return EMIT(b, &op_top_k, &params, x);
}

Tensor *emit_cum_sum(Builder *b, Tensor *x) { return EMIT(b, &op_cum_sum, &(CumSumParams){0}, x); }

static Tensor *numbers_in(Builder *b, const OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    REQUIRE(b, x->dtype != DTYPE_BOOL, "it does not apply to bool");
    return x;
}

// An attribute in older opsets, and input 1 in newer ones.
static int64_t one_integer(Builder *b, const OnnxNode *node, const char *name) {
    if (onnx_attribute(node, name)) return onnx_int(node, name, 0);
    Integers values = builder_integers(b, onnx_input(node, 1), name);
    REQUIRE(b, values.count == 1, "%s must be one number, not %d", name, values.count);
    return values.items[0];
}

static void import_top_k(Builder *b, OnnxNode *node) {
    Tensor *x = numbers_in(b, node);
    int64_t axis = onnx_axis(node, onnx_int(node, "axis", -1), x->shape.rank);
    onnx_ignore(node, "sorted"); // where any order will do, so will this one
    TopKParams params = {one_integer(b, node, "k"), onnx_int(node, "largest", 1) != 0};
    Tensor *places = emit_move_axis(b, EMIT(b, &op_top_k, &params, emit_move_axis(b, x, axis, -1)), -1, axis);
    node->outputs[0] = emit_gather_elements(b, x, places, axis);
    node->outputs[1] = places;
    onnx_declare(node, 1, DTYPE_I64);
}

static void import_cum_sum(Builder *b, OnnxNode *node) {
    Tensor *x = numbers_in(b, node);
    int64_t axis = onnx_axis(node, one_integer(b, node, "axis"), x->shape.rank);
    CumSumParams params = {onnx_int(node, "exclusive", 0) != 0, onnx_int(node, "reverse", 0) != 0};
    node->outputs[0] = emit_move_axis(b, EMIT(b, &op_cum_sum, &params, emit_move_axis(b, x, axis, -1)), -1, axis);
}

const OnnxOp ordering_operators[] = {{"CumSum", import_cum_sum}, {"TopK", import_top_k}, {0}};
