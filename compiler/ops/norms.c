// Normalisations that have no kernel and no running statistics of their own.
#include <inttypes.h>

#include "compiler/ops/families.h"
#include "compiler/ops/primitives.h"
#include "compiler/ops/statistics.h"

static int64_t channel_count(Builder *b, const OnnxNode *node) { return channel_shape(b, onnx_input(node, 0)).dims[1]; }

// Pools the moments of single channels. That is little work, and leaves x in any layout without a copy.
static Moments moments_of_groups(Builder *b, Moments channels, int64_t groups) {
    Shape shape = channels.mean->shape, grouped = SHAPE(shape.dims[0], groups, shape.dims[1] / groups);
    Tensor *means = emit_reshape(b, channels.mean, grouped), *mean = emit_mean(b, means, 1U << 2);
    Tensor *gap = MAP(b, SUB, means, mean);
    Tensor *spread = MAP(b, ADD, emit_reshape(b, channels.variance, grouped), MAP(b, MUL, gap, gap));
    return (Moments){emit_reshape(b, emit_expand(b, mean, grouped), shape),
                     emit_reshape(b, emit_expand(b, emit_mean(b, spread, 1U << 2), grouped), shape)};
}

// The scale or the bias, which has `count` entries, spread over the channels of x.
static Tensor *per_channel(Builder *b, Tensor *factor, const char *name, int64_t count, const Tensor *x) {
    REQUIRE(b, tensor_count(factor) == count, "its %s is %s where [%" PRId64 "] is needed", name,
            shape_text(factor->shape).chars, count);
    Shape channels = channel_shape(b, x);
    if (count != channels.dims[1])
        factor = emit_expand(b, emit_reshape(b, factor, SHAPE(count, 1)), SHAPE(count, channels.dims[1] / count));
    return emit_reshape(b, factor, channels);
}

static void normalize_channels(Builder *b, OnnxNode *node, Tensor *x, int64_t groups, int64_t factor_count) {
    Tensor *scale = per_channel(b, onnx_input(node, 1), "scale", factor_count, x);
    Tensor *bias = per_channel(b, onnx_input(node, 2), "bias", factor_count, x);
    Moments moments = emit_moments(b, x, axes_from(2, x->shape.rank));
    if (groups != tensor_dim(x, 1)) moments = moments_of_groups(b, moments, groups);
    node->outputs[0] = emit_normalize(b, x, moments, scale, bias, onnx_float(node, "epsilon", 1e-5F));
}

// Exporters write a group normalisation as an instance normalisation of images reshaped to [samples, groups, rest].
// Returns the images' own shape in that case, since no strides give channels-last images the other.
static Shape shape_before_grouping(Tensor *x) {
    const Node *reshape = without_identities(x)->producer;
    if (!reshape || reshape->op != &op_reshape || x->shape.rank != 3 || !tensor_count(x)) return x->shape;
    Shape images = reshape->inputs[0]->shape;
    bool fits = images.rank >= 3 && images.dims[0] == tensor_dim(x, 0) && images.dims[1] % tensor_dim(x, 1) == 0;
    return fits ? images : x->shape;
}

static void import_instance_norm(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    int64_t channels = channel_count(b, node);
    normalize_channels(b, node, emit_reshape(b, x, shape_before_grouping(x)), channels, channels);
    node->outputs[0] = emit_reshape(b, node->outputs[0], x->shape);
}

// Before opset 21 the scale and the bias had one entry for each group.
static void import_group_norm(Builder *b, OnnxNode *node) {
    int64_t channels = channel_count(b, node), groups = onnx_required_int(node, "num_groups");
    REQUIRE(b, groups > 0 && groups <= channels && channels % groups == 0,
            "%" PRId64 " channels do not make %" PRId64 " groups", channels, groups);
    onnx_ignore(node, "stash_type"); // every float is computed as float32
    bool per_group = node->opset < 21 && tensor_count(onnx_input(node, 1)) != channels;
    normalize_channels(b, node, onnx_input(node, 0), groups, per_group ? groups : channels);
}

static void import_rms_norm(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0), *scale = onnx_input(node, 1);
    onnx_ignore(node, "stash_type");
    uint32_t axes = axes_from(onnx_axis(node, onnx_int(node, "axis", -1), x->shape.rank), x->shape.rank);
    Tensor *power = emit_shifted(b, emit_mean(b, MAP(b, MUL, x, x), axes), onnx_float(node, "epsilon", 1e-5F));
    Tensor *unit = MAP(b, MUL, x, MAP(b, DIV, emit_float(b, 1), MAP(b, SQRT, power)));
    node->outputs[0] = MAP(b, MUL, unit, emit_expand(b, scale, x->shape));
    onnx_declare(node, 0, scale->declared);
}

// A vector of zeros stays as it is.
static void import_lp_norm(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    int64_t p = onnx_int(node, "p", 2);
    REQUIRE(b, p == 1 || p == 2, "its p is %" PRId64 ", not 1 or 2", p);
    uint32_t axes = 1U << onnx_axis(node, onnx_int(node, "axis", -1), x->shape.rank);
    Tensor *length = p == 1 ? emit_l1_norm(b, x, axes) : emit_l2_norm(b, x, axes);
    Tensor *vanishes = MAP(b, EQUAL, length, emit_float(b, 0));
    node->outputs[0] = MAP(b, DIV, x, MAP(b, WHERE, vanishes, emit_float(b, 1), length));
}

// ONNX's definition adds epsilon to the deviation, not to the variance.
static void import_mean_variance_norm(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    Integers listed = onnx_attribute(node, "axes") ? onnx_ints(node, "axes") : (Integers){(int64_t[]){0, 2, 3}, 3};
    Moments moments =
        emit_moments(b, x, listed.count ? onnx_axes(node, listed, x->shape.rank) : axes_from(0, x->shape.rank));
    Tensor *deviation = emit_shifted(b, emit_root(b, moments.variance, 2), onnx_float(node, "epsilon", 1e-9F));
    node->outputs[0] = MAP(b, DIV, MAP(b, SUB, x, moments.mean), deviation);
}

static void import_local_response_norm(Builder *b, OnnxNode *node) {
    enum { WIDEST = 1 << 12 };
    Tensor *x = onnx_input(node, 0);
    int64_t channels = channel_count(b, node), size = onnx_required_int(node, "size");
    REQUIRE(b, size >= 1 && size <= WIDEST, "its size is %" PRId64 "; tutti allows 1 to %d", size, WIDEST);
    Tensor *squares = emit_place(b, MAP(b, MUL, x, x), 1, channels + size - 1, (size - 1) / 2, 1);
    Tensor *sum = emit_slice(b, squares, 1, 0, channels, 1);
    for (int64_t i = 1; i < size; i++) sum = MAP(b, ADD, sum, emit_slice(b, squares, 1, i, channels, 1));
    Tensor *mean = MAP(b, MUL, sum, emit_float(b, onnx_float(node, "alpha", 1e-4F) / (double)size));
    Tensor *base = emit_shifted(b, mean, onnx_float(node, "bias", 1));
    node->outputs[0] = MAP(b, MUL, x, emit_power(b, base, emit_float(b, -onnx_float(node, "beta", 0.75F))));
}

const OnnxOp norms_operators[] = {
    {"GroupNormalization", import_group_norm},
    {"InstanceNormalization", import_instance_norm},
    {"LpNormalization", import_lp_norm},
    {"LRN", import_local_response_norm},
    {"MeanVarianceNormalization", import_mean_variance_norm},
    {"RMSNormalization", import_rms_norm},
    {0},
};
