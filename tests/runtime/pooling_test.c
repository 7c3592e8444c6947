// The pooling kernels against plain loops.
#include <math.h>

#include "tests/support/kernels.h"
#include "tests/support/windows.h"

TestSuite(pooling_kernels, .timeout = 120);

typedef struct Case {
    const char *name;
    int64_t batch, channels;
    TestAxis axes[WINDOW_AXES]; // input, size, stride, dilation, before, after
} Case;

static const Case cases[] = {
    {"one of everything", 1, 1, {{1, 1, 1, 1, 0, 0}}},
    {"side by side", 3, 6, {{9, 2, 2, 1, 0, 0}, {8, 2, 2, 1, 0, 0}}},
    {"overlapping, uneven pieces", 7, 35, {{13, 3, 2, 1, 1, 1}, {14, 3, 2, 1, 1, 1}}},
    {"bands of one image", 1, 17, {{75, 3, 2, 1, 1, 2}, {40, 3, 1, 1, 1, 1}}},
    {"dilated, with gaps", 2, 16, {{11, 2, 4, 2, 1, 0}, {12, 3, 1, 3, 2, 3}}},
    {"windows wholly in the padding", 2, 3, {{3, 2, 1, 1, 3, 4}, {2, 2, 2, 5, 6, 7}}},
    {"one axis", 2, 33, {{900, 5, 3, 1, 2, 0}}},
    {"three axes", 2, 9, {{6, 2, 1, 1, 1, 0}, {7, 3, 2, 1, 1, 1}, {5, 2, 1, 2, 0, 2}}},
};

enum { RANDOM_CASES = 24, ALL_CASES = COUNT_OF(cases) + RANDOM_CASES };

static Case listed_or_random_case(int index) {
    if (index < COUNT_OF(cases)) return cases[index];
    Case row = {.name = arena_format(test_arena(), "shape %d", index), .batch = 1 + test_below(3)};
    row.channels = 1 + test_below(40);
    test_random_axes(row.axes);
    return row;
}

// The last operand's largest magnitude scales the tolerance.
static void check(const Case *row, const char *name, const Window *window, int inputs, int outputs,
                  TestOperand *operands, double tolerance) {
    double scale = test_largest(&operands[inputs + outputs - 1]);
    expect_kernel(&(KernelCase){name, window, inputs, outputs, operands, tolerance, scale}, "%s", row->name);
}

Test(pooling_kernels, sum) {
    for (int index = 0; index < ALL_CASES; index++) {
        const Case row = listed_or_random_case(index);
        Window window = test_window(row.batch, row.axes);
        int64_t channels = row.channels;
        View in = test_input_view(&window, channels), out = test_output_view(&window, channels);
        TestOperand x = test_input(in), y = test_output(out), dy = test_input(out), dx = test_output(in);
        for (int64_t i = 0; i < shape_count(out.shape); i++) {
            int64_t output = i / channels, channel = i % channels, to = test_element(&out, output, channel);
            for (int64_t tap = 0; tap < window_taps(&window); tap++) {
                int64_t pixel = test_pixel_under(&window, output, tap);
                if (pixel < 0) continue;
                y.expected[to] += x.values[test_element(&in, pixel, channel)];
                dx.expected[test_element(&in, pixel, channel)] += dy.values[to];
            }
        }
        check(&row, "SumPool", &window, 1, 1, (TestOperand[]){x, y}, 1e-6);
        check(&row, "SumPoolGradient", &window, 1, 1, (TestOperand[]){dy, dx}, 1e-6);
    }
}

// Few values, so that most windows hold a tie.
static TestOperand awkward_input(View view) {
    static const double values[] = {-INFINITY, -INFINITY, -1, 0, -0.0, 2, 2};
    TestOperand x = test_input(view);
    for (int64_t i = 0; i < shape_count(view.shape); i++)
        x.values[i] = test_below(30) ? values[test_below(COUNT_OF(values))] : NAN;
    return x;
}

Test(pooling_kernels, max_goes_to_the_first_of_a_tie) {
    for (int index = 0; index < ALL_CASES; index++) {
        const Case row = listed_or_random_case(index);
        Window window = test_window(row.batch, row.axes);
        int64_t channels = row.channels;
        View in = test_input_view(&window, channels), out = test_output_view(&window, channels);
        TestOperand x = awkward_input(in), y = test_output(out), winners = test_output(out);
        TestOperand dy = test_input(out), dx = test_output(in);
        for (int64_t i = 0; i < shape_count(out.shape); i++) {
            int64_t output = i / channels, channel = i % channels, to = test_element(&out, output, channel), best = -1;
            winners.expected[to] = -1;
            for (int64_t tap = 0; tap < window_taps(&window); tap++) {
                int64_t pixel = test_pixel_under(&window, output, tap), at = test_element(&in, pixel, channel);
                if (pixel < 0 || !(best < 0 || x.values[at] > x.values[best] || isnan(x.values[at]))) continue;
                best = at;
                winners.expected[to] = (double)tap;
            }
            y.expected[to] = best < 0 ? -INFINITY : x.values[best];
            if (best >= 0) dx.expected[best] += dy.values[to];
        }
        check(&row, "MaxPool", &window, 1, 2, (TestOperand[]){x, y, winners}, 0);
        check(&row, "MaxPoolGradient", &window, 2, 1, (TestOperand[]){dy, {out, winners.expected}, dx}, 1e-6);
    }
}
