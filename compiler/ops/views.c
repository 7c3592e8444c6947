// Primitives that look at the same memory in another way.
#include <inttypes.h>

#include "compiler/ops/primitives.h"

static void infer_reshape(Builder *b, Node *node) {
    const Shape *shape = node->params;
    const Tensor *x = node->inputs[0];
    REQUIRE(b, shape_is_valid(*shape) && shape_count(*shape) == tensor_count(x), "cannot reshape %s to %s",
            shape_text(x->shape).chars, shape_text(*shape).chars);
    set_output(node, 0, x->dtype, *shape);
}

static void reshape_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    dx[0] = emit_reshape(b, dy[0], node->inputs[0]->shape);
}

static void arrange_reshape(Builder *b, Node *node) {
    View view = view_row_major(node->outputs[0]->dtype, node->outputs[0]->shape);
    if (!view_reshape(&node->inputs[0]->view, view.shape, &view)) arrange_input(b, node, 0, order_row_major());
    arrange_view(node, &view, 0);
}

const Op op_reshape = {"Reshape", .infer = infer_reshape, .gradient = reshape_gradient, .arrange = arrange_reshape,
                       .is_view = true};
static const Op op_stop_gradient = {"StopGradient", .infer = infer_reshape, .arrange = arrange_reshape,
                                    .is_view = true};

Tensor *emit_same_entries(Builder *b, const Node *node, Tensor *from) {
    Tensor *inputs[] = {from, node->inputs[node->input_count - 1]}; // the second is for Gather's indices
    return emit_node(b, node->op, inputs, node->input_count, 1, node->params, node->params_size)->outputs[0];
}

void arrange_unchanged(Builder *b, Node *node) {
    (void)b;
    arrange_view(node, &node->inputs[0]->view, 0);
}

Tensor *emit_identity(Builder *b, Tensor *x) { return EMIT(b, &op_reshape, &x->shape, x); }
Tensor *emit_stop_gradient(Builder *b, Tensor *x) { return EMIT(b, &op_stop_gradient, &x->shape, x); }

Tensor *emit_reshape(Builder *b, Tensor *x, Shape shape) {
    return shape_equal(x->shape, shape) ? x : EMIT(b, &op_reshape, &shape, x);
}

Tensor *emit_flatten(Builder *b, Tensor *x, int64_t axis) {
    return emit_reshape(b, x, SHAPE(shape_span(x->shape, 0, axis), shape_span(x->shape, axis, x->shape.rank)));
}

Tensor *emit_unsqueeze(Builder *b, Tensor *x, int64_t axis) {
    REQUIRE(b, x->shape.rank < MAX_RANK, "a tensor would have more than %d dimensions", MAX_RANK);
    return emit_reshape(b, x, shape_insert(x->shape, axis, 1));
}

Tensor *without_identities(Tensor *tensor) {
    while (tensor->producer && tensor->producer->op == &op_reshape &&
           shape_equal(tensor->shape, tensor->producer->inputs[0]->shape))
        tensor = tensor->producer->inputs[0];
    return tensor;
}

static View transposed(const Node *node) {
    const AxisOrder *from = node->params;
    View view = node->inputs[0]->view;
    for (int i = 0; i < view.shape.rank; i++) {
        view.shape.dims[i] = node->inputs[0]->shape.dims[from->axes[i]];
        view.strides[i] = node->inputs[0]->strides[from->axes[i]];
    }
    return view;
}

static void infer_transpose(Builder *b, Node *node) {
    (void)b;
    set_output(node, 0, node->inputs[0]->dtype, transposed(node).shape);
}

static void transpose_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    AxisOrder back = order_row_major();
    for (int i = 0; i < dy[0]->shape.rank; i++) back.axes[((const AxisOrder *)node->params)->axes[i]] = i;
    dx[0] = emit_transpose(b, dy[0], back);
}

static void arrange_transpose(Builder *b, Node *node) {
    (void)b;
    View view = transposed(node);
    arrange_view(node, &view, 0);
}

const Op op_transpose = {"Transpose", .infer = infer_transpose, .gradient = transpose_gradient,
                         .arrange = arrange_transpose, .is_view = true};

Tensor *emit_transpose(Builder *b, Tensor *x, AxisOrder from) {
    bool moves = false;
    for (int i = 0; i < MAX_RANK; i++) {
        if (i >= x->shape.rank) from.axes[i] = i;
        moves |= from.axes[i] != i;
    }
    return moves ? EMIT(b, &op_transpose, &from, x) : x;
}

static int from_front(const Tensor *x, int64_t axis) { return (int)(axis < 0 ? axis + x->shape.rank : axis); }

Tensor *emit_swap_axes(Builder *b, Tensor *x, int64_t one, int64_t other) {
    AxisOrder from = order_row_major();
    from.axes[from_front(x, one)] = from_front(x, other);
    from.axes[from_front(x, other)] = from_front(x, one);
    return emit_transpose(b, x, from);
}

Tensor *emit_move_axis(Builder *b, Tensor *x, int64_t from, int64_t to) {
    AxisOrder order = order_row_major();
    int moved = from_front(x, from), place = from_front(x, to);
    for (int i = 0, next = 0; i < x->shape.rank; i++) {
        if (next == moved) next++;
        order.axes[i] = i == place ? moved : next++;
    }
    return emit_transpose(b, x, order);
}

static void infer_expand(Builder *b, Node *node) {
    const Shape *shape = node->params;
    const Tensor *x = node->inputs[0];
    Shape both;
    REQUIRE(b, shape_broadcast(x->shape, *shape, &both) && shape_equal(both, *shape), "cannot broadcast %s to %s",
            shape_text(x->shape).chars, shape_text(*shape).chars);
    set_output(node, 0, x->dtype, *shape);
}

static void expand_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    dx[0] = emit_sum_to(b, dy[0], node->inputs[0]->shape);
}

static void arrange_expand(Builder *b, Node *node) {
    (void)b;
    View view = view_broadcast(&node->inputs[0]->view, node->outputs[0]->shape);
    arrange_view(node, &view, 0);
}

static const Op op_expand = {"Expand", .infer = infer_expand, .gradient = expand_gradient, .arrange = arrange_expand,
                             .is_view = true};

Tensor *emit_expand(Builder *b, Tensor *x, Shape shape) {
    return shape_equal(x->shape, shape) ? x : EMIT(b, &op_expand, &shape, x);
}

static void infer_slice(Builder *b, Node *node) {
    const SliceParams *slice = node->params;
    Shape shape = node->inputs[0]->shape;
    int64_t size = shape.dims[slice->axis], last = slice->start + (slice->count - 1) * slice->step;
    REQUIRE(b, !slice->count || (min64(slice->start, last) >= 0 && max64(slice->start, last) < size),
            "entries %" PRId64 " to %" PRId64 " are not all on an axis of %" PRId64, slice->start, last, size);
    shape.dims[slice->axis] = slice->count;
    set_output(node, 0, node->inputs[0]->dtype, shape);
}

static void slice_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    const SliceParams *slice = node->params;
    dx[0] = emit_place(b, dy[0], slice->axis, tensor_dim(node->inputs[0], slice->axis), slice->start, slice->step);
}

static void arrange_slice(Builder *b, Node *node) {
    (void)b;
    const SliceParams *slice = node->params;
    View view = node->inputs[0]->view;
    view.shape = node->outputs[0]->shape;
    view.strides[slice->axis] *= slice->step;
    arrange_view(node, &view, slice->start * node->inputs[0]->strides[slice->axis]);
}

static void describe_slice(const Node *node, Text *text) {
    const SliceParams *slice = node->params;
    text_add(text, "axis %" PRId64 " from %" PRId64, slice->axis, slice->start);
}

static const Op op_slice = {"Slice",
                            .infer = infer_slice,
                            .gradient = slice_gradient,
                            .arrange = arrange_slice,
                            .describe = describe_slice,
                            .is_view = true};

Tensor *emit_slice(Builder *b, Tensor *x, int64_t axis, int64_t start, int64_t count, int64_t step) {
    SliceParams slice = {axis, count ? start : 0, count, count > 1 ? step : 1};
    bool whole = slice.start == 0 && slice.step == 1 && count == tensor_dim(x, axis);
    return whole ? x : EMIT(b, &op_slice, &slice, x);
}

Tensor *emit_pick(Builder *b, Tensor *x, int64_t axis, int64_t index) {
    return emit_reshape(b, emit_slice(b, x, axis, index, 1, 1), shape_remove(x->shape, axis));
}
