// runtime/kernels/conv.h: convolution and its two gradients, on float32.
//
// There are two algorithms, which round differently. So the compiler chooses, and a device obeys. winograd.h states
// Winograd's. In the direct one, with the chains of arithmetic.h:
//
// - An element of y is one chain of x * w: over the taps, and within each tap over the channels of its group.
// - An element of dx is one chain of dy * w: over the taps that some output lays on its pixel, and within each tap over
//   the filters of its group.
// - An element of dw sums x * dy over the pixels of y, which are cut into parts of CONV_PART_PIXELS, and those into
//   blocks of CONV_BLOCK_PIXELS. A block is one chain. A part is its first block, with the others added in order, and
//   the result is the first part, with the others added in order. So blocks can be computed side by side, and the sum
//   can be cut between parts.
//
// Taps, channels, filters and pixels all count upward. A device may skip a term whose x or dy lies outside its image,
// or take that factor as 0, and it may fill up a block with a dy of 0. That matters only where the other factor is
// infinite or NaN: then devices may differ in which results are NaN.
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

enum { CONV_BLOCK_PIXELS = 256, CONV_PART_PIXELS = 8 * CONV_BLOCK_PIXELS };

typedef enum ConvAlgorithm { CONV_DIRECT, CONV_WINOGRAD } ConvAlgorithm;

typedef struct ConvParams {
    Window window;
    int64_t groups;
    int64_t channels, filters; // of one group
    ConvAlgorithm algorithm;
} ConvParams;

static inline int64_t conv_weights(const ConvParams *conv) {
    return conv->groups * conv->filters * conv->channels * window_taps(&conv->window);
}

// The floating-point operations of direct convolution, which are the same for all three kernels.
static inline double conv_flops(const ConvParams *conv) {
    return 2 * (double)window_outputs(&conv->window) * (double)conv_weights(conv);
}
