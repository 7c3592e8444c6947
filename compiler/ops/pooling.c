// Pooling. Only the sum and the maximum over a window are primitives; the rest is elementwise.
#include "runtime/kernels/pooling.h"

#include <inttypes.h>

#include "compiler/ops/families.h"
#include "compiler/ops/statistics.h"
#include "compiler/ops/window.h"

static void infer_pool(Builder *b, Node *node) {
    const Tensor *x = node->inputs[0];
    REQUIRE(b, x->dtype == DTYPE_F32, "it takes floating-point numbers, not %s", dtype_name(x->declared));
    for (int i = 0; i < node->output_count; i++)
        set_output(node, i, DTYPE_F32, window_output_shape(node->params, x->shape.dims[1]));
}

static void infer_pool_gradient(Builder *b, Node *node) {
    (void)b;
    set_output(node, 0, DTYPE_F32, window_input_shape(node->params, node->inputs[0]->shape.dims[1]));
}

static void arrange_pool(Builder *b, Node *node) {
    AxisOrder order = order_channels_last(node->inputs[0]->shape.rank);
    for (int i = 0; i < node->input_count; i++) arrange_input(b, node, i, order);
    for (int i = 0; i < node->output_count; i++) arrange_output(node, i, order);
}

static double pool_flops(const Node *node) {
    const Window *window = node->params;
    return (double)(window_outputs(window) * node->inputs[0]->shape.dims[1]) * (double)window_taps(window);
}

static void describe_pool(const Node *node, Text *text) { window_describe(node->params, text); }

#define POOLING_OP(...)                                                                                                \
    { __VA_ARGS__, .arrange = arrange_pool, .flops = pool_flops, .describe = describe_pool }

static const Op op_sum_pool_gradient = POOLING_OP(.name = "SumPoolGradient", .infer = infer_pool_gradient);
static const Op op_max_pool_gradient = POOLING_OP(.name = "MaxPoolGradient", .infer = infer_pool_gradient);

static void sum_pool_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    dx[0] = EMIT(b, &op_sum_pool_gradient, (const Window *)node->params, dy[0]);
}

static void max_pool_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    if (dy[0]) dx[0] = EMIT(b, &op_max_pool_gradient, (const Window *)node->params, dy[0], node->outputs[1]);
}

static const Op op_sum_pool = POOLING_OP(.name = "SumPool", .infer = infer_pool, .gradient = sum_pool_gradient);
static const Op op_max_pool = POOLING_OP(.name = "MaxPool", .infer = infer_pool, .gradient = max_pool_gradient);

static Window pooling_window(Builder *b, const OnnxNode *node, Window *padded) {
    Integers sizes = onnx_ints(node, "kernel_shape");
    REQUIRE(b, sizes.count, "the attribute kernel_shape is missing");
    Window window = onnx_window(node, onnx_input(node, 0)->shape, sizes, padded);
    Shape kernel = builder_shape(b, sizes);
    REQUIRE(b, shape_count(kernel) <= MAX_POOL_TAPS, "kernel_shape is %s, but a window may hold at most %d elements",
            shape_text(kernel).chars, MAX_POOL_TAPS);
    return window;
}

static Tensor *times(Builder *b, Tensor *x, int64_t factor) { return MAP(b, MUL, x, emit_integer(b, factor)); }

// From the winning taps to ONNX's indices, which count through the whole input.
static Tensor *emit_indices(Builder *b, const Window *window, Tensor *winners, bool column_major) {
    Shape input = window_input_shape(window, winners->shape.dims[1]);
    Tensor *taps = emit_cast(b, winners, DTYPE_I64);
    Tensor *indices =
        MAP(b, ADD, times(b, emit_iota(b, input.dims[0], 0, input.rank), shape_span(input, 1, input.rank)),
            times(b, emit_iota(b, input.dims[1], 1, input.rank), shape_span(input, 2, input.rank)));
    for (int64_t i = input.rank - 1; i >= 2; i--) {
        const WindowAxis *axis = window_axis(window, i);
        Tensor *size = emit_integer(b, axis->size), *outputs = emit_iota(b, axis->output, i, input.rank);
        Tensor *origins = MAP(b, SUB, times(b, outputs, axis->stride), emit_integer(b, axis->padding));
        Tensor *places = MAP(b, ADD, origins, times(b, MAP(b, MOD, taps, size), axis->dilation));
        int64_t step = column_major ? shape_span(input, 2, i) : shape_span(input, i + 1, input.rank);
        indices = MAP(b, ADD, indices, times(b, places, step));
        taps = MAP(b, DIV, taps, size);
    }
    return indices;
}

static void import_max_pool(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    Window window = pooling_window(b, node, NULL);
    bool is_byte = x->declared == DTYPE_I8 || x->declared == DTYPE_U8; // the only integers that ONNX allows
    Node *pool =
        emit_node(b, &op_max_pool, TENSORS(is_byte ? emit_cast(b, x, DTYPE_F32) : x), 2, &window, sizeof window);
    node->outputs[0] = is_byte ? emit_cast(b, pool->outputs[0], DTYPE_I64) : pool->outputs[0];
    bool column_major = onnx_int(node, "storage_order", 0);
    if (!onnx_wants(node, 1)) return;
    node->outputs[1] = emit_indices(b, &window, pool->outputs[1], column_major);
    onnx_declare(node, 1, DTYPE_I64);
}

// How many taps of each window lie on the input.
static Tensor *emit_tap_counts(Builder *b, Window window) {
    bool all = true;
    for (int i = 0; i < WINDOW_AXES; i++) all &= !window.axes[i].padding && window_overhang(&window.axes[i]) <= 0;
    if (all) return emit_float(b, (double)window_taps(&window));
    window.batch = 1;
    return EMIT(b, &op_sum_pool, &window, emit_expand(b, emit_float(b, 1), window_input_shape(&window, 1)));
}

static void import_average_pool(Builder *b, OnnxNode *node) {
    Window padded, window = pooling_window(b, node, &padded);
    Tensor *sums = EMIT(b, &op_sum_pool, &window, onnx_input(node, 0));
    node->outputs[0] = MAP(b, DIV, sums, emit_tap_counts(b, onnx_int(node, "count_include_pad", 0) ? padded : window));
}

static double norm_order(Builder *b, const OnnxNode *node) {
    int64_t p = onnx_int(node, "p", 2);
    REQUIRE(b, p >= 1, "p is %" PRId64 ", but must be at least 1", p);
    return (double)p;
}

static Tensor *emit_norm_terms(Builder *b, Tensor *x, double p) {
    return emit_power(b, MAP(b, ABS, x), emit_float(b, p));
}

static void import_lp_pool(Builder *b, OnnxNode *node) {
    Window window = pooling_window(b, node, NULL);
    double p = norm_order(b, node);
    node->outputs[0] = emit_root(b, EMIT(b, &op_sum_pool, &window, emit_norm_terms(b, onnx_input(node, 0), p)), p);
}

static uint32_t image_axes(Builder *b, const Tensor *x) {
    REQUIRE(b, x->shape.rank >= 2, "the input is %s, but must start with [batch, channels]",
            shape_text(x->shape).chars);
    return axes_from(2, x->shape.rank);
}

static void import_global_average_pool(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    node->outputs[0] = emit_mean(b, x, image_axes(b, x));
}

// A reduction shares its gradient among ties, where PyTorch's pooling gives it all to the first.
static void import_global_max_pool(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    uint32_t axes = image_axes(b, x);
    int64_t pixels = shape_span(x->shape, 2, x->shape.rank);
    if (!axes || !pixels || pixels > MAX_POOL_TAPS) {
        node->outputs[0] = emit_reduce(b, REDUCE_MAX, x, axes);
        return;
    }
    Window window = {x->shape.dims[0], 1, {UNIT_AXIS, UNIT_AXIS, {pixels, 1, pixels, 1, 1, 0}}};
    Tensor *flat = emit_reshape(b, x, window_input_shape(&window, x->shape.dims[1]));
    Shape shape = x->shape;
    for (int64_t i = 2; i < shape.rank; i++) shape.dims[i] = 1;
    node->outputs[0] =
        emit_reshape(b, emit_node(b, &op_max_pool, &flat, 1, 2, &window, sizeof window)->outputs[0], shape);
}

static void import_global_lp_pool(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    double p = norm_order(b, node);
    uint32_t axes = image_axes(b, x);
    node->outputs[0] = emit_root(b, emit_reduce(b, REDUCE_SUM, emit_norm_terms(b, x, p), axes), p);
}

const OnnxOp pooling_operators[] = {
    {"AveragePool", import_average_pool},
    {"GlobalAveragePool", import_global_average_pool},
    {"GlobalLpPool", import_global_lp_pool, .since = 2},
    {"GlobalMaxPool", import_global_max_pool},
    {"LpPool", import_lp_pool, .since = 2},
    {"MaxPool", import_max_pool},
    {0},
};
