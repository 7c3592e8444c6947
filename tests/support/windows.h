// tests/support/windows.h: sliding windows the slow way.
#pragma once

#include "base/shape.h"
#include "runtime/kernels/window.h"

// An axis as a model states it. A list of them ends at the first with no input.
typedef struct TestAxis {
    int64_t input, size, stride, dilation, before, after;
} TestAxis;

// Seeded axes of a seeded rank, with any stride, dilation and padding.
void test_random_axes(TestAxis axes[WINDOW_AXES]);
Window test_window(int64_t batch, const TestAxis axes[WINDOW_AXES]);
// The input pixel under a tap of an output pixel, or -1.
int64_t test_pixel_under(const Window *window, int64_t output, int64_t tap);
// Images with their channels last.
View test_input_view(const Window *window, int64_t channels);
View test_output_view(const Window *window, int64_t channels);
// Where a channel of a pixel stands among the images' values in row-major order.
int64_t test_element(const View *images, int64_t pixel, int64_t channel);
