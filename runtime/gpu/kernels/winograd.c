// Winograd's convolution: transforms into scratch, a product for each point, and a transform back.
#include "runtime/kernels/winograd.h"

#include "runtime/gpu/kernels/families.h"

enum { SPAN = WINOGRAD_TILE_SIDE + WINOGRAD_FILTER_SIDE - 1, POINTS = SPAN * SPAN };

// The images of x or of y, under the tiles of y or, for dx, of x.
static WinogradArguments images_of(const ConvParams *conv, bool is_x, bool is_for_dx) {
    const WindowAxis *axes = conv->window.axes;
    const WinogradTiling tiling = winograd_tiling(&conv->window, is_for_dx);
    WinogradArguments a = {.planes = is_x ? axes[0].input : axes[0].output,
                           .height = is_x ? axes[1].input : axes[1].output,
                           .width = is_x ? axes[2].input : axes[2].output,
                           .channels = divisor_of(is_x ? conv->channels : conv->filters),
                           .tiles_down = divisor_of(tiling.down),
                           .tiles_across = divisor_of(tiling.across),
                           .stack = divisor_of(tiling.stack),
                           .tiles = tiling.tiles};
    if (is_x == is_for_dx) return a;
    a.padding_ahead = winograd_padding(&axes[0], is_for_dx);
    a.padding_above = winograd_padding(&axes[1], is_for_dx);
    a.padding_before = winograd_padding(&axes[2], is_for_dx);
    a.tiles += tiling.layers - 1; // for the last tile's other layers
    return a;
}

// The tiles that are transformed at once.
typedef struct Round {
    int64_t first, room;
} Round;

static void add_transform(Dispatches *dispatches, const char *function, WinogradArguments images, Round round,
                          DispatchOperand from, DispatchOperand to) {
    images.tiles = min64(round.room, images.tiles - round.first);
    images.first_tile = round.first;
    images.room = round.room;
    dispatch_add(dispatches, (Dispatch){"winograd.cl", function, ARGUMENTS(WinogradArguments, &images),
                                        .groups = groups_for(round.room * images.channels.value), OPERANDS(from, to)});
}

static void add_filter_transform(Dispatches *dispatches, const char *function, WinogradFilterArguments a,
                                 DispatchOperand from, DispatchOperand to) {
    dispatch_add(dispatches,
                 (Dispatch){"winograd.cl", function, ARGUMENTS(WinogradFilterArguments, &a),
                            .groups = groups_for(a.filters * a.channels.value * a.layers.value), OPERANDS(from, to)});
}

static Strided take_points(Dispatches *dispatches, Shape shape) {
    return (Strided){dispatch_take_scratch(dispatches, float_bytes(shape_count(shape))),
                     view_row_major(DTYPE_F32, shape)};
}

static Strided with_axes_swapped(Strided x, int a, int b) {
    Strided swapped = x;
    swapped.view.shape.dims[a] = x.view.shape.dims[b];
    swapped.view.shape.dims[b] = x.view.shape.dims[a];
    swapped.view.strides[a] = x.view.strides[b];
    swapped.view.strides[b] = x.view.strides[a];
    return swapped;
}

// Transformed inputs as [point, tile, the channels of all its layers]. Each row overlaps the next, and the last reaches
// layers - 1 tiles further.
static Strided take_inputs(Dispatches *dispatches, int64_t tiles, int64_t layers, int64_t channels) {
    Strided inputs = take_points(dispatches, SHAPE(POINTS, tiles + layers - 1, channels));
    inputs.view.shape = SHAPE(POINTS, tiles, layers * channels);
    return inputs;
}

static Round with_layers(Round round, int64_t layers) { return (Round){round.first, round.room + layers - 1}; }

// Divides the tiles of [point, tile, any] into that many parts.
static Strided in_parts(Strided x, int64_t parts) {
    const View flat = x.view;
    const int64_t part_tiles = flat.shape.dims[1] / parts;
    x.view = (View){.dtype = DTYPE_F32,
                    .shape = SHAPE(POINTS, parts, part_tiles, flat.shape.dims[2]),
                    .strides = {flat.strides[0], part_tiles * flat.strides[1], flat.strides[1], flat.strides[2]}};
    return x;
}

void add_winograd_convolution(const Kernel *kernel, Dispatches *dispatches, bool is_input_gradient) {
    const ConvParams *conv = kernel->params;
    const int64_t layers = conv->window.axes[0].size;
    WinogradArguments source = images_of(conv, !is_input_gradient, is_input_gradient);
    WinogradArguments result = images_of(conv, is_input_gradient, is_input_gradient);

    Strided filters =
        take_points(dispatches, is_input_gradient ? SHAPE(POINTS, layers * conv->filters, conv->channels)
                                                  : SHAPE(POINTS, conv->filters, layers * conv->channels));
    WinogradFilterArguments squares = {conv->filters, divisor_of(conv->channels), divisor_of(layers),
                                       .is_rotated = is_input_gradient};
    add_filter_transform(dispatches, "transform_filters", squares, operand_of(CONV_W), filters.place);
    if (!is_input_gradient) filters = with_axes_swapped(filters, 1, 2);

    int64_t most = max64(dispatches->tuning->round_bytes / float_bytes(POINTS * (conv->channels + conv->filters)), 1);
    int64_t room = divide_up(result.tiles, divide_up(result.tiles, most)); // rounds of equal size
    Strided inputs = take_inputs(dispatches, room, layers, source.channels.value);
    Strided sums = take_points(dispatches, SHAPE(POINTS, room, result.channels.value));
    for (Round round = {.room = room}; round.first < result.tiles; round.first += room) {
        add_transform(dispatches, "transform_inputs", source, with_layers(round, layers), operand_of(CONV_X),
                      inputs.place);
        add_product(dispatches, inputs, filters, sums);
        add_transform(dispatches, "write_tiles", result, round, sums.place, operand_of(CONV_Y));
    }
}

void add_winograd_weight_gradient(const Kernel *kernel, Dispatches *dispatches) {
    const ConvParams *conv = kernel->params;
    const int64_t layers = conv->window.axes[0].size;
    WinogradArguments x = images_of(conv, /* is_x = */ true, /* is_for_dx = */ false);
    WinogradArguments dy = images_of(conv, /* is_x = */ false, /* is_for_dx = */ false);

    const int64_t part_tiles = min64(dy.tiles, WINOGRAD_PART_TILES), all = divide_up(dy.tiles, part_tiles);
    const int64_t part_floats =
        POINTS * (part_tiles * (conv->channels + conv->filters) + layers * conv->channels * conv->filters);
    const int64_t parts =
        divide_up(all, divide_up(all, max64(dispatches->tuning->round_bytes / float_bytes(part_floats), 1)));
    Strided inputs = in_parts(take_inputs(dispatches, parts * part_tiles, layers, conv->channels), parts);
    Strided gradients = take_points(dispatches, SHAPE(POINTS, parts, part_tiles, conv->filters));
    Strided sums = take_points(dispatches, SHAPE(parts, POINTS, conv->filters, layers * conv->channels));
    for (int64_t first = 0; first < all; first += parts) {
        Round round = {.first = first * part_tiles, .room = parts * part_tiles};
        add_transform(dispatches, "transform_inputs", x, with_layers(round, layers), operand_of(CONV_WEIGHT_GRADIENT_X),
                      inputs.place);
        add_transform(dispatches, "transform_gradients", dy, round, operand_of(CONV_WEIGHT_GRADIENT_DY),
                      gradients.place);
        add_product(dispatches, with_axes_swapped(gradients, 2, 3), inputs, with_axes_swapped(sums, 0, 1));
        WinogradFilterArguments squares = {conv->filters, divisor_of(conv->channels), divisor_of(layers),
                                           .parts = min64(parts, all - first), .holds_earlier = first > 0};
        add_filter_transform(dispatches, "add_filter_parts", squares, sums.place, operand_of(CONV_WEIGHT_GRADIENT_DW));
    }
}
