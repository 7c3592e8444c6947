// The pooling kernels against plain loops.
#include <math.h>

#include "tests/support/support.h"
#include "tests/support/windows.h"

TestSuite(pooling_kernels, .timeout = 120);

static const struct {
    const char *name;
    int64_t batch, channels;
    TestAxis axes[WINDOW_AXES]; // input, size, stride, dilation, before, after
} cases[] = {
    {"one of everything", 1, 1, {{1, 1, 1, 1, 0, 0}}},
    {"side by side", 3, 6, {{9, 2, 2, 1, 0, 0}, {8, 2, 2, 1, 0, 0}}},
    {"overlapping, uneven pieces", 7, 35, {{13, 3, 2, 1, 1, 1}, {14, 3, 2, 1, 1, 1}}},
    {"bands of one image", 1, 17, {{75, 3, 2, 1, 1, 2}, {40, 3, 1, 1, 1, 1}}},
    {"dilated, with gaps", 2, 16, {{11, 2, 4, 2, 1, 0}, {12, 3, 1, 3, 2, 3}}},
    {"windows wholly in the padding", 2, 3, {{3, 2, 1, 1, 3, 4}, {2, 2, 2, 5, 6, 7}}},
    {"one axis", 2, 33, {{900, 5, 3, 1, 2, 0}}},
    {"three axes", 2, 9, {{6, 2, 1, 1, 1, 0}, {7, 3, 2, 1, 1, 1}, {5, 2, 1, 2, 0, 2}}},
};

static double *zeros(const View *view) { return ARENA_NEW(test_arena(), double, shape_count(view->shape)); }

Test(pooling_kernels, sum) {
    for (int row = 0; row < COUNT_OF(cases); row++) {
        Window window = test_window(cases[row].batch, cases[row].axes);
        int64_t channels = cases[row].channels;
        View in = test_input_view(&window, channels), out = test_output_view(&window, channels);
        float *x = test_floats(shape_count(in.shape)), *dy = test_floats(shape_count(out.shape));
        double *y = zeros(&out), *dx = zeros(&in);
        for (int64_t i = 0; i < shape_count(out.shape); i++) {
            for (int64_t tap = 0; tap < window_taps(&window); tap++) {
                int64_t pixel = test_pixel_under(&window, i / channels, tap);
                if (pixel < 0) continue;
                y[i] += x[pixel * channels + i % channels];
                dx[pixel * channels + i % channels] += dy[i];
            }
        }
        expect_window_kernel(&(Kernel){"SumPool", &window, 1, 1, (View[]){in, out}}, &x, &y, 1e-6, cases[row].name);
        expect_window_kernel(&(Kernel){"SumPoolGradient", &window, 1, 1, (View[]){out, in}}, &dy, &dx, 1e-6,
                             cases[row].name);
    }
}

// Few values, so that most windows hold a tie.
static float *awkward_floats(int64_t count) {
    static const float values[] = {-INFINITY, -INFINITY, -1, 0, 2, 2};
    float *x = test_floats(count);
    for (int64_t i = 0; i < count; i++) x[i] = test_below(30) ? values[test_below(COUNT_OF(values))] : NAN;
    return x;
}

Test(pooling_kernels, max_goes_to_the_first_of_a_tie) {
    for (int row = 0; row < COUNT_OF(cases); row++) {
        Window window = test_window(cases[row].batch, cases[row].axes);
        int64_t channels = cases[row].channels, count = window_outputs(&window) * channels;
        View in = test_input_view(&window, channels), out = test_output_view(&window, channels);
        float *x = awkward_floats(shape_count(in.shape)), *dy = test_floats(count), *given_winners = test_floats(count);
        double *y = zeros(&out), *winners = zeros(&out), *dx = zeros(&in);
        for (int64_t i = 0; i < count; i++) {
            int64_t best = -1;
            winners[i] = -1;
            for (int64_t tap = 0; tap < window_taps(&window); tap++) {
                int64_t pixel = test_pixel_under(&window, i / channels, tap), at = pixel * channels + i % channels;
                if (pixel < 0 || !(best < 0 || x[at] > x[best] || isnan(x[at]))) continue;
                best = at;
                winners[i] = (double)tap;
            }
            y[i] = best < 0 ? -INFINITY : x[best];
            given_winners[i] = (float)winners[i];
            if (best >= 0) dx[best] += dy[i];
        }
        expect_window_kernel(&(Kernel){"MaxPool", &window, 1, 2, (View[]){in, out, out}}, &x, (double *[]){y, winners},
                             0, cases[row].name);
        expect_window_kernel(&(Kernel){"MaxPoolGradient", &window, 2, 1, (View[]){out, out, in}},
                             (float *[]){dy, given_winners}, &dx, 1e-6, cases[row].name);
    }
}
