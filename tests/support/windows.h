// tests/support/windows.h: sliding windows the slow way, and running their kernels on every device.
#pragma once

#include "runtime/device.h"
#include "runtime/kernels/window.h"

// An axis as a model states it. A list of them ends at the first with no input.
typedef struct TestAxis {
    int64_t input, size, stride, dilation, before, after;
} TestAxis;

Window test_window(int64_t batch, const TestAxis axes[WINDOW_AXES]);
// The input pixel under a tap of an output pixel, or -1.
int64_t test_pixel_under(const Window *window, int64_t output, int64_t tap);
View test_input_view(const Window *window, int64_t channels);
View test_output_view(const Window *window, int64_t channels);

// Runs a kernel of float32 operands on each usable instruction set, with 1, 2 and 3 threads. The threads must agree
// bit for bit, and each output with `expected` to within `tolerance` times its largest expected magnitude.
void expect_window_kernel(const Kernel *kernel, float *const *inputs, double *const *expected, double tolerance,
                          const char *row);
