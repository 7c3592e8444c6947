// runtime/kernels/conv.h: convolution and its two gradients, on float32.
#pragma once

#include "runtime/kernels/window.h"

// "Conv": (x, w) -> y
// "ConvInputGradient": (dy, w) -> dx
// "ConvWeightGradient": (x, dy) -> dw
// x and y are images of groups * channels and of groups * filters channels. w is row-major
// [groups * filters, channels, taps...].
typedef struct ConvParams {
    Window window;
    int64_t groups;
    int64_t channels, filters; // of one group
} ConvParams;

static inline int64_t conv_weights(const ConvParams *conv) {
    return conv->groups * conv->filters * conv->channels * window_taps(&conv->window);
}

// Of the plain sum, in any of the three kernels.
static inline double conv_flops(const ConvParams *conv) {
    return 2 * (double)window_outputs(&conv->window) * (double)conv_weights(conv);
}
