// runtime/kernels/conv.h: convolution and its two gradients, on float32.
#pragma once

#include "runtime/kernels/window.h"

// x is a batch of images with groups * channels channels, and y one with groups * filters channels. The weights w are
// row-major [groups * filters, channels, taps...]. dx, dy and dw are their gradients, and have the same layouts.

// "Conv": each output channel is the sum of x * w over the window's taps and over the channels of its group.
enum { CONV_X, CONV_W, CONV_Y };
// "ConvInputGradient": dx from dy and w.
enum { CONV_INPUT_GRADIENT_DY, CONV_INPUT_GRADIENT_W, CONV_INPUT_GRADIENT_DX };
// "ConvWeightGradient": dw from x and dy.
enum { CONV_WEIGHT_GRADIENT_X, CONV_WEIGHT_GRADIENT_DY, CONV_WEIGHT_GRADIENT_DW };

typedef struct ConvParams {
    Window window;
    int64_t groups;
    int64_t channels, filters; // of one group
} ConvParams;

static inline int64_t conv_weights(const ConvParams *conv) {
    return conv->groups * conv->filters * conv->channels * window_taps(&conv->window);
}

// The floating-point operations of direct convolution, which are the same for all three kernels.
static inline double conv_flops(const ConvParams *conv) {
    return 2 * (double)window_outputs(&conv->window) * (double)conv_weights(conv);
}
