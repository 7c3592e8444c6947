// Direct convolution, and pooling.
#include "runtime/gpu/kernels/families.h"
#include "runtime/kernels/conv.h"
#include "runtime/kernels/pooling.h"

static GpuWindow gpu_window(const Window *window) {
    GpuWindow result = {.taps = window_taps(window)};
    for (int i = 0; i < WINDOW_AXES; i++) {
        const WindowAxis *axis = &window->axes[i];
        result.input[i] = divisor_of(axis->input);
        result.output[i] = divisor_of(axis->output);
        result.size[i] = divisor_of(axis->size);
        result.stride[i] = divisor_of(axis->stride);
        result.dilation[i] = axis->dilation;
        result.padding[i] = axis->padding;
    }
    return result;
}

// With an empty source there is no term, and a Divisor cannot say so.
static bool clears_for_lack_of_terms(const Kernel *kernel, Dispatches *dispatches) {
    if (shape_count(kernel->views[0].shape) && shape_count(kernel->views[kernel->input_count - 1].shape)) return false;
    add_clear(dispatches, operand_of(kernel->input_count), view_bytes(&kernel->views[kernel->input_count]));
    return true;
}

static ConvArguments conv_arguments(const ConvParams *conv, bool is_input_gradient) {
    return (ConvArguments){.window = gpu_window(&conv->window),
                           .groups = divisor_of(conv->groups),
                           .source_channels = divisor_of(is_input_gradient ? conv->filters : conv->channels),
                           .result_channels = divisor_of(is_input_gradient ? conv->channels : conv->filters),
                           .pixels = is_input_gradient ? window_inputs(&conv->window) : window_outputs(&conv->window)};
}

// Whether so little of a tile would be used that a thread for each result does better.
static bool is_narrow(const ConvArguments *a) { return a->result_channels.value <= SMALL_TILE / 8; }

static const char *direction_choice(bool is_input_gradient) {
    return is_input_gradient ? "#define IS_INPUT_GRADIENT 1\n" : "#define IS_INPUT_GRADIENT 0\n";
}

// For `matrices` results of that many rows, and a column for each result channel of a group.
static Dispatch tiled(Dispatches *dispatches, ConvArguments *a, bool is_input_gradient, int64_t matrices,
                      int64_t rows) {
    int tile = choose_tile(dispatches, matrices, rows, a->result_channels.value);
    a->tiles = tile_grid(rows, a->result_channels.value, tile, tile);
    return (Dispatch){.file = "conv_tiles.cl",
                      .before =
                          arena_format(dispatches->arena, "%s#define TILE %d\n#define HAS_WHOLE_FOURS %d\n",
                                       direction_choice(is_input_gradient), tile, a->source_channels.value % 4 == 0),
                      .groups = matrices * tiles_of(a->tiles)};
}

// Copies them to [tap, source channel, group, result channel].
static DispatchOperand arrange_weights(const ConvParams *conv, bool is_input_gradient, Dispatches *dispatches) {
    enum { GROUP, FILTER, CHANNEL, TAP };
    Shape shape = SHAPE(conv->groups, conv->filters, conv->channels, window_taps(&conv->window));
    AxisOrder order =
        is_input_gradient ? (AxisOrder){{TAP, FILTER, GROUP, CHANNEL}} : (AxisOrder){{TAP, CHANNEL, GROUP, FILTER}};
    Strided arranged = {dispatch_take_scratch(dispatches, float_bytes(conv_weights(conv))),
                        view_dense(DTYPE_F32, shape, order)};
    add_copy(dispatches, (Strided){operand_of(CONV_W), view_row_major(DTYPE_F32, shape)}, arranged);
    return arranged.place;
}

// Both kernels have a source, the weights and a result, in that order.
static void convolve(const Kernel *kernel, Dispatches *dispatches, bool is_input_gradient) {
    const ConvParams *conv = kernel->params;
    if (clears_for_lack_of_terms(kernel, dispatches)) return;
    if (conv->algorithm == CONV_WINOGRAD) {
        add_winograd_convolution(kernel, dispatches, is_input_gradient);
        return;
    }
    ConvArguments a = conv_arguments(conv, is_input_gradient);
    DispatchOperand weights = arrange_weights(conv, is_input_gradient, dispatches);
    Dispatch code = {"conv.cl", .before = direction_choice(is_input_gradient),
                     .groups = groups_for(shape_count(kernel->views[CONV_Y].shape))};
    if (!is_narrow(&a)) code = tiled(dispatches, &a, is_input_gradient, conv->groups, a.pixels);
    dispatch_add(dispatches, (Dispatch){code.file, is_narrow(&a) ? "convolve_narrow" : "convolve", code.before,
                                        ARGUMENTS(ConvArguments, &a), .groups = code.groups,
                                        OPERANDS({CONV_X}, weights, {CONV_Y})});
}

static void conv(const Kernel *kernel, Dispatches *dispatches) {
    convolve(kernel, dispatches, /* is_input_gradient = */ false);
}

static void conv_input_gradient(const Kernel *kernel, Dispatches *dispatches) {
    convolve(kernel, dispatches, /* is_input_gradient = */ true);
}

static void add_weight_blocks(const ConvParams *conv, ConvArguments a, DispatchOperand blocks, Dispatches *dispatches) {
    const char *forward = direction_choice(/* is_input_gradient = */ false);
    Dispatch code = {"conv.cl", .before = forward, .groups = groups_for(a.blocks * conv_weights(conv))};
    if (!is_narrow(&a))
        code = tiled(dispatches, &a, /* is_input_gradient = */ false, a.blocks * conv->groups,
                     a.window.taps * conv->channels);
    dispatch_add(dispatches, (Dispatch){code.file, is_narrow(&a) ? "narrow_weight_blocks" : "weight_blocks",
                                        code.before, ARGUMENTS(ConvArguments, &a), .groups = code.groups,
                                        OPERANDS({CONV_WEIGHT_GRADIENT_X}, {CONV_WEIGHT_GRADIENT_DY}, blocks)});
    dispatch_add(dispatches,
                 (Dispatch){"conv.cl", "add_weight_blocks", forward, ARGUMENTS(ConvArguments, &a),
                            .groups = groups_for(conv_weights(conv)), OPERANDS(blocks, {CONV_WEIGHT_GRADIENT_DW})});
}

static void conv_weight_gradient(const Kernel *kernel, Dispatches *dispatches) {
    enum { PART_BLOCKS = CONV_PART_PIXELS / CONV_BLOCK_PIXELS };
    const ConvParams *conv = kernel->params;
    if (clears_for_lack_of_terms(kernel, dispatches)) return;
    if (conv->algorithm == CONV_WINOGRAD) {
        add_winograd_weight_gradient(kernel, dispatches);
        return;
    }
    ConvArguments a = conv_arguments(conv, /* is_input_gradient = */ false);
    const int64_t all = divide_up(a.pixels, CONV_BLOCK_PIXELS), block_bytes = float_bytes(conv_weights(conv));
    const int64_t round =
        min64(all, PART_BLOCKS * max64(dispatches->tuning->round_bytes / (PART_BLOCKS * block_bytes), 1));
    DispatchOperand blocks = dispatch_take_scratch(dispatches, round * block_bytes);
    for (a.first_block = 0; a.first_block < all; a.first_block += round) {
        a.blocks = min64(round, all - a.first_block);
        add_weight_blocks(conv, a, blocks, dispatches);
    }
}

static PoolArguments pool_arguments(const Kernel *kernel, bool has_winners) {
    const View *result = &kernel->views[kernel->input_count];
    return (PoolArguments){.count = shape_count(result->shape),
                           .has_winners = has_winners,
                           .channels = divisor_of(result->shape.dims[1]),
                           .window = gpu_window(kernel->params)};
}

// Where there are no winners, another operand stands in for them.
static void pool(const Kernel *kernel, Dispatches *dispatches) {
    PoolArguments a = pool_arguments(kernel, /* has_winners = */ kernel->output_count > 1);
    if (!shape_count(kernel->views[POOL_X].shape)) a.window.taps = 0;
    dispatch_add(dispatches,
                 (Dispatch){"pooling.cl", "pool", ARGUMENTS(PoolArguments, &a), .groups = groups_for(a.count),
                            OPERANDS({POOL_X}, {POOL_Y}, {a.has_winners ? MAX_POOL_WINNERS : POOL_Y})});
}

static void pool_gradient(const Kernel *kernel, Dispatches *dispatches) {
    if (clears_for_lack_of_terms(kernel, dispatches)) return;
    PoolArguments a = pool_arguments(kernel, /* has_winners = */ kernel->input_count > 1);
    dispatch_add(dispatches,
                 (Dispatch){"pooling.cl", "pool_gradient", ARGUMENTS(PoolArguments, &a), .groups = groups_for(a.count),
                            OPERANDS({MAX_POOL_GRADIENT_DY}, {kernel->input_count - 1}, {kernel->input_count})});
}

const GpuKernel gpu_window_kernels[] = {{"Conv", conv},
                                        {"ConvInputGradient", conv_input_gradient},
                                        {"ConvWeightGradient", conv_weight_gradient},
                                        {"MaxPool", pool},
                                        {"MaxPoolGradient", pool_gradient},
                                        {"SumPool", pool},
                                        {"SumPoolGradient", pool_gradient},
                                        {0}};
