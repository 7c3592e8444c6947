// Chooses the code for a convolution. Its algorithm is given, and no choice that is made here moves a bit.
#include "runtime/cpu/kernels/conv.h"

#include "runtime/cpu/kernels/families.h"

// Where x, w and y, or their gradients, are among each kernel's operands.
static const struct {
    int x, w, y;
} operands[CONV_DIRECTIONS] = {
    [CONV_FORWARD] = {.x = CONV_X, .w = CONV_W, .y = CONV_Y},
    [CONV_INPUT_GRADIENT] = {.x = CONV_INPUT_GRADIENT_DX, .w = CONV_INPUT_GRADIENT_W, .y = CONV_INPUT_GRADIENT_DY},
    [CONV_WEIGHT_GRADIENT] = {.x = CONV_WEIGHT_GRADIENT_X, .w = CONV_WEIGHT_GRADIENT_DW, .y = CONV_WEIGHT_GRADIENT_DY},
};

static bool is_pointwise(const ConvParams *params) {
    for (const WindowAxis *axis = params->window.axes; axis < params->window.axes + WINDOW_AXES; axis++)
        if (axis->size != 1 || axis->padding || window_overhang(axis) > 0) return false;
    return params->groups == 1;
}

static const ConvMethod *choose_method(const ConvParams *params, ConvDirection direction) {
    const bool sums_pixels = direction == CONV_WEIGHT_GRADIENT;
    if (params->algorithm == CONV_WINOGRAD) return sums_pixels ? &winograd_weight_gradient : &winograd_conv;
    if (is_pointwise(params)) return &pointwise_conv;
    if (depthwise_conv_applies(params)) return sums_pixels ? &depthwise_weight_gradient : &depthwise_conv;
    if (sums_pixels) return &direct_weight_gradient;
    return thin_conv_applies(params, direction) ? &thin_conv : &direct_conv;
}

static int64_t choose_group_width(const ConvParams *params) {
    const int64_t width = params->channels;
    bool has_code = width == DEPTHWISE || width == NARROW_GROUP || width == WIDER_GROUP;
    return has_code && params->filters == width && params->groups > 1 ? width : ONE_GROUP;
}

static Error *prepare_conv(CpuLaunch *launch, ConvDirection direction) {
    const ConvParams *params = launch->params;
    ConvChoice *choice = launch->state = ARENA_NEW(&launch->cpu->arena, ConvChoice, 1);
    for (int i = 0; i < launch->input_count; i++)
        if (shape_count(launch->views[i].shape) == 0) return NULL;
    choice->conv =
        (Conv){.cpu = launch->cpu, .params = params, .direction = direction, .group_width = choose_group_width(params)};
    choice->method = choose_method(params, direction);
    return choice->method->prepare(&choice->conv);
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

const CpuKernel KERNEL_FAMILY(conv)[] = {
    {.name = "Conv", .prepare = prepare_forward, .run = run_conv},
    {.name = "ConvInputGradient", .prepare = prepare_input_gradient, .run = run_conv},
    {.name = "ConvWeightGradient", .prepare = prepare_weight_gradient, .run = run_conv},
    {0},
};
