// runtime/reference/window.h: which pixels the taps of a window join. Pixels are numbered through the whole batch.
#pragma once

#include "runtime/kernels/window.h"

enum { NO_PIXEL = -1 };

// The input pixel under that tap of an output pixel, if any.
static inline int64_t input_under(const Window *window, int64_t output, int64_t tap) {
    int64_t input = 0, pixels = 1;
    for (int i = WINDOW_AXES - 1; i >= 0; i--) {
        const WindowAxis *axis = &window->axes[i];
        int64_t at = output % axis->output * axis->stride + tap % axis->size * axis->dilation - axis->padding;
        if (at < 0 || at >= axis->input) return NO_PIXEL;
        input += at * pixels;
        pixels *= axis->input;
        output /= axis->output;
        tap /= axis->size;
    }
    return output * pixels + input;
}

// The output pixel that lays that tap on an input pixel, if any.
static inline int64_t output_over(const Window *window, int64_t input, int64_t tap) {
    int64_t output = 0, pixels = 1;
    for (int i = WINDOW_AXES - 1; i >= 0; i--) {
        const WindowAxis *axis = &window->axes[i];
        int64_t distance = input % axis->input + axis->padding - tap % axis->size * axis->dilation;
        if (distance < 0 || distance % axis->stride != 0 || distance / axis->stride >= axis->output) return NO_PIXEL;
        output += distance / axis->stride * pixels;
        pixels *= axis->output;
        input /= axis->input;
        tap /= axis->size;
    }
    return input * pixels + output;
}
