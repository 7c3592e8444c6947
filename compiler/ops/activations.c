// Activation functions that take several elementwise steps. At a kink, the slope is PyTorch's.
#include "compiler/ops/activations.h"

#include <float.h>
#include <strings.h>

#include "compiler/ops/families.h"

Tensor *emit_clamp(Builder *b, Tensor *x, Tensor *low, Tensor *high) {
    if (low) x = MAP(b, WHERE, MAP(b, LESS, x, low), low, x);
    return high ? MAP(b, WHERE, MAP(b, LESS, high, x), high, x) : x;
}

// The same values, with slope 0 at the bounds, as in hardtanh.
static Tensor *saturated(Builder *b, Tensor *x, Tensor *low, Tensor *high) {
    x = MAP(b, WHERE, MAP(b, LESS_EQUAL, x, low), low, x);
    return MAP(b, WHERE, MAP(b, LESS_EQUAL, high, x), high, x);
}

static Tensor *exceeds(Builder *b, Tensor *x, double bound) { return MAP(b, LESS, emit_like(b, x, bound), x); }

// exp(x) - 1 without the cancellation near 0.
static Tensor *exp_minus_one(Builder *b, Tensor *x) {
    return MAP(b, MUL, MAP(b, TANH, emit_scaled(b, x, 0.5)), emit_shifted(b, MAP(b, EXP, x), 1));
}

// The exponential never sees a positive x, whose overflow would turn the gradient into NaN.
static Tensor *exponential_unit(Builder *b, Tensor *x, double alpha, double rate) {
    Tensor *positive = exceeds(b, x, 0), *negative_part = MAP(b, WHERE, positive, emit_float(b, 0), x);
    return MAP(b, WHERE, positive, x, emit_scaled(b, exp_minus_one(b, emit_scaled(b, negative_part, rate)), alpha));
}

static Tensor *affine(Builder *b, Tensor *x, const float settings[]) {
    return emit_shifted(b, emit_scaled(b, x, settings[0]), settings[1]);
}

static Tensor *celu(Builder *b, Tensor *x, const float settings[]) {
    REQUIRE(b, settings[0] != 0, "it divides by its alpha, which is 0");
    return exponential_unit(b, x, settings[0], 1.0 / settings[0]);
}

static Tensor *elu(Builder *b, Tensor *x, const float settings[]) { return exponential_unit(b, x, settings[0], 1); }

static Tensor *hard_sigmoid(Builder *b, Tensor *x, const float settings[]) {
    return saturated(b, affine(b, x, settings), emit_float(b, 0), emit_float(b, 1));
}

static Tensor *leaky_relu(Builder *b, Tensor *x, const float settings[]) {
    return MAP(b, WHERE, exceeds(b, x, 0), x, emit_scaled(b, x, settings[0]));
}

static Tensor *scaled_tanh(Builder *b, Tensor *x, const float settings[]) {
    return emit_scaled(b, MAP(b, TANH, emit_scaled(b, x, settings[1])), settings[0]);
}

static Tensor *selu(Builder *b, Tensor *x, const float settings[]) {
    return emit_scaled(b, elu(b, x, settings), settings[1]);
}

static Tensor *shrink(Builder *b, Tensor *x, const float settings[]) {
    Tensor *real = emit_cast(b, x, DTYPE_F32), *below = MAP(b, LESS, real, emit_float(b, -settings[0]));
    Tensor *rest = MAP(b, WHERE, exceeds(b, real, settings[0]), emit_shifted(b, real, -settings[1]), emit_float(b, 0));
    return emit_cast(b, MAP(b, WHERE, below, emit_shifted(b, real, settings[1]), rest), x->dtype);
}

static Tensor *swish(Builder *b, Tensor *x, const float settings[]) {
    return MAP(b, MUL, x, MAP(b, SIGMOID, emit_scaled(b, x, settings[0])));
}

static Tensor *thresholded_relu(Builder *b, Tensor *x, const float settings[]) {
    return MAP(b, WHERE, MAP(b, LESS_EQUAL, x, emit_float(b, settings[0])), emit_float(b, 0), x);
}

#define WITHOUT_SETTINGS(name, formula)                                                                                \
    static Tensor *name(Builder *b, Tensor *x, const float settings[]) { return (void)settings, (formula); }
WITHOUT_SETTINGS(hard_swish, MAP(b, HARD_SWISH, x))
WITHOUT_SETTINGS(mish, MAP(b, MUL, x, MAP(b, TANH, MAP(b, SOFTPLUS, x))))
WITHOUT_SETTINGS(relu, MAP(b, RELU, x))
WITHOUT_SETTINGS(sigmoid, MAP(b, SIGMOID, x))
WITHOUT_SETTINGS(softplus, MAP(b, SOFTPLUS, x))
WITHOUT_SETTINGS(softsign, MAP(b, DIV, x, emit_shifted(b, MAP(b, ABS, x), 1)))
WITHOUT_SETTINGS(plain_tanh, MAP(b, TANH, x))

static const Activation activations[] = {
    {"Affine", affine, {"alpha", "beta"}, {1, 0}},
    {"Celu", celu, {"alpha"}, {1}},
    {"Elu", elu, {"alpha"}, {1}},
    {"HardSigmoid", hard_sigmoid, {"alpha", "beta"}, {0.2F, 0.5F}},
    {"HardSwish", hard_swish},
    {"LeakyRelu", leaky_relu, {"alpha"}, {0.01F}},
    {"Mish", mish},
    {"Relu", relu},
    {"ScaledTanh", scaled_tanh, {"alpha", "beta"}, {1, 1}},
    {"Selu", selu, {"alpha", "gamma"}, {1.67326319F, 1.05070102F}},
    {"Shrink", shrink, {"lambd", "bias"}, {0.5F, 0}},
    {"Sigmoid", sigmoid},
    {"Softplus", softplus},
    {"Softsign", softsign},
    {"Swish", swish, {"alpha"}, {1}},
    {"Tanh", plain_tanh},
    {"ThresholdedRelu", thresholded_relu, {"alpha"}, {1}},
};

Activation activation_named(Builder *b, const char *name) {
    for (int i = 0; i < COUNT_OF(activations); i++)
        if (!strcasecmp(activations[i].name, name)) return activations[i];
    FAIL(b, "tutti does not have the activation \"%s\"", name);
}

enum { FLOATS_ONLY, INTEGERS_TOO };

static void import_activation(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    REQUIRE(b, x->dtype == DTYPE_F32 || node->op->variant == INTEGERS_TOO, "it does not apply to %s",
            dtype_name(x->declared));
    Activation activation = activation_named(b, node->op->name);
    for (int i = 0; i < ACTIVATION_MAX_SETTINGS && activation.attributes[i]; i++)
        activation.settings[i] = onnx_float(node, activation.attributes[i], activation.settings[i]);
    node->outputs[0] = activation.emit(b, x, activation.settings);
}

// An attribute before opset 11, and an input since.
static Tensor *clip_bound(Builder *b, const OnnxNode *node, const char *name, int index) {
    if (onnx_attribute(node, name)) return emit_float(b, onnx_float(node, name, 0));
    Tensor *bound = onnx_optional(node, index);
    if (!bound) return NULL;
    REQUIRE(b, tensor_count(bound) == 1, "its %s must be one number, not %s", name, shape_text(bound->shape).chars);
    return emit_reshape(b, bound, (Shape){0});
}

// PyTorch exports both clamp and ReLU6 as Clip. ReLU6 has slope 0 at 0, which a dead channel hits exactly, so there
// the cut moves up by the least amount. The test is in the graph, since an exporter may store the bounds as weights.
static Tensor *lower_cut(Builder *b, Tensor *low, Tensor *high) {
    if (!high || low->dtype != DTYPE_F32) return low;
    Tensor *is_relu6 = MAP(b, AND, MAP(b, EQUAL, emit_float(b, 0), low), MAP(b, EQUAL, emit_float(b, 6), high));
    return MAP(b, WHERE, is_relu6, emit_float(b, FLT_MIN), low);
}

static void import_clip(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0), *low = clip_bound(b, node, "min", 1), *high = clip_bound(b, node, "max", 2);
    if (low) x = MAP(b, WHERE, MAP(b, LESS, x, lower_cut(b, low, high)), low, x);
    node->outputs[0] = emit_clamp(b, x, NULL, high);
}

static void import_prelu(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0), *slope = onnx_input(node, 1);
    // Before opset 7, a vector held one slope for each channel.
    if (node->opset < 7 && x->shape.rank >= 2 && shape_equal(slope->shape, SHAPE(tensor_dim(x, 1))))
        slope = emit_reshape(b, slope, channel_shape(b, x));
    slope = emit_expand(b, slope, x->shape);
    node->outputs[0] = MAP(b, WHERE, exceeds(b, x, 0), x, MAP(b, MUL, x, slope));
}

static void import_swiglu(Builder *b, OnnxNode *node) {
    Tensor *gate = swish(b, onnx_input(node, 0), (float[]){onnx_float(node, "alpha", 1)});
    node->outputs[0] = MAP(b, MUL, gate, onnx_input(node, 1));
}

// Away from 0 there is no cancellation, and the plain formula has the better gradient.
static void import_expm1(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0), *is_small = MAP(b, LESS, MAP(b, ABS, x), emit_float(b, 1));
    Tensor *near_zero = exp_minus_one(b, MAP(b, WHERE, is_small, x, emit_float(b, 0)));
    node->outputs[0] = MAP(b, WHERE, is_small, near_zero, emit_shifted(b, MAP(b, EXP, x), -1));
}

const OnnxOp activations_operators[] = {
    {"Celu", import_activation},
    {"Clip", import_clip, .stays_in_range = true},
    {"Elu", import_activation},
    {"Expm1", import_expm1},
    {"HardSigmoid", import_activation},
    {"HardSwish", import_activation},
    {"LeakyRelu", import_activation},
    {"Mish", import_activation},
    {"PRelu", import_prelu},
    {"Selu", import_activation, .since = 6},
    {"Shrink", import_activation, INTEGERS_TOO},
    {"Softsign", import_activation},
    {"SwiGLU", import_swiglu},
    {"Swish", import_activation},
    {"ThresholdedRelu", import_activation},
    {0},
};
