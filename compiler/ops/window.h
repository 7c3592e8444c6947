// compiler/ops/window.h: what convolution and pooling share: ONNX's attributes for a sliding window, and its shapes.
#pragma once

#include "compiler/onnx/onnx_node.h"
#include "runtime/kernels/window.h"

// The window over an input of [batch, channels, ...], with one of `sizes` for each further axis. `padded`, if given,
// receives the same window over an input that includes the padding.
Window onnx_window(const OnnxNode *node, Shape input, Integers sizes, Window *padded);
// The window of the convolution that has this output, from the attributes of its transpose.
Window onnx_transposed_window(const OnnxNode *node, Shape output, Integers sizes);

// The axis of the window that slides along a tensor's `axis`, which is at least 2.
static inline const WindowAxis *window_axis(const Window *window, int64_t axis) {
    return &window->axes[WINDOW_AXES - window->rank + axis - 2];
}

Shape window_input_shape(const Window *window, int64_t channels);
Shape window_output_shape(const Window *window, int64_t channels);
void window_describe(const Window *window, Text *text);
