// The classification losses that a model may compute itself.
#include <inttypes.h>

#include "compiler/ops/emit.h"
#include "compiler/ops/families.h"

enum { MEAN, SUM, NONE };

typedef struct Classification {
    Tensor *scores; // with the classes last
    Tensor *labels;
    int64_t ignore_index;
    Tensor *ignored;
    Tensor *classes; // the labels, with 0 for an ignored one
} Classification;

static Classification read_classification(Builder *b, const OnnxNode *node) {
    Tensor *scores = onnx_input(node, 0), *labels = onnx_input(node, 1);
    REQUIRE(b, scores->dtype == DTYPE_F32 && labels->dtype == DTYPE_I64,
            "it needs float scores and integer labels, not %s and %s", dtype_name(scores->declared),
            dtype_name(labels->declared));
    REQUIRE(b, scores->shape.rank >= 2 && shape_equal(shape_remove(scores->shape, 1), labels->shape),
            "scores %s do not go with labels %s; the classes must be on axis 1", shape_text(scores->shape).chars,
            shape_text(labels->shape).chars);
    REQUIRE(b, tensor_dim(scores, 1), "scores %s have no classes", shape_text(scores->shape).chars);
    int64_t ignore_index = onnx_int(node, "ignore_index", INT64_MIN);
    Tensor *ignored = MAP(b, EQUAL, labels, emit_integer(b, ignore_index));
    return (Classification){emit_move_axis(b, scores, 1, -1), labels, ignore_index, ignored,
                            MAP(b, WHERE, ignored, emit_integer(b, 0), labels)};
}

// The sum over the labels that count.
static Tensor *total(Builder *b, const Classification *task, Tensor *terms) {
    Tensor *counted = MAP(b, WHERE, task->ignored, emit_float(b, 0), terms);
    return emit_sum_to(b, counted, (Shape){0});
}

static Tensor *weighted_loss(Builder *b, const OnnxNode *node, const Classification *task, Tensor *losses) {
    Tensor *class_weights = onnx_optional(node, 2), *weights = emit_float(b, 1);
    if (class_weights) {
        REQUIRE(b, shape_equal(class_weights->shape, SHAPE(tensor_dim(task->scores, -1))),
                "its weights are %s for %" PRId64 " classes", shape_text(class_weights->shape).chars,
                tensor_dim(task->scores, -1));
        weights = emit_gather(b, class_weights, task->classes, 0);
        losses = MAP(b, MUL, losses, weights);
    }
    switch (onnx_choice(node, "reduction", (const char *[]){[MEAN] = "mean", [SUM] = "sum", [NONE] = "none", NULL})) {
    case MEAN: return MAP(b, DIV, total(b, task, losses), total(b, task, weights));
    case SUM: return total(b, task, losses);
    default: return MAP(b, WHERE, task->ignored, emit_float(b, 0), losses);
    }
}

static Tensor *score_of_label(Builder *b, const Classification *task) {
    int64_t rows = tensor_count(task->labels), classes = tensor_dim(task->scores, -1);
    // Looking the label up among the classes keeps a bad one from reading another row's score.
    Tensor *column = emit_gather(b, emit_iota(b, classes, 0, 1), task->classes, 0);
    Tensor *row = emit_reshape(b, emit_iota(b, rows, 0, 1), task->labels->shape);
    Tensor *place = MAP(b, ADD, MAP(b, MUL, row, emit_integer(b, classes)), column);
    return emit_gather(b, emit_reshape(b, task->scores, SHAPE(rows * classes)), place, 0);
}

static void import_negative_log_likelihood(Builder *b, OnnxNode *node) {
    Classification task = read_classification(b, node);
    node->outputs[0] = weighted_loss(b, node, &task, MAP(b, NEG, score_of_label(b, &task)));
}

static void import_softmax_cross_entropy(Builder *b, OnnxNode *node) {
    Classification task = read_classification(b, node);
    Node *entropy = emit_cross_entropy(b, task.scores, task.labels, (CrossEntropyParams){task.ignore_index});
    node->outputs[0] = weighted_loss(b, node, &task, entropy->outputs[0]);
    if (onnx_wants(node, 1)) node->outputs[1] = emit_softmax(b, onnx_input(node, 0), 1, true);
}

const OnnxOp losses_operators[] = {
    {"NegativeLogLikelihoodLoss", import_negative_log_likelihood},
    {"SoftmaxCrossEntropyLoss", import_softmax_cross_entropy},
    {0},
};
