// The convolution kernels against the plain sum.
#include "runtime/kernels/conv.h"

#include <fnmatch.h>
#include <string.h>

#include "runtime/cpu/conv_method.h"
#include "tests/support/kernels.h"
#include "tests/support/windows.h"

TestSuite(conv_kernels, .timeout = 300);

// The method that a row is meant to test, by ConvDirection, as a pattern of fnmatch.
typedef struct Methods {
    const char *names[CONV_DIRECTIONS];
} Methods;

#define METHODS(...) ((Methods){{__VA_ARGS__}})
#define ALL(name) METHODS(name, name, name)
// Which of the rarer shapes oneDNN takes depends on its version and on the CPU.
#define ONEDNN_OR(ours) "@(onednn|" ours ")"
#define GENERAL ONEDNN_OR("im2col")
#define NARROW_IF_EIGHT_FIT "narrow, where a vector holds eight floats"

typedef struct Case {
    const char *name;
    int64_t batch, groups, channels, filters;
    TestAxis axes[WINDOW_AXES]; // input, size, stride, dilation, before, after
} Case;

// Its values are given, and what it expects comes from the other two operands' values.
static TestOperand new_operand(View view) {
    TestOperand operand = test_input(view);
    operand.expected = test_output(view).expected;
    return operand;
}

static void convolve_plainly(const ConvParams *p, TestOperand x, TestOperand w, TestOperand y) {
    int64_t taps = window_taps(&p->window), next_channel = shape_span(x.view.shape, 2, x.view.shape.rank);
    for (int64_t output = 0; output < window_outputs(&p->window); output++) {
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t pixel = test_pixel_under(&p->window, output, tap);
            for (int64_t filter = 0; filter < p->groups * p->filters && pixel >= 0; filter++) {
                int64_t i = test_element(&x.view, pixel, filter / p->filters * p->channels);
                int64_t j = filter * p->channels * taps + tap, k = test_element(&y.view, output, filter);
                for (int64_t channel = 0; channel < p->channels; channel++, i += next_channel, j += taps) {
                    y.expected[k] += x.values[i] * w.values[j];
                    x.expected[i] += y.values[k] * w.values[j];
                    w.expected[j] += x.values[i] * y.values[k];
                }
            }
        }
    }
}

static bool onednn_takes_common_shapes(void) {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx2");
#else
    return false;
#endif
}

static void check_method(const KernelCase *test, const void *prepared, const char *row) {
    const CpuLaunch *launch = prepared;
    const ConvChoice *choice = launch ? launch->state : NULL;
    const char *method = choice && choice->method ? choice->method->name : "none";
    const char *meant = test->context;
    if (!strcmp(meant, "onednn") && !onednn_takes_common_shapes()) meant = "*";
    if (launch && !strcmp(meant, NARROW_IF_EIGHT_FIT))
        meant = strstr(launch->cpu->device.description, "baseline") ? GENERAL : "narrow";
    cr_expect(!fnmatch(meant, method, FNM_EXTMATCH), "%s: the method is %s, not %s", row, method, meant);
}

static void check_direction(const char *row, const char *name, const char *method, const ConvParams *params,
                            TestOperand a, TestOperand b, TestOperand result) {
    TestOperand operands[] = {{a.view, a.values}, {b.view, b.values}, {result.view, .expected = result.expected}};
    expect_kernel(&(KernelCase){name, params, 2, 1, operands, 1e-5, test_largest(&result), .inspect = check_method,
                                .context = method},
                  "%s", row);
}

static void check(const Case *row, Methods methods) {
    ConvParams params = {test_window(row->batch, row->axes), row->groups, row->channels, row->filters};
    Shape weights = SHAPE(row->groups * row->filters, row->channels);
    for (int64_t i = 0; i < params.window.rank; i++) weights.dims[weights.rank++] = row->axes[i].size;
    TestOperand x = new_operand(test_input_view(&params.window, row->groups * row->channels));
    TestOperand y = new_operand(test_output_view(&params.window, row->groups * row->filters));
    TestOperand w = new_operand(view_row_major(DTYPE_F32, weights));
    convolve_plainly(&params, x, w, y);
    check_direction(row->name, "Conv", methods.names[CONV_FORWARD], &params, x, w, y);
    check_direction(row->name, "ConvInputGradient", methods.names[CONV_INPUT_GRADIENT], &params, y, w, x);
    check_direction(row->name, "ConvWeightGradient", methods.names[CONV_WEIGHT_GRADIENT], &params, x, y, w);
}

Test(conv_kernels, empty) {
    static const Case cases[] = {
        {"no samples", 0, 1, 3, 4, {{5, 3, 1, 1, 1, 1}}},
        {"no channels", 2, 1, 0, 4, {{5, 3, 1, 1, 1, 1}}},
        {"no filters", 2, 1, 3, 0, {{5, 3, 1, 1, 1, 1}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) check(&cases[i], ALL("none"));
}

Test(conv_kernels, unfolded) {
    static const Case cases[] = {
        {"strided", 5, 1, 37, 35, {{15, 3, 2, 1, 1, 1}, {16, 3, 2, 1, 1, 1}}},
        {"bands, strided", 1, 1, 32, 33, {{67, 3, 2, 1, 1, 1}, {70, 2, 2, 1, 0, 0}}},
        {"weights in several blocks", 2, 1, 90, 141, {{7, 3, 2, 1, 1, 1}, {6, 3, 2, 1, 1, 1}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) check(&cases[i], ALL("im2col"));
}

Test(conv_kernels, few_channels) {
    static const Case row = {"first layer, uneven pieces", 7, 1, 3, 17, {{19, 3, 1, 1, 1, 1}, {21, 3, 1, 1, 1, 1}}};
    check(&row, METHODS("onednn", "im2col", "onednn"));
}

Test(conv_kernels, wide_groups) {
    static const Case row = {"wide groups", 5, 3, 16, 8, {{17, 3, 1, 1, 1, 1}, {15, 3, 1, 1, 1, 1}}};
    check(&row, ALL("onednn"));
}

Test(conv_kernels, rarer_shapes) {
    static const Case cases[] = {
        {"pointwise, skipping pixels", 3, 1, 33, 9, {{9, 1, 2, 1, 0, 0}, {10, 1, 3, 1, 0, 0}}},
        {"dilated, lopsided", 2, 1, 5, 7, {{11, 3, 1, 2, 0, 3}, {13, 2, 2, 3, 4, 1}}},
        {"windows wholly in the padding", 2, 1, 4, 3, {{3, 2, 1, 1, 4, 5}, {2, 2, 2, 5, 6, 7}}},
        {"bands of one image", 1, 1, 9, 11, {{67, 5, 2, 1, 2, 1}, {70, 3, 1, 1, 1, 1}}},
        {"bands that reach nothing", 1, 1, 12, 20, {{30, 2, 5, 1, 60, 60}, {90, 3, 1, 1, 1, 1}}},
        {"one axis", 2, 1, 13, 21, {{701, 4, 1, 2, 3, 0}}},
        {"three axes", 2, 1, 6, 10, {{17, 2, 1, 1, 1, 0}, {7, 3, 2, 1, 1, 1}, {9, 3, 1, 2, 2, 2}}},
        {"padded", 2, 1, 64, 64, {{5, 1, 1, 1, 1, 0}, {6, 1, 2, 1, 0, 3}}},
        {"depthwise, two filters each", 2, 5, 1, 2, {{8, 3, 1, 1, 1, 1}, {7, 3, 1, 1, 1, 1}}},
        {"narrow groups", 4, 2, 3, 6, {{6, 3, 2, 1, 0, 0}, {6, 3, 2, 1, 0, 0}}},
        {"wide groups, bands", 1, 2, 8, 16, {{60, 3, 2, 1, 0, 1}, {45, 3, 1, 1, 1, 1}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) check(&cases[i], ALL(GENERAL));
}

Test(conv_kernels, one_tap) {
    static const Case cases[] = {
        {"few pixels", 5, 1, 67, 131, {{1, 1, 1, 1, 0, 0}, {1, 1, 1, 1, 0, 0}}},
        {"a weight gradient in uneven parts", 5, 1, 65, 70, {{23, 1, 1, 1, 0, 0}, {21, 1, 1, 1, 0, 0}}},
        {"wide enough to cut across", 2, 1, 401, 197, {{7, 1, 1, 1, 0, 0}, {5, 1, 1, 1, 0, 0}}},
        {"strided, in parts", 7, 1, 64, 65, {{31, 1, 2, 1, 0, 0}, {44, 1, 3, 1, 0, 0}}},
        {"three axes, longer than the windows reach",
         2,
         1,
         70,
         66,
         {{5, 1, 2, 1, 0, -1}, {4, 1, 1, 1, 0, -2}, {7, 1, 3, 1, 0, -1}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) check(&cases[i], ALL("pointwise"));
}

Test(conv_kernels, winograd) {
    static const Case cases[] = {
        {"whole tiles and vectors", 4, 1, 32, 64, {{8, 3, 1, 1, 1, 1}, {12, 3, 1, 1, 1, 1}}},
        {"ragged, in several parts", 7, 1, 17, 23, {{27, 3, 1, 1, 1, 1}, {29, 3, 1, 1, 1, 1}}},
        {"unpadded", 2, 1, 16, 16, {{17, 3, 1, 1, 0, 0}, {16, 3, 1, 1, 0, 0}}},
        {"lopsided", 2, 1, 21, 18, {{10, 3, 1, 1, 7, 0}, {13, 3, 1, 1, 0, 6}}},
        {"an input longer than the windows reach", 2, 1, 16, 19, {{20, 3, 1, 1, 1, -7}, {21, 3, 1, 1, 2, -5}}},
        {"images smaller than a tile", 45, 1, 19, 16, {{3, 3, 1, 1, 1, 1}, {3, 3, 1, 1, 1, 1}}},
        {"several strips, the last narrow", 2, 1, 195, 131, {{8, 3, 1, 1, 1, 1}, {11, 3, 1, 1, 1, 1}}},
        {"deeper than a block", 3, 1, 389, 16, {{8, 3, 1, 1, 1, 1}, {8, 3, 1, 1, 1, 1}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) check(&cases[i], ALL("winograd"));
}

Test(conv_kernels, depthwise) {
    static const Case cases[] = {
        {"depthwise", 7, 43, 1, 1, {{19, 3, 1, 1, 1, 1}, {21, 3, 1, 1, 1, 1}}},
        {"depthwise, strided", 3, 24, 1, 1, {{14, 5, 2, 1, 2, 2}, {15, 5, 2, 1, 2, 2}}},
        {"depthwise, bands", 1, 40, 1, 1, {{71, 3, 2, 1, 1, 1}, {90, 3, 1, 1, 1, 1}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) check(&cases[i], METHODS("onednn", "onednn", "depthwise"));
}

Test(conv_kernels, depthwise_of_rarer_shapes) {
    static const Case cases[] = {
        {"one of everything", 1, 1, 1, 1, {{1, 1, 1, 1, 0, 0}}},
        {"an input longer than the windows reach", 2, 8, 1, 1, {{12, 3, 1, 1, 0, -4}, {9, 3, 2, 1, 1, -3}}},
        {"depthwise, dilated", 2, 16, 1, 1, {{12, 3, 1, 2, 2, 2}, {13, 3, 1, 2, 2, 2}}},
        {"depthwise, one axis", 2, 32, 1, 1, {{500, 4, 1, 1, 3, 0}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        check(&cases[i], METHODS(ONEDNN_OR("depthwise"), ONEDNN_OR("depthwise"), "depthwise"));
}

Test(conv_kernels, depthwise_that_onednn_leaves_to_us) {
    static const Case row = {
        "depthwise, three axes", 2, 21, 1, 1, {{5, 3, 1, 1, 1, 1}, {6, 2, 2, 1, 0, 1}, {7, 3, 1, 2, 1, 1}}};
    check(&row, ALL("depthwise"));
}

Test(conv_kernels, several_groups_to_a_vector) {
    static const Case cases[] = {
        {"several parts, a ragged vector", 5, 7, 4, 4, {{19, 3, 1, 1, 1, 1}, {21, 3, 1, 1, 1, 1}}},
        {"dilated, partly in the padding", 2, 3, 4, 4, {{5, 2, 1, 3, 6, 1}, {4, 3, 1, 2, 0, 7}}},
        {"an input longer than the windows reach", 1, 2, 4, 4, {{12, 3, 1, 1, 0, -4}}},
        {"three axes", 2, 5, 4, 4, {{4, 2, 1, 1, 1, 0}, {3, 3, 1, 1, 1, 1}, {5, 2, 1, 2, 0, 1}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) check(&cases[i], ALL("narrow"));
}

Test(conv_kernels, several_groups_to_a_vector_with_strides) {
    static const Case row = {"strided, with taps left over", 2, 4, 4, 4, {{9, 2, 2, 1, 1, 0}, {10, 4, 3, 1, 0, 2}}};
    check(&row, METHODS("narrow", GENERAL, "narrow"));
}

Test(conv_kernels, groups_of_eight_channels) {
    static const Case cases[] = {
        {"three axes", 2, 2, 8, 8, {{5, 3, 1, 1, 1, 1}, {6, 2, 2, 1, 0, 1}, {7, 3, 1, 1, 1, 1}}},
        {"eight channels", 3, 3, 8, 8, {{13, 3, 2, 1, 1, 1}, {11, 3, 1, 1, 1, 1}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) check(&cases[i], METHODS(NARROW_IF_EIGHT_FIT, GENERAL, GENERAL));
}

Test(conv_kernels, random_shapes) {
    static const int64_t widths[][3] = {{1, 3, 5}, {8, 1, 1},  {19, 1, 1},  {2, 8, 8},
                                        {3, 2, 1}, {1, 16, 9}, {1, 33, 32}, {3, 4, 4}};
    for (int i = 0; i < 72; i++) {
        const int64_t *width = widths[i % COUNT_OF(widths)];
        Case row = {arena_format(test_arena(), "shape %d", i), 1 + test_below(3), width[0], width[1], width[2]};
        for (int64_t axis = 0, rank = 1 + test_below(WINDOW_AXES); axis < rank; axis++) {
            TestAxis a = {1 + test_below(12),    1 + test_below(4), 1 + test_below(3),
                          1 + test_below(3) / 2, test_below(3),     test_below(3)};
            a.input = max64(a.input, (a.size - 1) * a.dilation + 1 - a.before - a.after);
            row.axes[axis] = a;
        }
        check(&row, ALL("*"));
    }
}
