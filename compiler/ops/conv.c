// Convolution, and its gradients, which are convolutions of other kinds.
#include "runtime/kernels/conv.h"

#include <inttypes.h>

#include "compiler/ops/emit.h"
#include "compiler/ops/families.h"
#include "compiler/ops/window.h"
#include "runtime/kernels/winograd.h"

static const Op op_conv, op_conv_input_gradient;

static Shape weight_shape(const ConvParams *conv) {
    Shape shape = {2 + conv->window.rank, {conv->groups * conv->filters, conv->channels}};
    for (int64_t i = 2; i < shape.rank; i++) shape.dims[i] = window_axis(&conv->window, i)->size;
    return shape;
}

static void infer_conv(Builder *b, Node *node) {
    const ConvParams *conv = node->params;
    for (int i = 0; i < node->input_count; i++)
        REQUIRE(b, node->inputs[i]->dtype == DTYPE_F32, "it takes floating-point numbers, not %s",
                dtype_name(node->inputs[i]->declared));
    Shape shape = weight_shape(conv);
    if (node->op == &op_conv) shape = window_output_shape(&conv->window, conv->groups * conv->filters);
    if (node->op == &op_conv_input_gradient) shape = window_input_shape(&conv->window, conv->groups * conv->channels);
    set_output(node, 0, DTYPE_F32, shape);
}

static void arrange_with_weights(Builder *b, Node *node) {
    AxisOrder images = order_channels_last(node->inputs[0]->shape.rank);
    arrange_input(b, node, 0, images);
    arrange_input(b, node, 1, order_row_major());
    arrange_output(node, 0, images);
}

static void arrange_weight_gradient(Builder *b, Node *node) {
    for (int i = 0; i < node->input_count; i++)
        arrange_input(b, node, i, order_channels_last(node->inputs[i]->shape.rank));
    arrange_output(node, 0, order_row_major());
}

static double count_flops(const Node *node) { return conv_flops(node->params); }

static void describe_conv(const Node *node, Text *text) {
    const ConvParams *conv = node->params;
    window_describe(&conv->window, text);
    if (conv->groups > 1) text_add(text, " groups=%" PRId64, conv->groups);
    if (conv->algorithm == CONV_WINOGRAD) text_add(text, " winograd");
}

static const Op op_conv_weight_gradient = {
    .name = "ConvWeightGradient",
    .infer = infer_conv,
    .arrange = arrange_weight_gradient,
    .flops = count_flops,
    .describe = describe_conv,
};

static void conv_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    const ConvParams *conv = node->params;
    Tensor *x = node->inputs[0], *w = node->inputs[1];
    if (x->needs_gradient) dx[0] = EMIT(b, &op_conv_input_gradient, conv, dy[0], w);
    if (w->needs_gradient) dx[1] = EMIT(b, &op_conv_weight_gradient, conv, x, dy[0]);
}

static void transposed_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    const ConvParams *conv = node->params;
    Tensor *x = node->inputs[0], *w = node->inputs[1];
    if (x->needs_gradient) dx[0] = EMIT(b, &op_conv, conv, dy[0], w);
    if (w->needs_gradient) dx[1] = EMIT(b, &op_conv_weight_gradient, conv, dy[0], x);
}

static const Op op_conv = {
    .name = "Conv",
    .infer = infer_conv,
    .gradient = conv_gradient,
    .arrange = arrange_with_weights,
    .flops = count_flops,
    .describe = describe_conv,
};

static const Op op_conv_input_gradient = {
    .name = "ConvInputGradient",
    .infer = infer_conv,
    .gradient = transposed_gradient,
    .arrange = arrange_with_weights,
    .flops = count_flops,
    .describe = describe_conv,
};

static Integers kernel_sizes(Builder *b, const OnnxNode *node, const Tensor *x, Tensor *w) {
    REQUIRE(b, w->shape.rank == x->shape.rank && w->shape.rank > 2,
            "the input is %s and the weights are %s, but they need the same number of axes, at least 3",
            shape_text(x->shape).chars, shape_text(w->shape).chars);
    Integers sizes = {w->shape.dims + 2, (int)w->shape.rank - 2}, stated = onnx_ints(node, "kernel_shape");
    REQUIRE(b, !stated.count || shape_equal(builder_shape(b, stated), builder_shape(b, sizes)),
            "kernel_shape is %s, but the weights are %s", shape_text(builder_shape(b, stated)).chars,
            shape_text(w->shape).chars);
    return sizes;
}

static Tensor *add_bias(Builder *b, Tensor *y, Tensor *bias) {
    Shape per_channel = SHAPE(y->shape.dims[1]);
    REQUIRE(b, shape_equal(bias->shape, per_channel), "the bias is %s, but the output's channels call for %s",
            shape_text(bias->shape).chars, shape_text(per_channel).chars);
    while (per_channel.rank < y->shape.rank - 1) per_channel = shape_insert(per_channel, 1, 1);
    return MAP(b, ADD, y, emit_reshape(b, bias, per_channel));
}

// The choice moves bits, so it looks at one sample alone: a sample's result must not depend on the size of its batch.
static ConvAlgorithm choose_algorithm(const ConvParams *conv) {
    // In pixels of direct convolution. A tile's 36 products cost as much as 4 pixels, and its transforms half as much
    // again. The filters' transform is shared by a batch, which is taken to have 8 samples.
    enum { TILE_COST = 6, FILTERS_COST = 9 };
    if (!winograd_applies(conv)) return CONV_DIRECT;
    const WindowAxis *axes = conv->window.axes;
    double tiles = (double)axes[0].output + (double)(axes[0].size - 1), pixels = (double)axes[0].output; // of a stack
    for (int i = 1; i < WINDOW_AXES; i++) {
        tiles *= (double)divide_up(axes[i].output, WINOGRAD_TILE_SIDE);
        pixels *= (double)axes[i].output;
    }
    return tiles * TILE_COST + FILTERS_COST <= pixels ? CONV_WINOGRAD : CONV_DIRECT;
}

enum { PLAIN, TRANSPOSED };

// A transposed convolution is the input gradient of the plain one that has the same weights.
static void import_conv(Builder *b, OnnxNode *node) {
    bool transposed = node->op->variant == TRANSPOSED;
    Tensor *x = onnx_input(node, 0), *w = onnx_input(node, 1), *bias = onnx_optional(node, 2);
    Integers sizes = kernel_sizes(b, node, x, w);
    int64_t groups = onnx_int(node, "group", 1), all_filters = w->shape.dims[0];
    REQUIRE(b, groups >= 1 && groups <= max64(all_filters, 1) && all_filters % groups == 0,
            "group is %" PRId64 ", which does not divide the first axis of the weights %s", groups,
            shape_text(w->shape).chars);
    ConvParams conv = {transposed ? onnx_transposed_window(node, x->shape, sizes)
                                  : onnx_window(node, x->shape, sizes, NULL),
                       groups, w->shape.dims[1], all_filters / groups};
    int64_t channels = groups * (transposed ? conv.filters : conv.channels);
    REQUIRE(b, x->shape.dims[1] == channels,
            "the input %s has %" PRId64 " channels, but weights %s with group = %" PRId64 " take %" PRId64,
            shape_text(x->shape).chars, x->shape.dims[1], shape_text(w->shape).chars, groups, channels);
    conv.algorithm = choose_algorithm(&conv);
    Tensor *y = EMIT(b, transposed ? &op_conv_input_gradient : &op_conv, &conv, x, w);
    node->outputs[0] = bias ? add_bias(b, y, bias) : y;
}

const OnnxOp conv_operators[] = {
    {"Conv", import_conv, PLAIN, .reads = {[1] = READ_AS_MATRIX, READ_AS_MATRIX}},
    {"ConvTranspose", import_conv, TRANSPOSED, .reads = {[1] = READ_AS_MATRIX, READ_AS_MATRIX}},
    {0},
};
