#include "tests/support/windows.h"

#include "base/memory.h"
#include "tests/support/support.h"

void test_random_axes(TestAxis axes[WINDOW_AXES]) {
    static const int64_t longest[WINDOW_AXES] = {90, 24, 9}; // by rank
    const int64_t rank = 1 + test_below(WINDOW_AXES);
    for (TestAxis *axis = axes; axis < axes + WINDOW_AXES; axis++) {
        *axis = (TestAxis){0};
        if (axis >= axes + rank) continue;
        axis->size = 1 + test_below(5);
        axis->stride = 1 + test_below(3);
        axis->dilation = 1 + test_below(3) / 2;
        axis->before = test_below(3);
        axis->after = test_below(3);
        const int64_t shortest = (axis->size - 1) * axis->dilation + 1 - axis->before - axis->after;
        axis->input = max64(1 + test_below(longest[rank - 1]), shortest);
    }
}

Window test_window(int64_t batch, const TestAxis axes[WINDOW_AXES]) {
    Window window = {batch, 0, {UNIT_AXIS, UNIT_AXIS, UNIT_AXIS}};
    while (window.rank < WINDOW_AXES && axes[window.rank].input) window.rank++;
    for (int64_t i = 0; i < window.rank; i++) {
        TestAxis a = axes[i];
        int64_t output = (a.before + a.input + a.after - (a.size - 1) * a.dilation - 1) / a.stride + 1;
        window.axes[WINDOW_AXES - window.rank + i] =
            (WindowAxis){a.input, output, a.size, a.stride, a.dilation, a.before};
    }
    return window;
}

int64_t test_pixel_under(const Window *window, int64_t output, int64_t tap) {
    int64_t pixel = 0, step = 1;
    for (int i = WINDOW_AXES - 1; i >= 0; i--) {
        WindowAxis a = window->axes[i];
        int64_t place = output % a.output * a.stride + tap % a.size * a.dilation - a.padding;
        if (place < 0 || place >= a.input) return -1;
        pixel += place * step;
        step *= a.input;
        output /= a.output;
        tap /= a.size;
    }
    return pixel + output * step;
}

static View image_view(const Window *window, int64_t channels, bool of_input) {
    Shape shape = SHAPE(window->batch, channels);
    for (int64_t i = WINDOW_AXES - window->rank; i < WINDOW_AXES; i++)
        shape.dims[shape.rank++] = of_input ? window->axes[i].input : window->axes[i].output;
    return view_dense(DTYPE_F32, shape, order_channels_last(shape.rank));
}

View test_input_view(const Window *window, int64_t channels) { return image_view(window, channels, true); }
View test_output_view(const Window *window, int64_t channels) { return image_view(window, channels, false); }

int64_t test_element(const View *images, int64_t pixel, int64_t channel) {
    int64_t pixels = shape_span(images->shape, 2, images->shape.rank);
    return (pixel / pixels * images->shape.dims[1] + channel) * pixels + pixel % pixels;
}
