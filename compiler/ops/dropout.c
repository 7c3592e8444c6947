// Dropout. Its mask depends on the seed, the step, the node's name and the element's place in the step.
#include <string.h>
#include <xxhash.h>

#include "compiler/onnx/import.h"
#include "compiler/onnx/training_marks.h"
#include "compiler/ops/families.h"
#include "compiler/ops/transfer.h"
#include "runtime/kernels/random.h"

static void infer_mask(Builder *b, Node *node) {
    (void)b;
    set_output(node, 0, DTYPE_BOOL, ((const DropoutMaskParams *)node->params)->shape);
}

// The key is made this late because calls are inlined by now, and each site's nodes have names of their own.
static void arrange_mask(Builder *b, Node *node) {
    node_set_input(node, DROPOUT_MASK_NODE_KEY,
                   emit_integer(b, XXH32(node->origin.name, strlen(node->origin.name), 0)));
}

static const Op op_dropout_mask = {"Keep", .infer = infer_mask, .arrange = arrange_mask, .is_opaque = true};

// From opset 7 to 11 a node could not say that it trains, and so it does not.
static bool trains(Builder *b, const OnnxNode *node) {
    if (node->opset <= LAST_OPSET_WITH_IS_TEST) return !onnx_int(node, "is_test", 0) && onnx_may_train(node);
    if (node_is_attention_dropout(node->proto))
        return node->mode == MODE_TRAIN && !node->scope->compiled->model->ignores_attention_dropout;
    Tensor *mode = onnx_optional(node, 2);
    return mode && onnx_may_train(node) && builder_number(b, mode, "training_mode") != 0;
}

static void import_dropout(Builder *b, OnnxNode *node) {
    onnx_ignore(node, "seed"); // the job's seed decides
    Tensor *x = onnx_input(node, 0), *given_ratio = onnx_optional(node, 1);
    double ratio = given_ratio ? 0 : onnx_float(node, "ratio", 0.5F); // an attribute before opset 12
    if (!trains(b, node))
        ratio = 0;
    else if (given_ratio)
        ratio = builder_number(b, given_ratio, "the ratio");
    REQUIRE(b, ratio >= 0 && ratio <= 1, "the ratio %g is not between 0 and 1", ratio);
    node->outputs[0] = x;
    DType mask_type = node->opset < 10 ? x->dtype : DTYPE_BOOL;
    node->outputs[1] = emit_filled(b, mask_type, x->shape, 1);
    if (ratio == 0) return;
    DropoutMaskParams params = {x->shape, divide_up(tensor_count(x), node->samples), ratio};
    Tensor *random = emit_setting(b, DTYPE_I64, RANDOM_SETTING_COUNT, offsetof(MicroBatchSettings, random));
    Tensor *mask = EMIT(b, &op_dropout_mask, &params, random, emit_integer(b, 0));
    // x comes first, so the result keeps its layout.
    node->outputs[0] = MAP(b, MUL, x, emit_scaled(b, emit_cast(b, mask, DTYPE_F32), ratio < 1 ? 1 / (1 - ratio) : 0));
    node->outputs[1] = emit_cast(b, mask, mask_type);
}

const OnnxOp dropout_operators[] = {{"Dropout", import_dropout, .reads = {[1] = READ_AS_SETTING}}, {0}};
