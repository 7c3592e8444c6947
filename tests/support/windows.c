#include "tests/support/windows.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/support.h"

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

enum { MOST_OPERANDS = 3, MOST_THREADS = 3 };

// Each operand gets a block of exactly its size, for the sanitizer. The second launch meets used scratch.
static void run_on(const char *set, int threads, const Kernel *kernel, float *const *inputs, void **operands) {
    Device *device = NULL;
    void *prepared = NULL;
    assert_ok(cpu_device_create(threads, set, &device));
    assert_ok(device->ops->prepare(device, kernel, &prepared));
    for (int i = 0; i < kernel->input_count + kernel->output_count; i++) {
        size_t bytes = (size_t)view_bytes(&kernel->views[i]);
        operands[i] = memset(allocate(bytes, 1), 0xFF, bytes); // NaN
        if (i < kernel->input_count) memcpy(operands[i], inputs[i], bytes);
    }
    for (int launch = 0; launch < min_int(threads, 2); launch++)
        assert_ok(device->ops->launch(device, prepared, operands));
    device_destroy(device);
}

static void expect_near(const float *got, const double *expected, int64_t count, double tolerance, const char *label) {
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        if (isfinite(expected[i])) largest = fmax(largest, fabs(expected[i]));
    for (int64_t i = 0; i < count; i++) {
        if (got[i] == expected[i] || fabs(got[i] - expected[i]) <= tolerance * largest) continue;
        if (isnan(got[i]) && isnan(expected[i])) continue;
        cr_expect_fail("%s: element %ld is %.9g, not %.9g", label, (long)i, got[i], expected[i]);
        return;
    }
}

void expect_window_kernel(const Kernel *kernel, float *const *inputs, double *const *expected, double tolerance,
                          const char *row) {
    bool usable = false;
    const char *set = NULL;
    for (int index = 0; (set = cpu_instruction_set(index, &usable)); index++) {
        if (!usable) continue;
        const char *label = arena_format(test_arena(), "%s: %s on %s", row, kernel->name, set);
        void *operands[MOST_THREADS][MOST_OPERANDS] = {0};
        for (int i = 0; i < MOST_THREADS; i++) run_on(set, i + 1, kernel, inputs, operands[i]);
        for (int output = 0, at = kernel->input_count; output < kernel->output_count; output++, at++) {
            const View *view = &kernel->views[at];
            expect_near(operands[0][at], expected[output], shape_count(view->shape), tolerance, label);
            for (int i = 1; i < MOST_THREADS; i++)
                cr_expect_arr_eq(operands[i][at], operands[0][at], (size_t)view_bytes(view), "%s: %d threads", label,
                                 i + 1);
        }
        for (int i = 0; i < MOST_THREADS; i++)
            for (int at = 0; at < MOST_OPERANDS; at++) free(operands[i][at]);
    }
}
