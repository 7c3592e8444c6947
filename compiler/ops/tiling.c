// Operators that repeat a tensor, or trade its channels for blocks of pixels.
#include <inttypes.h>

#include "compiler/ops/emit.h"
#include "compiler/ops/families.h"
#include "compiler/ops/window.h"

static Tensor *repeat_axis(Builder *b, Tensor *x, int64_t axis, int64_t times) {
    Shape shape = x->shape;
    int64_t outer = shape_span(shape, 0, axis), run = shape_span(shape, axis, shape.rank);
    REQUIRE(b, shape_is_valid(SHAPE(outer, times, run)) && shape_is_valid(SHAPE(times, shape.dims[axis])),
            "%s cannot be repeated %" PRId64 " times", shape_text(shape).chars, times);
    shape.dims[axis] *= times;
    return emit_reshape(b, emit_expand(b, emit_reshape(b, x, SHAPE(outer, 1, run)), SHAPE(outer, times, run)), shape);
}

static void import_tile(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    Integers repeats = builder_integers(b, onnx_input(node, 1), "repeats");
    REQUIRE(b, repeats.count == x->shape.rank, "%d repeats are given for %s", repeats.count,
            shape_text(x->shape).chars);
    for (int i = repeats.count - 1; i >= 0; i--)
        if (repeats.items[i] != 1) x = repeat_axis(b, x, i, repeats.items[i]);
    node->outputs[0] = x;
}

typedef struct Blocks {
    int64_t batch, channels, height, width, side;
    bool channel_first; // the deep tensor's channels go by channel and then by place in the block
} Blocks;

static Blocks read_blocks(Builder *b, const OnnxNode *node) {
    enum { LONGEST_SIDE = 1 << 12 };
    Shape shape = onnx_input(node, 0)->shape;
    int64_t side = onnx_required_int(node, "blocksize");
    REQUIRE(b, shape.rank == 4, "it needs [N,C,H,W], not %s", shape_text(shape).chars);
    REQUIRE(b, side >= 1 && side <= LONGEST_SIDE, "blocksize is %" PRId64 ", not 1 to %d", side, LONGEST_SIDE);
    bool channel_first = onnx_choice(node, "mode", (const char *[]){"DCR", "CRD", NULL});
    return (Blocks){shape.dims[0], shape.dims[1], shape.dims[2], shape.dims[3], side, channel_first};
}

static void import_depth_to_space(Builder *b, OnnxNode *node) {
    Blocks in = read_blocks(b, node);
    int64_t side = in.side, channels = in.channels / (side * side);
    REQUIRE(b, in.channels % (side * side) == 0, "%" PRId64 " channels do not fill blocks of blocksize %" PRId64,
            in.channels, side);
    Shape split = in.channel_first ? SHAPE(in.batch, channels, side, side, in.height, in.width)
                                   : SHAPE(in.batch, side, side, channels, in.height, in.width);
    AxisOrder from = in.channel_first ? (AxisOrder){{0, 1, 4, 2, 5, 3}} : (AxisOrder){{0, 3, 4, 1, 5, 2}};
    Tensor *y = emit_transpose(b, emit_reshape(b, onnx_input(node, 0), split), from);
    node->outputs[0] = emit_reshape(b, y, SHAPE(in.batch, channels, in.height * side, in.width * side));
}

static void import_space_to_depth(Builder *b, OnnxNode *node) {
    Blocks in = read_blocks(b, node);
    int64_t side = in.side, height = in.height / side, width = in.width / side;
    REQUIRE(b, in.height % side == 0 && in.width % side == 0,
            "%" PRId64 " x %" PRId64 " pixels do not divide into blocks of blocksize %" PRId64, in.height, in.width,
            side);
    Tensor *split = emit_reshape(b, onnx_input(node, 0), SHAPE(in.batch, in.channels, height, side, width, side));
    AxisOrder from = in.channel_first ? (AxisOrder){{0, 1, 3, 5, 2, 4}} : (AxisOrder){{0, 3, 5, 1, 2, 4}};
    Tensor *y = emit_transpose(b, split, from);
    node->outputs[0] = emit_reshape(b, y, SHAPE(in.batch, in.channels * side * side, height, width));
}

// The pixel that each tap of each window lies on, as a vector. The window has no padding.
static Tensor *emit_tap_pixels(Builder *b, const Window *window) {
    int64_t rank = window->rank;
    Tensor *pixels = emit_integer(b, 0);
    for (int64_t i = 0; i < rank; i++) {
        const WindowAxis *axis = window_axis(window, 2 + i);
        Tensor *taps = emit_scaled(b, emit_iota(b, axis->size, i, 2 * rank), (double)axis->dilation);
        Tensor *starts = emit_scaled(b, emit_iota(b, axis->output, rank + i, 2 * rank), (double)axis->stride);
        pixels = MAP(b, ADD, emit_scaled(b, pixels, (double)axis->input), MAP(b, ADD, taps, starts));
    }
    return emit_reshape(b, pixels, SHAPE(tensor_count(pixels)));
}

// One channel of one image, from its sizes.
static Shape lone_image(Builder *b, Integers sizes) {
    REQUIRE(b, sizes.count >= 1 && sizes.count <= WINDOW_AXES, "image_shape has %d axes; tutti allows 1 to %d",
            sizes.count, WINDOW_AXES);
    return shape_insert(shape_insert(builder_shape(b, sizes), 0, 1), 0, 1);
}

// PyTorch's fold: x is [batch, channels * taps, windows], and each entry is added to the pixel that its tap lies on.
static void import_col2im(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    REQUIRE(b, x->dtype == DTYPE_F32, "it does not apply to %s", dtype_name(x->declared));
    Shape image = lone_image(b, builder_integers(b, onnx_input(node, 1), "image_shape"));
    Integers block = builder_integers(b, onnx_input(node, 2), "block_shape");
    Window padded, window = onnx_window(node, image, block, &padded);
    Shape canvas = window_input_shape(&padded, 1);
    REQUIRE(b, shape_is_valid(canvas), "the padded image would be %s", shape_text(canvas).chars);
    int64_t taps = shape_count(builder_shape(b, block)), windows = window_outputs(&window);
    REQUIRE(b, x->shape.rank == 3 && tensor_dim(x, 1) % taps == 0 && tensor_dim(x, 2) == windows,
            "its input is %s, where [batch, channels * %" PRId64 ", %" PRId64 "] is needed", shape_text(x->shape).chars,
            taps, windows);

    Tensor *pixels = emit_tap_pixels(b, &padded);
    int64_t batch = tensor_dim(x, 0), channels = tensor_dim(x, 1) / taps;
    Tensor *entries = emit_reshape(b, x, SHAPE(batch, channels, tensor_count(pixels)));
    Tensor *y = emit_scatter_add(b, entries, pixels, 2, shape_count(canvas));
    padded.batch = batch;
    y = emit_reshape(b, y, window_input_shape(&padded, channels));
    for (int64_t i = 2; i < image.rank; i++)
        y = emit_slice(b, y, i, window_axis(&window, i)->padding, image.dims[i], 1);
    node->outputs[0] = y;
}

const OnnxOp tiling_operators[] = {
    {"Col2Im", import_col2im},
    {"DepthToSpace", import_depth_to_space},
    {"SpaceToDepth", import_space_to_depth},
    {"Tile", import_tile, .since = 6},
    {0},
};
