// Chooses how to compute a convolution, by its shape alone.
#include "runtime/cpu/kernels/conv.h"

#include "runtime/cpu/kernels/families.h"

void gemm_in_blocks(const Product *product, Packed b) {
    enum { BLOCK_COLUMNS = 128 };
    int64_t depth = divide_up(product->depth, divide_up(product->depth, BLOCK_DEPTH));
    for (int64_t k = 0; k < product->depth; k += depth) {
        for (int64_t column = 0; column < product->columns; column += BLOCK_COLUMNS) {
            Product block = *product;
            block.columns = min64(BLOCK_COLUMNS, product->columns - column);
            block.depth = min64(depth, product->depth - k);
            block.a = matrix_from(product->a, 0, k);
            block.c += column;
            block.adds = product->adds || k > 0;
            const float *panel = b.data + column / TILE_COLUMNS * b.panel_stride;
            gemm_packed(&block, (Packed){panel + k * TILE_COLUMNS, b.panel_stride});
        }
    }
}

// The shapes where bench/conv.c finds our own methods faster than oneDNN's.
static bool ours_is_faster(const Conv *conv) {
    enum { FEW = 8, MANY = 32 }; // channels
    const ConvParams *params = conv->params;
    if (is_depthwise(params)) return conv->direction == CONV_WEIGHT_GRADIENT;
    if (params->groups > 1) return false;
    if (params->channels < FEW) return conv->direction == CONV_INPUT_GRADIENT;
    if (params->channels < MANY || params->filters < MANY) return false;
    const WindowAxis *last = &params->window.axes[WINDOW_AXES - 1];
    if (last->size == 1) return false;
    return conv->direction == CONV_WEIGHT_GRADIENT || last->stride > 1;
}

// Where x, w and y, or their gradients, are among each kernel's operands.
static const struct {
    int x, w, y;
} operands[CONV_DIRECTIONS] = {
    [CONV_FORWARD] = {.x = CONV_X, .w = CONV_W, .y = CONV_Y},
    [CONV_INPUT_GRADIENT] = {.x = CONV_INPUT_GRADIENT_DX, .w = CONV_INPUT_GRADIENT_W, .y = CONV_INPUT_GRADIENT_DY},
    [CONV_WEIGHT_GRADIENT] = {.x = CONV_WEIGHT_GRADIENT_X, .w = CONV_WEIGHT_GRADIENT_DW, .y = CONV_WEIGHT_GRADIENT_DY},
};

// Lets a method take the convolution, unless an earlier one has taken it.
static Error *offer(ConvChoice *choice, const ConvMethod *method) {
    if (choice->conv.plan) return NULL;
    choice->method = method;
    return method->prepare(&choice->conv);
}

static Error *prepare_conv(CpuLaunch *launch, ConvDirection direction) {
    enum { WORTH_A_PRODUCT = 64 * 64 }; // weights; with fewer, oneDNN is as fast
    ConvChoice *choice = launch->state = ARENA_NEW(&launch->cpu->arena, ConvChoice, 1);
    choice->conv = (Conv){.cpu = launch->cpu, .params = launch->params, .direction = direction};
    for (int i = 0; i < launch->input_count; i++)
        if (shape_count(launch->views[i].shape) == 0) return NULL;
    TRY(offer(choice, direction == CONV_WEIGHT_GRADIENT ? &winograd_weight_gradient : &winograd_conv));
    if (conv_weights(launch->params) >= WORTH_A_PRODUCT) TRY(offer(choice, &pointwise_conv));
    TRY(offer(choice, &narrow_conv));
    if (!ours_is_faster(&choice->conv)) TRY(offer(choice, &onednn_conv));
    TRY(offer(choice, &depthwise_conv));
    return offer(choice, &im2col_conv);
}

static Error *prepare_forward(CpuLaunch *launch) { return prepare_conv(launch, CONV_FORWARD); }
static Error *prepare_input_gradient(CpuLaunch *launch) { return prepare_conv(launch, CONV_INPUT_GRADIENT); }
static Error *prepare_weight_gradient(CpuLaunch *launch) { return prepare_conv(launch, CONV_WEIGHT_GRADIENT); }

static void run_conv(const CpuLaunch *launch) {
    const ConvChoice *choice = launch->state;
    if (!choice->method) { // every sum is empty
        int output = output_operand(launch, 0);
        memset(launch->data[output], 0, (size_t)view_bytes(&launch->views[output]));
        return;
    }
    Conv conv = choice->conv;
    conv.x = launch->data[operands[conv.direction].x];
    conv.w = launch->data[operands[conv.direction].w];
    conv.y = launch->data[operands[conv.direction].y];
    choice->method->run(&conv);
}

static void release_conv(void *state) {
    const ConvChoice *choice = state;
    if (choice->conv.plan && choice->method->release) choice->method->release(choice->conv.plan);
}

const CpuKernel KERNEL_FAMILY(conv)[] = {
    {.name = "Conv", .prepare = prepare_forward, .run = run_conv, .release = release_conv},
    {.name = "ConvInputGradient", .prepare = prepare_input_gradient, .run = run_conv, .release = release_conv},
    {.name = "ConvWeightGradient", .prepare = prepare_weight_gradient, .run = run_conv, .release = release_conv},
    {0},
};
