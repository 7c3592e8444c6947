// Indexing along one axis, which is how embeddings are exported.
#include "runtime/kernels/lookup.h"

#include <inttypes.h>

#include "compiler/ops/families.h"
#include "compiler/ops/primitives.h"

static void infer_gather(Builder *b, Node *node) {
    const LookupParams *params = node->params;
    const Tensor *table = node->inputs[0], *indices = node->inputs[1];
    REQUIRE(b, indices->dtype == DTYPE_I64, "its indices are %s, not integers", dtype_name(indices->declared));
    Shape shape = shape_remove(table->shape, params->axis);
    REQUIRE(b, shape.rank + indices->shape.rank <= MAX_RANK, "the result would have more than %d dimensions", MAX_RANK);
    for (int i = 0; i < indices->shape.rank; i++) shape = shape_insert(shape, params->axis + i, indices->shape.dims[i]);
    set_output(node, 0, table->dtype, shape);
}

static void gather_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    const LookupParams *params = node->params;
    dx[0] = emit_scatter_add(b, dy[0], node->inputs[1], params->axis, params->size);
}

const Op op_gather = {"Gather", .infer = infer_gather, .gradient = gather_gradient, .only_picks = true};

Tensor *emit_gather(Builder *b, Tensor *table, Tensor *indices, int64_t axis) {
    LookupParams params = {axis, tensor_dim(table, axis)};
    double number;
    if (indices->shape.rank || indices->dtype != DTYPE_I64 || !builder_is_number(b, indices, &number))
        return EMIT(b, &op_gather, &params, table, indices);
    REQUIRE(b, number >= (double)-params.size && number < (double)params.size,
            "index %.0f is outside an axis of %" PRId64, number, params.size);
    return emit_pick(b, table, axis, (int64_t)number + (number < 0 ? params.size : 0));
}

static void infer_scatter_add(Builder *b, Node *node) {
    const LookupParams *params = node->params;
    REQUIRE(b, node->inputs[0]->dtype == DTYPE_F32 && node->inputs[1]->dtype == DTYPE_I64,
            "it adds floats at integer indices");
    Shape shape = node->inputs[0]->shape;
    for (int i = 0; i < node->inputs[1]->shape.rank; i++) shape = shape_remove(shape, params->axis);
    set_output(node, 0, DTYPE_F32, shape_insert(shape, params->axis, params->size));
}

static void scatter_add_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    dx[0] = emit_gather(b, dy[0], node->inputs[1], ((const LookupParams *)node->params)->axis);
}

const Op op_scatter_add = {"ScatterAdd", .infer = infer_scatter_add, .gradient = scatter_add_gradient};

Tensor *emit_scatter_add(Builder *b, Tensor *updates, Tensor *indices, int64_t axis, int64_t size) {
    LookupParams params = {axis, size};
    return EMIT(b, &op_scatter_add, &params, updates, indices);
}

static void import_gather(Builder *b, OnnxNode *node) {
    Tensor *table = onnx_input(node, 0);
    node->outputs[0] =
        emit_gather(b, table, onnx_input(node, 1), onnx_axis(node, onnx_int(node, "axis", 0), table->shape.rank));
}

const OnnxOp lookup_operators[] = {{"Gather", import_gather, .stays_in_range = true, .reads = {READ_AS_TABLE}}, {0}};
