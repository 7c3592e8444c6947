// Winograd's convolution: transforms into scratch, a product for each point, and a transform back.
#include "runtime/kernels/winograd.h"

#include "runtime/gpu/kernels/families.h"

enum { SPAN = WINOGRAD_TILE_SIDE + WINOGRAD_FILTER_SIDE - 1, POINTS = SPAN * SPAN };

// The images of operand `index`, cut into the tiles of operand `tiled`.
static WinogradArguments images_of(const Kernel *kernel, int index, int tiled) {
    enum { BATCH, CHANNELS, HEIGHT, WIDTH };
    const int64_t *own = kernel->views[index].shape.dims, *cut = kernel->views[tiled].shape.dims;
    WinogradArguments a = {.height = own[HEIGHT],
                           .width = own[WIDTH],
                           .channels = divisor_of(own[CHANNELS]),
                           .tiles_down = divisor_of(divide_up(cut[HEIGHT], WINOGRAD_TILE_SIDE)),
                           .tiles_across = divisor_of(divide_up(cut[WIDTH], WINOGRAD_TILE_SIDE))};
    a.tiles = cut[BATCH] * a.tiles_down.value * a.tiles_across.value;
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
    dispatch_add(dispatches, (Dispatch){"winograd.cl", function, ARGUMENTS(WinogradFilterArguments, &a),
                                        .groups = groups_for(a.filters * a.channels.value), OPERANDS(from, to)});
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

void add_winograd_convolution(const Kernel *kernel, Dispatches *dispatches, bool is_input_gradient) {
    const ConvParams *conv = kernel->params;
    const WindowAxis *down = &conv->window.axes[1], *across = &conv->window.axes[2];
    WinogradArguments source = images_of(kernel, CONV_X, CONV_Y), result = images_of(kernel, CONV_Y, CONV_Y);
    source.padding_above = is_input_gradient ? WINOGRAD_FILTER_SIDE - 1 - down->padding : down->padding;
    source.padding_before = is_input_gradient ? WINOGRAD_FILTER_SIDE - 1 - across->padding : across->padding;

    Strided filters = take_points(dispatches, SHAPE(POINTS, conv->filters, conv->channels));
    WinogradFilterArguments pairs = {conv->filters, divisor_of(conv->channels), .is_rotated = is_input_gradient};
    add_filter_transform(dispatches, "transform_filters", pairs, operand_of(CONV_W), filters.place);
    if (!is_input_gradient) filters = with_axes_swapped(filters, 1, 2);

    int64_t most = max64(dispatches->tuning->round_bytes / float_bytes(POINTS * (conv->channels + conv->filters)), 1);
    int64_t room = divide_up(result.tiles, divide_up(result.tiles, most)); // rounds of equal size
    Strided inputs = take_points(dispatches, SHAPE(POINTS, room, source.channels.value));
    Strided sums = take_points(dispatches, SHAPE(POINTS, room, result.channels.value));
    for (Round round = {.room = room}; round.first < result.tiles; round.first += room) {
        add_transform(dispatches, "transform_inputs", source, round, operand_of(CONV_X), inputs.place);
        add_product(dispatches, inputs, filters, sums);
        add_transform(dispatches, "write_tiles", result, round, sums.place, operand_of(CONV_Y));
    }
}

void add_winograd_weight_gradient(const Kernel *kernel, Dispatches *dispatches) {
    const ConvParams *conv = kernel->params;
    WinogradArguments x = images_of(kernel, CONV_WEIGHT_GRADIENT_X, CONV_WEIGHT_GRADIENT_DY);
    WinogradArguments dy = images_of(kernel, CONV_WEIGHT_GRADIENT_DY, CONV_WEIGHT_GRADIENT_DY);
    x.padding_above = conv->window.axes[1].padding;
    x.padding_before = conv->window.axes[2].padding;

    const int64_t part_tiles = min64(dy.tiles, WINOGRAD_PART_TILES), all = divide_up(dy.tiles, part_tiles);
    const int64_t part_floats =
        POINTS * (part_tiles * (conv->channels + conv->filters) + conv->channels * conv->filters);
    const int64_t parts =
        divide_up(all, divide_up(all, max64(dispatches->tuning->round_bytes / float_bytes(part_floats), 1)));
    Strided inputs = take_points(dispatches, SHAPE(POINTS, parts, part_tiles, conv->channels));
    Strided gradients = take_points(dispatches, SHAPE(POINTS, parts, part_tiles, conv->filters));
    Strided sums = take_points(dispatches, SHAPE(parts, POINTS, conv->filters, conv->channels));
    for (int64_t first = 0; first < all; first += parts) {
        Round round = {.first = first * part_tiles, .room = parts * part_tiles};
        add_transform(dispatches, "transform_inputs", x, round, operand_of(CONV_WEIGHT_GRADIENT_X), inputs.place);
        add_transform(dispatches, "transform_gradients", dy, round, operand_of(CONV_WEIGHT_GRADIENT_DY),
                      gradients.place);
        add_product(dispatches, with_axes_swapped(gradients, 2, 3), inputs, with_axes_swapped(sums, 0, 1));
        WinogradFilterArguments pairs = {conv->filters, divisor_of(conv->channels), .parts = min64(parts, all - first),
                                         .holds_earlier = first > 0};
        add_filter_transform(dispatches, "add_filter_parts", pairs, sums.place, operand_of(CONV_WEIGHT_GRADIENT_DW));
    }
}
