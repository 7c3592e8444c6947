// Softmax over the last axis, alone and with its loss.
#include "compiler/ops/families.h"
#include "compiler/ops/primitives.h"

static void infer_softmax(Builder *b, Node *node) {
    REQUIRE(b, node->inputs[0]->dtype == DTYPE_F32, "it does not apply to %s", dtype_name(node->inputs[0]->declared));
    set_output(node, 0, DTYPE_F32, node->inputs[0]->shape);
}

static void softmax_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    Tensor *y = node->outputs[0];
    uint32_t last = 1U << (y->shape.rank - 1);
    if (((const SoftmaxParams *)node->params)->logarithm)
        dx[0] = MAP(b, SUB, dy[0], MAP(b, MUL, MAP(b, EXP, y), emit_reduce(b, REDUCE_SUM, dy[0], last)));
    else
        dx[0] = MAP(b, MUL, y, MAP(b, SUB, dy[0], emit_reduce(b, REDUCE_SUM, MAP(b, MUL, y, dy[0]), last)));
}

const Op op_softmax = {"Softmax", .infer = infer_softmax, .gradient = softmax_gradient, .overwritable = 1};

Tensor *emit_softmax(Builder *b, Tensor *x, int64_t axis, bool logarithm) {
    SoftmaxParams params = {logarithm};
    return emit_move_axis(b, EMIT(b, &op_softmax, &params, emit_move_axis(b, x, axis, -1)), -1, axis);
}

static void infer_cross_entropy(Builder *b, Node *node) {
    const Tensor *logits = node->inputs[0], *labels = node->inputs[1];
    REQUIRE(b, logits->dtype == DTYPE_F32 && labels->dtype == DTYPE_I64, "it needs float logits and integer labels");
    REQUIRE(b, logits->shape.rank && shape_equal(shape_remove(logits->shape, logits->shape.rank - 1), labels->shape),
            "logits %s do not go with labels %s", shape_text(logits->shape).chars, shape_text(labels->shape).chars);
    for (int i = 0; i < 3; i++) set_output(node, i, DTYPE_F32, labels->shape);
}

static void infer_cross_entropy_gradient(Builder *b, Node *node) {
    (void)b;
    set_output(node, 0, DTYPE_F32, node->inputs[1]->shape);
}

const Op op_cross_entropy_gradient = {"CrossEntropyGradient", .infer = infer_cross_entropy_gradient,
                                      .overwritable = 1U << 1};

static void cross_entropy_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    const CrossEntropyParams *params = node->params;
    if (dy[0])
        dx[0] = EMIT(b, &op_cross_entropy_gradient, params, dy[0], node->inputs[0], node->inputs[1], node->outputs[1]);
}

const Op op_cross_entropy = {"CrossEntropy", .infer = infer_cross_entropy, .gradient = cross_entropy_gradient};

Node *emit_cross_entropy(Builder *b, Tensor *logits, Tensor *labels, CrossEntropyParams params) {
    return emit_node(b, &op_cross_entropy, TENSORS(logits, labels), 3, &params, sizeof params);
}

enum { PLAIN, LOGARITHM };

// Before opset 13 the axis and all after it count as one.
static void import_softmax(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    Shape shape = x->shape;
    int64_t axis = onnx_axis(node, onnx_int(node, "axis", node->opset < 13 ? 1 : -1), shape.rank);
    if (node->opset < 13 && axis < shape.rank - 1) {
        x = emit_flatten(b, x, axis);
        axis = 1;
    }
    node->outputs[0] = emit_reshape(b, emit_softmax(b, x, axis, node->op->variant == LOGARITHM), shape);
}

const OnnxOp softmax_operators[] = {{"LogSoftmax", import_softmax, LOGARITHM}, {"Softmax", import_softmax, PLAIN}, {0}};
