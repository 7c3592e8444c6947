// ONNX operators that only rearrange or select, and so become views.
#include <inttypes.h>

#include "compiler/onnx/import.h"
#include "compiler/ops/families.h"
#include "compiler/ops/primitives.h"

static void import_identity(Builder *b, OnnxNode *node) {
    (void)b;
    node->outputs[0] = onnx_input_or_sequence(node, 0);
}

// The batch size that a constant shape seems to have been written for, or 0 where there is no sign of another batch
// size.
static int64_t batch_in_shape(const Tensor *x, int64_t samples, Shape shape, int open_axis) {
    if (x->known || !tensor_count(x) || tensor_count(x) % samples) return 0;
    if (open_axis > 0) return x->shape.rank && tensor_dim(x, 0) == samples ? shape.dims[0] : 0;
    int64_t each_sample = tensor_count(x) / samples;
    return open_axis < 0 && shape_count(shape) % each_sample == 0 ? shape_count(shape) / each_sample : 0;
}

// An exporter writes x.view(1, -1), or a size that it took from the example, as a constant, though the model's batch
// axis is open. With a -1 in the shape the Reshape itself works, and a later node fails.
static void suspect_hidden_batch(Builder *b, OnnxNode *node, Shape shape, int open_axis) {
    bool batch_is_open = node->mode != MODE_RUN && !node->scope->compiled->model->fixed_batch;
    // A computed shape with a -1 may well start with a size that follows from the batch's.
    bool may_follow_batch = without_identities(onnx_input(node, 1))->producer && open_axis > 0 && shape.dims[0] != 1;
    if (!batch_is_open || may_follow_batch) return;
    int64_t batch = batch_in_shape(onnx_input(node, 0), node->samples, shape, open_axis);
    if (!batch || batch == node->samples) return;
    node->suspicion =
        arena_format(b->graph->arena,
                     "the constant shape of the Reshape \"%s\" seems to hold a batch size of %" PRId64
                     ", but this micro-batch has %" PRId64
                     " samples; export again with the size taken from the tensor, as in x.reshape(x.shape[0], -1), or "
                     "set batch.micro = %" PRId64 " and use whole micro-batches only",
                     node_label(node->proto), batch, node->samples, batch);
}

static void import_reshape(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    Integers dims = builder_integers(b, onnx_input(node, 1), "the shape");
    bool zero_copies = !onnx_int(node, "allowzero", 0);
    int open = -1;
    for (int i = 0; i < dims.count; i++) {
        if (dims.items[i] == 0 && zero_copies && i < x->shape.rank) dims.items[i] = x->shape.dims[i];
        if (dims.items[i] != -1) continue;
        REQUIRE(b, open < 0, "the shape has more than one -1, on axes %d and %d", open, i);
        dims.items[i] = 1;
        open = i;
    }
    Shape shape = builder_shape(b, dims);
    suspect_hidden_batch(b, node, shape, open);
    int64_t others = shape_count(shape);
    if (open >= 0) shape.dims[open] = others && tensor_count(x) % others == 0 ? tensor_count(x) / others : -1;
    node->outputs[0] = emit_reshape(b, x, shape);
}

static void import_flatten(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    int64_t axis = onnx_int(node, "axis", 1), rank = x->shape.rank;
    if (axis != rank) axis = onnx_axis(node, axis, rank);
    node->outputs[0] = emit_flatten(b, x, axis);
}

static void import_squeeze(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    uint32_t axes = onnx_axes(node, onnx_ints_or_input(node, "axes", 1), x->shape.rank), ones = 0;
    for (int i = 0; i < x->shape.rank; i++) ones |= (uint32_t)(x->shape.dims[i] == 1) << i;
    REQUIRE(b, !(axes & ~ones), "an axis to be squeezed out of %s is not of size 1", shape_text(x->shape).chars);
    node->outputs[0] = emit_drop_axes(b, x, axes ? axes : ones);
}

static void import_unsqueeze(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    REQUIRE(b, onnx_optional(node, 1) || onnx_attribute(node, "axes"), "it has no axes");
    Integers listed = onnx_ints_or_input(node, "axes", 1);
    Shape shape = x->shape;
    REQUIRE(b, shape.rank + listed.count <= MAX_RANK, "the result would have more than %d dimensions", MAX_RANK);
    uint32_t axes = onnx_axes(node, listed, shape.rank + listed.count);
    for (int i = 0; i < MAX_RANK; i++)
        if (axes >> i & 1) shape = shape_insert(shape, i, 1);
    node->outputs[0] = emit_reshape(b, x, shape);
}

static void import_transpose(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    Integers perm = onnx_ints(node, "perm");
    int64_t rank = x->shape.rank;
    REQUIRE(b, !perm.count || onnx_axes(node, perm, rank) == axes_from(0, rank),
            "perm has %d axes, and the input is %s", perm.count, shape_text(x->shape).chars);
    AxisOrder from = order_row_major();
    for (int i = 0; i < rank; i++)
        from.axes[i] = (int)(perm.count ? onnx_axis(node, perm.items[i], rank) : rank - 1 - i);
    node->outputs[0] = emit_transpose(b, x, from);
}

static void import_expand(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    Shape shape = builder_shape(b, builder_integers(b, onnx_input(node, 1), "the shape"));
    shape_broadcast(x->shape, shape, &shape); // where it cannot, the next line says so
    node->outputs[0] = emit_expand(b, x, shape);
}

static int64_t bounded(int64_t index, int64_t size, int64_t lowest, int64_t highest) {
    return min64(max64(index < 0 ? index + size : index, lowest), highest);
}

// As Python's x[start:end:step].
static Tensor *slice_axis(Builder *b, Tensor *x, int64_t axis, int64_t start, int64_t end, int64_t step) {
    REQUIRE(b, step, "a step is 0");
    step = min64(max64(step, -MAX_ELEMENTS), MAX_ELEMENTS);
    int64_t size = tensor_dim(x, axis), highest = step > 0 ? size : size - 1;
    start = bounded(start, size, 0, highest);
    end = bounded(end, size, step > 0 ? 0 : -1, highest);
    int64_t count = step > 0 ? divide_up(max64(end - start, 0), step) : divide_up(max64(start - end, 0), -step);
    return emit_slice(b, x, axis, start, count, step);
}

static void import_slice(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    REQUIRE(b, onnx_optional(node, 1) || onnx_attribute(node, "starts"), "it has no starts");
    Integers starts = onnx_ints_or_input(node, "starts", 1), ends = onnx_ints_or_input(node, "ends", 2);
    Integers axes = onnx_ints_or_input(node, "axes", 3), steps = onnx_ints_or_input(node, "steps", 4);
    REQUIRE(b,
            ends.count == starts.count && (!axes.count || axes.count == starts.count) &&
                (!steps.count || steps.count == starts.count),
            "starts, ends, axes and steps differ in length");
    onnx_axes(node, axes, x->shape.rank); // refuses a repeated one
    for (int i = 0; i < starts.count; i++) {
        int64_t axis = onnx_axis(node, axes.count ? axes.items[i] : i, x->shape.rank);
        x = slice_axis(b, x, axis, starts.items[i], ends.items[i], steps.count ? steps.items[i] : 1);
    }
    node->outputs[0] = x;
}

static void import_split(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    int64_t axis = onnx_axis(node, onnx_int(node, "axis", 0), x->shape.rank), size = tensor_dim(x, axis), start = 0;
    Integers sizes = onnx_ints_or_input(node, "split", 1);
    REQUIRE(b, !sizes.count || sizes.count == node->output_count, "%d sizes are given for %d outputs", sizes.count,
            node->output_count);
    int64_t stated = onnx_int(node, "num_outputs", node->output_count);
    REQUIRE(b, stated == node->output_count, "num_outputs is %" PRId64 ", and it has %d outputs", stated,
            node->output_count);
    for (int i = 0; i < node->output_count; i++) {
        int64_t count = sizes.count ? sizes.items[i] : min64(divide_up(size, node->output_count), size - start);
        REQUIRE(b, count >= 0 && count <= size, "a part of %" PRId64 " does not fit an axis of %" PRId64, count, size);
        node->outputs[i] = emit_slice(b, x, axis, start, count, 1);
        start += count;
    }
    REQUIRE(b, start == size, "the parts add up to %" PRId64 ", and the axis has %" PRId64, start, size);
}

const OnnxOp shape_operators[] = {
    {"Expand", import_expand, .stays_in_range = true},
    {"Flatten", import_flatten, .stays_in_range = true},
    {"Identity", import_identity, .stays_in_range = true},
    {"Reshape", import_reshape, .since = 5, .stays_in_range = true},
    {"Slice", import_slice, .stays_in_range = true},
    {"Split", import_split, .stays_in_range = true},
    {"Squeeze", import_squeeze, .stays_in_range = true},
    {"Transpose", import_transpose, .stays_in_range = true},
    {"Unsqueeze", import_unsqueeze, .stays_in_range = true},
    {0},
};
