// Matrix products. The kernel reads any strides, so transposes cost nothing.
#include "compiler/ops/families.h"
#include "compiler/ops/primitives.h"

static void infer_matmul(Builder *b, Node *node) {
    const Tensor *x = node->inputs[0], *y = node->inputs[1];
    REQUIRE(b, x->dtype == DTYPE_F32 && y->dtype == DTYPE_F32, "it multiplies floats, not %s and %s",
            dtype_name(x->declared), dtype_name(y->declared));
    Shape shape = x->shape;
    shape.dims[shape.rank - 1] = tensor_dim(y, -1);
    set_output(node, 0, DTYPE_F32, shape);
}

// x y, computed as (y' x')' where it is the gradient of a transposed tensor, so that it lies as the original does.
static Tensor *gradient_for(Builder *b, Tensor *tensor, Tensor *x, Tensor *y) {
    const Node *view = without_identities(tensor)->producer;
    int last = (int)tensor->shape.rank - 1;
    if (view && view->op == &op_transpose && ((const AxisOrder *)view->params)->axes[last - 1] == last)
        return emit_flip(b, EMIT_PLAIN(b, &op_matmul, emit_flip(b, y), emit_flip(b, x)));
    return EMIT_PLAIN(b, &op_matmul, x, y);
}

static void matmul_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    Tensor *x = node->inputs[0], *y = node->inputs[1];
    if (y->needs_gradient) dx[1] = gradient_for(b, y, emit_flip(b, x), dy[0]);
    if (x->needs_gradient) dx[0] = gradient_for(b, x, dy[0], emit_flip(b, y));
}

static double matmul_flops(const Node *node) {
    return 2 * (double)tensor_count(node->outputs[0]) * (double)tensor_dim(node->inputs[0], -1);
}

const Op op_matmul = {"MatMul", .infer = infer_matmul, .gradient = matmul_gradient, .arrange = arrange_any_strides,
                      .flops = matmul_flops};

const Op op_matmul_bf16 = {"MatMulBf16", .infer = infer_matmul, .arrange = arrange_any_strides, .flops = matmul_flops};

// A product and then Accumulate, whose accumulation is its third input.
const Op op_matmul_accumulate = {"MatMulAccumulate", .infer = infer_matmul, .arrange = arrange_any_strides,
                                 .flops = matmul_flops, .is_effect = true};

// The result lies on the sums so far, which nothing else may read. So where a guard skips the node, it is those sums.
static void arrange_onward(Builder *b, Node *node) {
    b->guard = NULL;
    arrange_input(b, node, MATMUL_ONWARD_SUMS, order_row_major());
    node->outputs[0]->base = node->inputs[MATMUL_ONWARD_SUMS];
}

const Op op_matmul_onward = {"MatMulOnward", .infer = infer_matmul, .arrange = arrange_onward, .flops = matmul_flops};

static Shape leading(Shape shape) { return shape_remove(shape_remove(shape, shape.rank - 1), shape.rank - 2); }
static Shape with_matrix(Shape batch, int64_t rows, int64_t columns) {
    return shape_insert(shape_insert(batch, batch.rank, rows), batch.rank + 1, columns);
}

static Tensor *emit_batched(Builder *b, Tensor *x, Tensor *y) {
    int64_t rows = tensor_dim(x, -2), depth = tensor_dim(x, -1), columns = tensor_dim(y, -1);
    Shape batch;
    REQUIRE(b, depth == tensor_dim(y, -2), "inner dimensions differ: %s x %s", shape_text(x->shape).chars,
            shape_text(y->shape).chars);
    REQUIRE(b, shape_broadcast(leading(x->shape), leading(y->shape), &batch), "leading dimensions differ: %s x %s",
            shape_text(x->shape).chars, shape_text(y->shape).chars);
    if (shape_count(leading(y->shape)) != 1)
        return EMIT_PLAIN(b, &op_matmul, emit_expand(b, x, with_matrix(batch, rows, depth)),
                          emit_expand(b, y, with_matrix(batch, depth, columns)));
    Tensor *tall = emit_reshape(b, x, SHAPE(shape_count(batch) * rows, depth));
    Tensor *product = EMIT_PLAIN(b, &op_matmul, tall, emit_reshape(b, y, SHAPE(depth, columns)));
    return emit_reshape(b, product, with_matrix(batch, rows, columns));
}

Tensor *emit_matmul(Builder *b, Tensor *x, Tensor *y) {
    REQUIRE(b, x->shape.rank && y->shape.rank, "it does not multiply scalars");
    bool row = x->shape.rank == 1, column = y->shape.rank == 1;
    if (row) x = emit_unsqueeze(b, x, 0);
    if (column) y = emit_unsqueeze(b, y, 1);
    Tensor *product = emit_batched(b, x, y);
    int64_t last = product->shape.rank - 1;
    return emit_drop_axes(b, product, (row ? 1U << (last - 1) : 0) | (column ? 1U << last : 0));
}

static void import_matmul(Builder *b, OnnxNode *node) {
    node->outputs[0] = emit_matmul(b, onnx_input(node, 0), onnx_input(node, 1));
}

static void import_gemm(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0), *y = onnx_input(node, 1), *bias = onnx_optional(node, 2);
    onnx_ignore(node, "broadcast"); // before opset 7, it allowed a bias of another shape
    bool takes_any_rank = node->opset >= 29;
    REQUIRE(b, (x->shape.rank == 2 || takes_any_rank) && y->shape.rank == 2, "it needs two matrices, not %s and %s",
            shape_text(x->shape).chars, shape_text(y->shape).chars);
    float beta = onnx_float(node, "beta", 1);
    if (onnx_int(node, "transA", 0) && x->shape.rank >= 2) x = emit_flip(b, x);
    if (onnx_int(node, "transB", 0)) y = emit_flip(b, y);
    Tensor *product = emit_scaled(b, emit_matmul(b, x, y), onnx_float(node, "alpha", 1));
    node->outputs[0] = product;
    if (!bias) return;
    // As in BLAS, a bias that counts for nothing may hold NaN.
    bias = beta != 0 ? emit_scaled(b, bias, beta)
                     : MAP(b, WHERE, emit_filled(b, DTYPE_BOOL, (Shape){0}, 0), bias, emit_like(b, bias, 0));
    node->outputs[0] = MAP(b, ADD, product, bias);
    REQUIRE(b, shape_equal(node->outputs[0]->shape, product->shape), "cannot broadcast the bias %s to the product %s",
            shape_text(bias->shape).chars, shape_text(product->shape).chars);
}

const OnnxOp matmul_operators[] = {
    {"Gemm", import_gemm, .reads = {READ_AS_MATRIX, READ_AS_MATRIX, READ_AS_MATRIX}},
    {"MatMul", import_matmul, .reads = {READ_AS_MATRIX, READ_AS_MATRIX}},
    {0},
};
