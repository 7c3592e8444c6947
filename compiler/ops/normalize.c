// Layer and batch normalisation.
#include "compiler/onnx/import.h"
#include "compiler/onnx/proto.h"
#include "compiler/ops/families.h"
#include "compiler/ops/transfer.h"

static Shape per_row(Shape shape) {
    shape.dims[shape.rank - 1] = 1;
    return shape;
}

static void infer_layer_norm(Builder *b, Node *node) {
    for (int i = 0; i < 3; i++)
        REQUIRE(b, node->inputs[i]->dtype == DTYPE_F32, "input %d is %s, not a float", i,
                dtype_name(node->inputs[i]->declared));
    set_output(node, 0, DTYPE_F32, node->inputs[0]->shape);
    for (int i = 1; i < 3; i++) set_output(node, i, DTYPE_F32, per_row(node->inputs[0]->shape));
}

static void infer_layer_norm_gradient(Builder *b, Node *node) {
    (void)b;
    for (int i = 0; i < 3; i++) set_output(node, i, DTYPE_F32, node->inputs[i ? 2 : 1]->shape);
}

static const Op op_layer_norm_gradient = {"LayerNormGradient", .infer = infer_layer_norm_gradient, .overwritable = 1};

static void layer_norm_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    REQUIRE(b, !dy[1] && !dy[2], "the loss depends on its Mean or InvStdDev, which have no gradient");
    Tensor *inputs[] = {[LAYER_NORM_GRADIENT_DY] = dy[0],
                        [LAYER_NORM_GRADIENT_X] = node->inputs[LAYER_NORM_X],
                        [LAYER_NORM_GRADIENT_SCALE] = node->inputs[LAYER_NORM_SCALE],
                        [LAYER_NORM_GRADIENT_MEAN] = node->outputs[1],
                        [LAYER_NORM_GRADIENT_INVERSE_DEVIATION] = node->outputs[2]};
    Node *gradient = emit_node(b, &op_layer_norm_gradient, inputs, COUNT_OF(inputs), 3, NULL, 0);
    for (int i = 0; i < 3; i++) dx[i] = gradient->outputs[i];
}

static const Op op_layer_norm = {"LayerNorm", .infer = infer_layer_norm, .gradient = layer_norm_gradient};

// The scale or the bias as one flat row, or NULL where it is absent or differs from row to row.
static Tensor *as_row(Builder *b, Tensor *factor, Shape shape, int64_t axis) {
    if (!factor || shape_span(factor->shape, 0, factor->shape.rank - (shape.rank - axis)) != 1) return NULL;
    for (int i = 0; i < axis; i++) shape.dims[i] = 1;
    return emit_reshape(b, emit_expand(b, factor, shape), SHAPE(shape_count(shape)));
}

static void import_layer_norm(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0), *scale = onnx_input(node, 1), *bias = onnx_optional(node, 2);
    onnx_ignore(node, "stash_type"); // every float is computed as float32
    Shape shape = x->shape, rows = shape, statistics = shape;
    int64_t axis = onnx_axis(node, onnx_int(node, "axis", -1), shape.rank);
    int64_t length = shape_span(shape, axis, shape.rank);
    while (rows.rank > axis) rows = shape_remove(rows, rows.rank - 1);
    for (int64_t i = axis; i < shape.rank; i++) statistics.dims[i] = 1;
    Tensor *scale_row = as_row(b, scale, shape, axis), *bias_row = scale_row ? as_row(b, bias, shape, axis) : NULL;
    Tensor *inputs[] = {emit_reshape(b, x, shape_insert(rows, axis, length)),
                        scale_row ? scale_row : emit_filled(b, DTYPE_F32, SHAPE(length), 1),
                        bias_row ? bias_row : emit_filled(b, DTYPE_F32, SHAPE(length), 0)};
    LayerNormParams params = {onnx_float(node, "epsilon", 1e-5F)};
    Node *norm = emit_node(b, &op_layer_norm, inputs, 3, 3, &params, sizeof params);
    Tensor *y = emit_reshape(b, norm->outputs[0], shape);
    if (!scale_row) y = MAP(b, MUL, y, scale);
    node->outputs[0] = bias && !bias_row ? MAP(b, ADD, y, bias) : y;
    for (int i = 1; i < 3; i++) {
        node->outputs[i] = emit_reshape(b, norm->outputs[i], statistics);
        onnx_declare(node, i, DTYPE_F32);
    }
}

Shape channel_shape(Builder *b, const Tensor *x) {
    REQUIRE(b, x->shape.rank >= 2, "its input %s has no channels", shape_text(x->shape).chars);
    Shape shape = x->shape;
    for (int i = 0; i < shape.rank; i++)
        if (i != 1) shape.dims[i] = 1;
    return shape;
}

Tensor *emit_normalize(Builder *b, Tensor *x, Moments moments, Tensor *scale, Tensor *bias, float epsilon) {
    Tensor *factor = MAP(b, DIV, scale, MAP(b, SQRT, emit_shifted(b, moments.variance, epsilon)));
    return MAP(b, NORMALIZE, x, emit_expand(b, moments.mean, factor->shape), factor,
               emit_expand(b, bias, factor->shape));
}

// Before opset 14 there was no training_mode, and a training node was one that asked for more outputs.
static bool normalizes_by_batch(const OnnxNode *node) {
    bool trains = node->opset < 14 ? onnx_wants(node, 1) : onnx_int(node, "training_mode", 0);
    if (node->opset <= LAST_OPSET_WITH_IS_TEST) trains = !onnx_int(node, "is_test", !trains);
    return trains && onnx_may_train(node) && !node->scope->compiled->model->freezes_batchnorm;
}

enum { SCALE = 1, BIAS, RUNNING_MEAN, RUNNING_VARIANCE }; // BatchNormalization's inputs

// Its further outputs are the new running mean and variance, and then the batch's own.
static void give_statistics(Builder *b, OnnxNode *node, Moments moments) {
    // ONNX's running variance follows the batch's own, and PyTorch's an unbiased estimate from it.
    int64_t values = tensor_count(onnx_input(node, 0)) / max64(tensor_count(moments.variance), 1);
    if (METADATA(node->proto, "tutti.running_variance") && normalizes_by_batch(node) && values > 1)
        moments.variance = emit_scaled(b, moments.variance, (double)values / (double)(values - 1));
    float momentum = onnx_float(node, "momentum", 0.9F);
    for (int i = 0; i < 2; i++) {
        Tensor *running = onnx_input(node, RUNNING_MEAN + i);
        Tensor *now = emit_reshape(b, i ? moments.variance : moments.mean, running->shape);
        node->outputs[1 + i] = running;
        node->outputs[3 + i] = now;
        if (!normalizes_by_batch(node)) continue;
        node->outputs[1 + i] = MAP(b, ADD, emit_scaled(b, running, momentum), emit_scaled(b, now, 1 - momentum));
        if (node->mode == MODE_TRAIN) emit_statistic(b, running, now, momentum);
    }
}

static void import_batch_norm(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0), *inputs[RUNNING_VARIANCE + 1];
    Shape shape = channel_shape(b, x);
    uint32_t axes = axes_but_channels(x->shape.rank);
    // Before opset 9, spatial = 0 gave each element of a sample its own statistics. MXNet wrote it without meaning it.
    if (node->opset < 9 && !onnx_int(node, "spatial", 1) && tensor_count(onnx_input(node, SCALE)) != tensor_dim(x, 1)) {
        shape = shape_insert(shape_remove(x->shape, 0), 0, 1);
        axes = 1U << 0;
    }
    for (int i = SCALE; i <= RUNNING_VARIANCE; i++) inputs[i] = emit_reshape(b, onnx_input(node, i), shape);
    Moments moments = {emit_stop_gradient(b, inputs[RUNNING_MEAN]), emit_stop_gradient(b, inputs[RUNNING_VARIANCE])};
    if (normalizes_by_batch(node)) moments = emit_moments(b, x, axes);
    node->outputs[0] = emit_normalize(b, x, moments, inputs[SCALE], inputs[BIAS], onnx_float(node, "epsilon", 1e-5F));
    give_statistics(b, node, moments);
}

const OnnxOp normalize_operators[] = {
    {"BatchNormalization", import_batch_norm, .reads = {[RUNNING_MEAN] = READ_AS_STATISTIC, READ_AS_STATISTIC}},
    {"LayerNormalization", import_layer_norm},
    {0},
};
