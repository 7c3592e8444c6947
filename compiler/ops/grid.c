// AffineGrid and GridSample: reading an image at coordinates that the model computes. A coordinate goes from -1 to 1
// across the image, and a point lists its coordinates from the image's last axis to its first.
#include "compiler/ops/emit.h"
#include "compiler/ops/families.h"

// The coordinates of the pixels along one axis of a tensor of that rank.
static Tensor *pixel_coordinates(Builder *b, int64_t length, int64_t axis, int64_t rank, bool aligns_corners) {
    Tensor *index = emit_cast(b, emit_iota(b, length, axis, rank), DTYPE_F32);
    double span = (double)(aligns_corners ? max64(length - 1, 1) : length);
    return MAP(b, DIV, emit_shifted(b, emit_scaled(b, index, 2), (double)(1 - length)), emit_float(b, span));
}

static void import_affine_grid(Builder *b, OnnxNode *node) {
    Tensor *theta = onnx_input(node, 0);
    Shape image = builder_shape(b, builder_integers(b, onnx_input(node, 1), "size"));
    int64_t axes = image.rank - 2;
    REQUIRE(b, (axes == 2 || axes == 3) && shape_equal(theta->shape, SHAPE(image.dims[0], axes, axes + 1)),
            "theta %s does not go with images of %s", shape_text(theta->shape).chars, shape_text(image).chars);
    bool aligns_corners = onnx_int(node, "align_corners", 0);
    for (int i = 0; i < axes; i++) theta = emit_unsqueeze(b, theta, 1);
    int64_t last = theta->shape.rank - 1;
    Tensor *grid = emit_pick(b, theta, last, axes);
    for (int64_t i = 0; i < axes; i++) {
        Tensor *along = pixel_coordinates(b, image.dims[image.rank - 1 - i], axes - i, image.rank, aligns_corners);
        grid = MAP(b, ADD, grid, MAP(b, MUL, emit_pick(b, theta, last, i), along));
    }
    node->outputs[0] = grid;
}

typedef enum Outside { OUTSIDE_ZEROS, OUTSIDE_BORDER, OUTSIDE_REFLECTION } Outside;

typedef struct Sampling {
    int tap_count; // the pixels that a point reads along each axis: 1 for nearest, 2 for linear, 4 for cubic
    Outside outside;
    bool aligns_corners;
} Sampling;

// The pixels that each point reads, and their shares of it. Both are [batch, points, taps].
typedef struct Taps {
    Tensor *pixels, *weights;
} Taps;

static Sampling read_sampling(const OnnxNode *node) {
    static const char *const modes[] = {"linear", "nearest", "cubic", NULL};
    static const char *const old_modes[] = {"bilinear", "nearest", "bicubic", NULL};
    static const int tap_counts[] = {2, 1, 4};
    return (Sampling){
        .tap_count = tap_counts[onnx_choice(node, "mode", node->opset < 20 ? old_modes : modes)],
        .outside = onnx_choice(node, "padding_mode", (const char *[]){"zeros", "border", "reflection", NULL}),
        .aligns_corners = onnx_int(node, "align_corners", 0),
    };
}

// Keys' cubic convolution with a = -0.75: (d - 1)(1.25 d^2 - d - 1) up to a distance of 1, then -0.75 (d - 1)(d - 2)^2.
static Tensor *cubic_weights(Builder *b, Tensor *distance) {
    Tensor *near = emit_shifted(b, MAP(b, MUL, distance, emit_shifted(b, emit_scaled(b, distance, 1.25), -1)), -1);
    Tensor *from_two = emit_shifted(b, distance, -2), *far = emit_scaled(b, MAP(b, MUL, from_two, from_two), -0.75);
    Tensor *is_near = MAP(b, LESS_EQUAL, distance, emit_float(b, 1));
    return MAP(b, MUL, emit_shifted(b, distance, -1), MAP(b, WHERE, is_near, near, far));
}

// The pixels are floats here, and may lie outside the image.
static Taps taps_around(Builder *b, Tensor *position, int tap_count) {
    if (tap_count == 1) return (Taps){MAP(b, ROUND, position), emit_filled(b, DTYPE_F32, position->shape, 1)};
    int64_t first = 1 - tap_count / 2;
    Tensor *offsets = emit_shifted(b, emit_cast(b, emit_iota(b, tap_count, 0, 1), DTYPE_F32), (double)first);
    Tensor *pixels = MAP(b, ADD, MAP(b, FLOOR, position), offsets);
    // Abs would have no slope where a point lies exactly on a pixel.
    Tensor *side = MAP(b, SIGN, emit_shifted(b, offsets, -0.5));
    Tensor *distance = MAP(b, MUL, MAP(b, SUB, pixels, position), side);
    return (Taps){pixels, tap_count == 2 ? MAP(b, SUB, emit_float(b, 1), distance) : cubic_weights(b, distance)};
}

// The mirrors stand on the outermost pixels where corners are aligned, and else on the image's edges.
static Tensor *reflected(Builder *b, Tensor *pixels, int64_t length, bool aligns_corners) {
    double period = 2 * (double)(aligns_corners ? length - 1 : length);
    Tensor *phase = MAP(b, MOD, pixels, emit_float(b, period));
    return MAP(b, MIN, phase, MAP(b, SUB, emit_float(b, aligns_corners ? period : period - 1), phase));
}

// `coordinates` is [batch, points, 1].
static Taps taps_along_axis(Builder *b, Tensor *coordinates, int64_t length, Sampling how) {
    double half_span = (double)(how.aligns_corners ? length - 1 : length) / 2;
    Tensor *position = emit_scaled(b, emit_shifted(b, coordinates, 1), half_span);
    Taps taps = taps_around(b, how.aligns_corners ? position : emit_shifted(b, position, -0.5), how.tap_count);
    Tensor *zero = emit_float(b, 0), *last = emit_float(b, (double)(length - 1));
    if (how.outside == OUTSIDE_BORDER) taps.pixels = MAP(b, MIN, MAP(b, MAX, taps.pixels, zero), last);
    if (how.outside == OUTSIDE_REFLECTION) taps.pixels = reflected(b, taps.pixels, length, how.aligns_corners);
    Tensor *inside = MAP(b, AND, MAP(b, LESS_EQUAL, zero, taps.pixels), MAP(b, LESS_EQUAL, taps.pixels, last));
    if (how.outside == OUTSIDE_ZEROS) taps.weights = MAP(b, MUL, taps.weights, emit_cast(b, inside, DTYPE_F32));
    taps.pixels = emit_cast(b, MAP(b, WHERE, inside, taps.pixels, zero), DTYPE_I64);
    return taps;
}

// Combines each of x's taps with each of y's.
static Tensor *all_pairs(Builder *b, MapCode code, Tensor *x, Tensor *y) {
    Tensor *pairs = emit_map(b, code, TENSORS(emit_unsqueeze(b, x, 3), emit_unsqueeze(b, y, 2)));
    return emit_reshape(b, pairs, SHAPE(tensor_dim(pairs, 0), tensor_dim(pairs, 1), shape_span(pairs->shape, 2, 4)));
}

static void import_grid_sample(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0), *grid = onnx_input(node, 1);
    int64_t rank = x->shape.rank, axes = rank - 2;
    REQUIRE(b,
            axes >= 1 && grid->shape.rank == rank && tensor_dim(grid, 0) == tensor_dim(x, 0) &&
                tensor_dim(grid, -1) == axes,
            "the grid %s does not go with the images %s", shape_text(grid->shape).chars, shape_text(x->shape).chars);
    Sampling how = read_sampling(node);
    int64_t batch = tensor_dim(x, 0);
    Tensor *points = emit_reshape(b, grid, SHAPE(batch, shape_span(grid->shape, 1, rank - 1), axes));
    Taps all = {emit_iota(b, batch, 0, 3), emit_filled(b, DTYPE_F32, SHAPE(1, 1, 1), 1)};
    for (int64_t i = 0; i < axes; i++) {
        int64_t length = tensor_dim(x, 2 + i);
        Taps own = taps_along_axis(b, emit_slice(b, points, 2, axes - 1 - i, 1, 1), length, how);
        all.pixels = all_pairs(b, MAP_ADD, emit_scaled(b, all.pixels, (double)length), own.pixels);
        all.weights = all_pairs(b, MAP_MUL, all.weights, own.weights);
    }
    Tensor *table = emit_flatten(b, emit_move_axis(b, emit_cast(b, x, DTYPE_F32), 1, -1), rank - 1);
    Tensor *terms = MAP(b, MUL, emit_gather(b, table, all.pixels, 0), emit_unsqueeze(b, all.weights, 3));
    Shape channels_last = grid->shape;
    channels_last.dims[rank - 1] = tensor_dim(x, 1);
    Tensor *y = emit_reshape(b, emit_reduce(b, REDUCE_SUM, terms, 1U << 2), channels_last);
    node->outputs[0] = emit_cast(b, emit_move_axis(b, y, -1, 1), x->dtype);
}

const OnnxOp grid_operators[] = {{"AffineGrid", import_affine_grid}, {"GridSample", import_grid_sample}, {0}};
