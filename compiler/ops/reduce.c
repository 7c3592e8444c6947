// Sums, products, extremes and moments over sets of axes.
#include "compiler/ops/emit.h"
#include "compiler/ops/families.h"

static Shape reduced_shape(Shape shape, uint32_t axes) {
    for (int i = 0; i < shape.rank; i++)
        if (axes >> i & 1) shape.dims[i] = 1;
    return shape;
}

static int64_t reduced_count(Shape shape, uint32_t axes) {
    int64_t count = 1;
    for (int i = 0; i < shape.rank; i++) count *= axes >> i & 1 ? shape.dims[i] : 1;
    return count;
}

static void infer_reduce(Builder *b, Node *node) {
    const ReduceParams *params = node->params;
    const Tensor *x = node->inputs[0];
    REQUIRE(b, x->dtype == DTYPE_F32 || (x->dtype == DTYPE_I64 && node->output_count == 1), "it does not apply to %s",
            dtype_name(x->declared));
    for (int i = 0; i < node->output_count; i++) set_output(node, i, x->dtype, reduced_shape(x->shape, params->axes));
}

// Fills in the extents, if the reduced axes are neighbours in this order.
static bool split_extents(Shape shape, AxisOrder order, ReduceParams *params) {
    params->outer = params->reduced = params->inner = 1;
    for (int i = 0; i < shape.rank; i++) {
        int64_t size = shape.dims[order.axes[i]];
        bool reduces = params->axes >> order.axes[i] & 1;
        if (reduces && size != 1 && params->inner != 1) return false;
        if (reduces)
            params->reduced *= size;
        else if (params->reduced == 1)
            params->outer *= size;
        else
            params->inner *= size;
    }
    return true;
}

static AxisOrder reduced_first(AxisOrder mixed, uint32_t axes, int64_t rank) {
    AxisOrder order = mixed;
    int next = 0;
    for (int i = 0; i < rank; i++)
        if (axes >> mixed.axes[i] & 1) order.axes[next++] = mixed.axes[i];
    for (int i = 0; i < rank; i++)
        if (!(axes >> mixed.axes[i] & 1)) order.axes[next++] = mixed.axes[i];
    return order;
}

static void arrange_reduce(Builder *b, Node *node) {
    ReduceParams params = *(const ReduceParams *)node->params;
    const Tensor *x = node->inputs[params.kind == REDUCE_CENTERED_DOT ? 1 : 0];
    AxisOrder order = view_order(&x->view);
    if (!split_extents(x->shape, order, &params)) {
        order = reduced_first(order, params.axes, x->shape.rank);
        split_extents(x->shape, order, &params);
    }
    node_set_params(b->graph, node, &params, sizeof params);
    for (int i = 0; i < node->input_count; i++) arrange_input(b, node, i, order);
    for (int i = 0; i < node->output_count; i++) arrange_output(node, i, order);
}

// The product of the others, which must not divide by a zero.
static Tensor *product_slope(Builder *b, Tensor *x, uint32_t axes) {
    Tensor *zero = emit_float(b, 0), *is_zero = MAP(b, EQUAL, x, zero), *own = emit_cast(b, is_zero, DTYPE_F32);
    Tensor *safe = MAP(b, WHERE, is_zero, emit_float(b, 1), x);
    Tensor *no_other_zero = MAP(b, EQUAL, emit_reduce(b, REDUCE_SUM, own, axes), own);
    return MAP(b, WHERE, no_other_zero, MAP(b, DIV, emit_reduce(b, REDUCE_PRODUCT, safe, axes), safe), zero);
}

static void reduce_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    const ReduceParams *params = node->params;
    Tensor *x = node->inputs[0], *y = node->outputs[0];
    if (params->kind == REDUCE_SUM) {
        dx[0] = emit_expand(b, dy[0], x->shape);
    } else if (params->kind == REDUCE_PRODUCT) {
        dx[0] = MAP(b, MUL, product_slope(b, x, params->axes), dy[0]);
    } else if (params->kind == REDUCE_MOMENTS) {
        double share = 1 / (double)reduced_count(x->shape, params->axes);
        Tensor *shift = dy[0] ? emit_scaled(b, dy[0], share) : emit_float(b, 0);
        dx[0] =
            dy[1] ? MAP(b, NORMALIZE, x, y, emit_scaled(b, dy[1], 2 * share), shift) : emit_expand(b, shift, x->shape);
    } else { // ties share the gradient
        Tensor *wins = emit_cast(b, MAP(b, EQUAL, x, y), DTYPE_F32);
        dx[0] = MAP(b, MUL, wins, MAP(b, DIV, dy[0], emit_reduce(b, REDUCE_SUM, wins, params->axes)));
    }
}

static double reduce_flops(const Node *node) { return (double)tensor_count(node->inputs[0]) * node->output_count; }

static void describe_reduce(const Node *node, Text *text) {
    static const char *const kinds[] = {"sum", "product", "max", "min", "moments", "centered sums"};
    text_add(text, "%s", kinds[((const ReduceParams *)node->params)->kind]);
}

static const Op op_reduce = {"Reduce",
                             .infer = infer_reduce,
                             .gradient = reduce_gradient,
                             .arrange = arrange_reduce,
                             .flops = reduce_flops,
                             .describe = describe_reduce};

Tensor *emit_reduce(Builder *b, ReduceKind kind, Tensor *x, uint32_t axes) {
    ReduceParams params = {kind, axes};
    return reduced_count(x->shape, axes) == 1 ? x : EMIT(b, &op_reduce, &params, x);
}

Tensor *emit_mean(Builder *b, Tensor *x, uint32_t axes) {
    return MAP(b, DIV, emit_reduce(b, REDUCE_SUM, x, axes), emit_like(b, x, (double)reduced_count(x->shape, axes)));
}

Tensor *emit_drop_axes(Builder *b, Tensor *x, uint32_t axes) {
    Shape shape = x->shape;
    for (int i = MAX_RANK - 1; i >= 0; i--)
        if (i < x->shape.rank && axes >> i & 1) shape = shape_remove(shape, i);
    return emit_reshape(b, x, shape);
}

// The axes of `whole` that broadcasting from `part` adds or stretches.
static uint32_t stretched_axes(Shape whole, Shape part) {
    uint32_t axes = 0;
    for (int64_t i = 0, added = whole.rank - part.rank; i < whole.rank; i++)
        if (i < added || part.dims[i - added] != whole.dims[i]) axes |= 1U << i;
    return axes;
}

// Adding the lowest bit carries through its neighbours, and so clears them.
static uint32_t first_run(uint32_t axes) { return axes & ~(axes + (axes & -axes)); }

// One run of neighbouring axes at a time, which a row-major tensor can do without a copy.
Tensor *emit_sum_to(Builder *b, Tensor *x, Shape shape) {
    uint32_t axes = stretched_axes(x->shape, shape);
    bool per_channel = x->shape.rank > 2 && axes == axes_but_channels(x->shape.rank); // likely channels-last
    while (axes) {
        uint32_t run = per_channel ? axes : first_run(axes);
        x = emit_reduce(b, REDUCE_SUM, x, run);
        axes &= ~run;
    }
    return emit_reshape(b, x, shape);
}

Moments emit_moments(Builder *b, Tensor *x, uint32_t axes) {
    ReduceParams params = {REDUCE_MOMENTS, axes};
    Node *node = emit_node(b, &op_reduce, &x, 1, 2, &params, sizeof params);
    return (Moments){node->outputs[0], node->outputs[1]};
}

void emit_centered_sums(Builder *b, Tensor *a, Tensor *x, Tensor *center, Tensor *sums[2]) {
    ReduceParams params = {REDUCE_CENTERED_DOT, stretched_axes(a->shape, center->shape)};
    Tensor *aligned = emit_reshape(b, center, reduced_shape(a->shape, params.axes));
    Node *node = emit_node(b, &op_reduce, TENSORS(a, emit_expand(b, x, a->shape), aligned), 2, &params, sizeof params);
    for (int i = 0; i < 2; i++) sums[i] = emit_reshape(b, node->outputs[i], center->shape);
}

enum { REDUCE_MEAN = -1 };

static void import_reduce(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0), *y = x->dtype == DTYPE_BOOL ? emit_cast(b, x, DTYPE_F32) : x;
    uint32_t axes = onnx_reduced_axes(node, x->shape.rank);
    y = node->op->variant == REDUCE_MEAN ? emit_mean(b, y, axes) : emit_reduce(b, node->op->variant, y, axes);
    if (x->dtype == DTYPE_BOOL) y = MAP(b, LESS, emit_float(b, 0), y);
    node->outputs[0] = onnx_int(node, "keepdims", 1) ? y : emit_drop_axes(b, y, axes);
}

const OnnxOp reduce_operators[] = {
    {"ReduceMax", import_reduce, REDUCE_MAX}, {"ReduceMean", import_reduce, REDUCE_MEAN},
    {"ReduceMin", import_reduce, REDUCE_MIN}, {"ReduceProd", import_reduce, REDUCE_PRODUCT},
    {"ReduceSum", import_reduce, REDUCE_SUM}, {0},
};
