// runtime/kernels/window.h: a window that slides over a batch of images, as convolution and pooling share it.
//
// Images have the shape [batch, channels, ...], but in memory they are dense with their channels last. A pixel is all
// the channels at one position, and pixels are numbered through the whole batch. A tap is one position of the window:
// a 3 by 3 filter has nine.
#pragma once

#include <stdint.h>

enum { WINDOW_AXES = 3 };

// Tap t of output o lies on input o * stride + t * dilation - padding. Taps outside the input are left out.
typedef struct WindowAxis {
    int64_t input, output; // lengths
    int64_t size, stride, dilation, padding;
} WindowAxis;

#define UNIT_AXIS ((WindowAxis){.input = 1, .output = 1, .size = 1, .stride = 1, .dilation = 1})

// The images' own axes are the last `rank`; any before them are UNIT_AXIS. Taps are numbered in row-major order.
typedef struct Window {
    int64_t batch, rank;
    WindowAxis axes[WINDOW_AXES];
} Window;

// How many inputs the window covers, from its first tap to its last.
static inline int64_t window_extent(const WindowAxis *axis) { return (axis->size - 1) * axis->dilation + 1; }
// How far the last tap of the last output lies past the input; negative where it stops short.
static inline int64_t window_overhang(const WindowAxis *axis) {
    return (axis->output - 1) * axis->stride + window_extent(axis) - axis->padding - axis->input;
}

static inline int64_t window_taps(const Window *w) { return w->axes[0].size * w->axes[1].size * w->axes[2].size; }
// Pixels of the whole batch.
static inline int64_t window_inputs(const Window *w) {
    return w->batch * w->axes[0].input * w->axes[1].input * w->axes[2].input;
}
static inline int64_t window_outputs(const Window *w) {
    return w->batch * w->axes[0].output * w->axes[1].output * w->axes[2].output;
}
