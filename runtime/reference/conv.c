// Direct convolution. y and dx hold the running sums of their own chains.
#include <string.h>

#include "runtime/reference/reference.h"
#include "runtime/reference/window.h"
#include "runtime/reference/winograd.h"

static void direct_forward(const ConvParams *conv, const float *x, const float *w, float *y) {
    const int64_t taps = window_taps(&conv->window), channels = conv->channels, filters = conv->filters;
    for (int64_t output = 0; output < window_outputs(&conv->window); output++, y += conv->groups * filters) {
        memset(y, 0, (size_t)(conv->groups * filters) * sizeof *y);
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t input = input_under(&conv->window, output, tap);
            if (input == NO_PIXEL) continue;
            for (int64_t filter = 0; filter < conv->groups * filters; filter++) {
                const float *group = x + (input * conv->groups + filter / filters) * channels;
                for (int64_t channel = 0; channel < channels; channel++)
                    y[filter] = fmaf(group[channel], w[(filter * channels + channel) * taps + tap], y[filter]);
            }
        }
        for (int64_t filter = 0; filter < conv->groups * filters; filter++) y[filter] = finish_sum(y[filter]);
    }
}

static void direct_input_gradient(const ConvParams *conv, const float *dy, const float *w, float *dx) {
    const int64_t taps = window_taps(&conv->window), channels = conv->channels, filters = conv->filters;
    for (int64_t input = 0; input < window_inputs(&conv->window); input++, dx += conv->groups * channels) {
        memset(dx, 0, (size_t)(conv->groups * channels) * sizeof *dx);
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t output = output_over(&conv->window, input, tap);
            if (output == NO_PIXEL) continue;
            for (int64_t filter = 0; filter < conv->groups * filters; filter++) {
                float *group = dx + filter / filters * channels, factor = dy[output * conv->groups * filters + filter];
                for (int64_t channel = 0; channel < channels; channel++)
                    group[channel] = fmaf(factor, w[(filter * channels + channel) * taps + tap], group[channel]);
            }
        }
        for (int64_t channel = 0; channel < conv->groups * channels; channel++) dx[channel] = finish_sum(dx[channel]);
    }
}

// Adds the part that begins at pixel `first` to the weights of one tap.
static void add_part(const ConvParams *conv, const float *x, const float *dy, float *dw, int64_t tap, int64_t first) {
    const int64_t pixels = min64(CONV_PART_PIXELS, window_outputs(&conv->window) - first);
    const int64_t channels = conv->channels, filters = conv->filters;
    int64_t inputs[CONV_PART_PIXELS];
    for (int64_t i = 0; i < pixels; i++) inputs[i] = input_under(&conv->window, first + i, tap);
    for (int64_t pair = 0; pair < conv->groups * filters * channels; pair++) {
        const int64_t filter = pair / channels, channel = filter / filters * channels + pair % channels;
        float part = 0;
        for (int64_t block = 0; block < pixels; block += CONV_BLOCK_PIXELS) {
            float chain = 0;
            for (int64_t i = block; i < min64(block + CONV_BLOCK_PIXELS, pixels); i++) {
                if (inputs[i] == NO_PIXEL) continue;
                chain = fmaf(x[inputs[i] * conv->groups * channels + channel],
                             dy[(first + i) * conv->groups * filters + filter], chain);
            }
            part = block == 0 ? finish_sum(chain) : part + finish_sum(chain);
        }
        float *sum = &dw[pair * window_taps(&conv->window) + tap];
        *sum = first == 0 ? part : *sum + part;
    }
}

static void direct_weight_gradient(const ConvParams *conv, const float *x, const float *dy, float *dw) {
    for (int64_t tap = 0; tap < window_taps(&conv->window); tap++)
        for (int64_t first = 0; first < window_outputs(&conv->window); first += CONV_PART_PIXELS)
            add_part(conv, x, dy, dw, tap, first);
}

static void forward(const CpuLaunch *launch) {
    const ConvParams *conv = launch->params;
    const float *x = launch->data[CONV_X], *w = launch->data[CONV_W];
    if (conv->algorithm == CONV_WINOGRAD)
        reference_winograd_forward(conv, x, w, launch->data[CONV_Y]);
    else
        direct_forward(conv, x, w, launch->data[CONV_Y]);
}

static void input_gradient(const CpuLaunch *launch) {
    const ConvParams *conv = launch->params;
    const float *dy = launch->data[CONV_INPUT_GRADIENT_DY], *w = launch->data[CONV_INPUT_GRADIENT_W];
    if (conv->algorithm == CONV_WINOGRAD)
        reference_winograd_input_gradient(conv, dy, w, launch->data[CONV_INPUT_GRADIENT_DX]);
    else
        direct_input_gradient(conv, dy, w, launch->data[CONV_INPUT_GRADIENT_DX]);
}

static void weight_gradient(const CpuLaunch *launch) {
    const ConvParams *conv = launch->params;
    const float *x = launch->data[CONV_WEIGHT_GRADIENT_X], *dy = launch->data[CONV_WEIGHT_GRADIENT_DY];
    float *dw = launch->data[CONV_WEIGHT_GRADIENT_DW];
    memset(dw, 0, (size_t)conv_weights(conv) * sizeof *dw); // what stays if there are no pixels
    if (conv->algorithm == CONV_WINOGRAD)
        reference_winograd_weight_gradient(conv, x, dy, dw);
    else
        direct_weight_gradient(conv, x, dy, dw);
}

const CpuKernel reference_conv_kernels[] = {
    {.name = "Conv", .run = forward},
    {.name = "ConvInputGradient", .run = input_gradient},
    {.name = "ConvWeightGradient", .run = weight_gradient},
    {0},
};
