// The convolution kernels against the plain sum, and bit for bit against the reference.
#include <math.h>
#include <string.h>

#include "runtime/cpu/conv_method.h"
#include "runtime/kernels/winograd.h"
#include "tests/support/kernels.h"
#include "tests/support/windows.h"

TestSuite(conv_kernels, .timeout = 300);

// The code that a row is meant to test.
typedef struct Method {
    const char *names[CONV_DIRECTIONS]; // for y, dx and dw
    int64_t group_width;                // where groups share vectors
    ConvAlgorithm algorithm;
} Method;

static const Method indirect = {{"indirect", "indirect", "indirect"}};
static const Method thin_y = {{"thin", "indirect", "indirect"}}, thin_x = {{"indirect", "thin", "indirect"}};
static const Method pointwise = {{"pointwise", "pointwise", "pointwise"}};
static const Method winograd = {{"winograd", "winograd", "winograd"}, .algorithm = CONV_WINOGRAD};
static const Method depthwise = {{"depthwise", "depthwise", "depthwise"}, .group_width = 1};
static const Method groups_of_one = {{"indirect", "indirect", "indirect"}, .group_width = 1};
static const Method groups_of_four = {{"indirect", "indirect", "indirect"}, .group_width = 4};
static const Method groups_of_eight = {{"indirect", "indirect", "indirect"}, .group_width = 8};

typedef struct Case {
    const char *name;
    int64_t batch, groups, channels, filters;
    TestAxis axes[WINDOW_AXES]; // input, size, stride, dilation, before, after
} Case;

// Some values are zeros of either sign, or denormal.
static TestOperand new_operand(View view, double scale) {
    static const double specials[] = {0.0, -0.0, 0x1p-140, -0x1p-130};
    TestOperand operand = test_input(view);
    for (int64_t i = 0; i < shape_count(view.shape); i++)
        operand.values[i] = test_below(16) ? operand.values[i] * scale : specials[test_below(COUNT_OF(specials))];
    operand.expected = test_output(view).expected; // which comes from the other two operands' values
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

static void check_method(const KernelCase *test, const void *prepared, const char *row) {
    const CpuLaunch *launch = prepared;
    const ConvChoice *choice = launch ? launch->state : NULL;
    const char *method = choice && choice->method ? choice->method->name : "none";
    const Method *meant = test->context;
    const char *name = meant->names[choice ? choice->conv.direction : CONV_FORWARD];
    cr_expect_str_eq(method, name, "%s: the method is %s, not %s", row, method, name);
    cr_expect_eq(choice ? choice->conv.group_width : 0, meant->group_width, "%s: the width of a group", row);
}

static void check_direction(const char *row, const char *name, const Method *method, const ConvParams *params,
                            TestOperand a, TestOperand b, TestOperand result) {
    const double flushed = 1e-29; // times the tolerance, it covers the denormal numbers that a sum may lose
    TestOperand operands[] = {{a.view, a.values}, {b.view, b.values}, {result.view, .expected = result.expected}};
    expect_kernel(&(KernelCase){name, params, 2, 1, operands, 1e-5, fmax(test_largest(&result), flushed),
                                .inspect = check_method, .context = method},
                  "%s, %s", row, name);
}

static void check_scaled(const Case *row, Method method, double scale) {
    ConvParams params = {test_window(row->batch, row->axes), row->groups, row->channels, row->filters,
                         method.algorithm};
    cr_assert(method.algorithm == CONV_DIRECT || winograd_applies(&params), "%s", row->name);
    Shape weights = SHAPE(row->groups * row->filters, row->channels);
    for (int64_t i = 0; i < params.window.rank; i++) weights.dims[weights.rank++] = row->axes[i].size;
    TestOperand x = new_operand(test_input_view(&params.window, row->groups * row->channels), scale);
    TestOperand y = new_operand(test_output_view(&params.window, row->groups * row->filters), scale);
    TestOperand w = new_operand(view_row_major(DTYPE_F32, weights), scale);
    convolve_plainly(&params, x, w, y);
    check_direction(row->name, "Conv", &method, &params, x, w, y);
    check_direction(row->name, "ConvInputGradient", &method, &params, y, w, x);
    check_direction(row->name, "ConvWeightGradient", &method, &params, x, y, w);
}

static void check(const Case *row, Method method) { check_scaled(row, method, 1); }

Test(conv_kernels, empty) {
    static const Case cases[] = {
        {"no samples", 0, 1, 3, 4, {{5, 3, 1, 1, 1, 1}}},
        {"no channels", 2, 1, 0, 4, {{5, 3, 1, 1, 1, 1}}},
        {"no filters", 2, 1, 3, 0, {{5, 3, 1, 1, 1, 1}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) check(&cases[i], (Method){{"none", "none", "none"}});
}

Test(conv_kernels, common_shapes) {
    static const Case cases[] = {
        {"strided", 5, 1, 37, 35, {{15, 3, 2, 1, 1, 1}, {16, 3, 2, 1, 1, 1}}},
        {"bands, strided", 1, 1, 32, 33, {{67, 3, 2, 1, 1, 1}, {70, 2, 2, 1, 0, 0}}},
        {"weights in several strips", 2, 1, 90, 141, {{7, 3, 2, 1, 1, 1}, {6, 3, 2, 1, 1, 1}}},
        {"wide groups", 2, 3, 16, 8, {{17, 3, 1, 1, 1, 1}, {15, 3, 1, 1, 1, 1}}},
        {"one that could be Winograd's", 1, 1, 16, 48, {{6, 3, 1, 1, 1, 1}, {7, 3, 1, 1, 1, 1}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) check(&cases[i], indirect);
}

Test(conv_kernels, rarer_shapes) {
    static const Case cases[] = {
        {"one pixel, one channel", 1, 1, 1, 1, {{1, 2, 1, 1, 1, 0}}},
        {"patches side by side", 2, 1, 3, 7, {{24, 4, 4, 1, 0, 0}, {52, 4, 4, 1, 0, 0}}},
        {"dilated, lopsided", 2, 1, 5, 7, {{11, 3, 1, 2, 0, 3}, {13, 2, 2, 3, 4, 1}}},
        {"dilated further than a block", 1, 1, 3, 5, {{40, 2, 1, 30, 2, 3}, {700, 2, 1, 400, 9, 5}}},
        {"a stride and a dilation with a common factor", 2, 1, 3, 4, {{29, 4, 4, 2, 3, 2}, {40, 5, 6, 4, 5, 1}}},
        {"windows wholly in the padding", 2, 1, 4, 3, {{3, 2, 1, 1, 4, 5}, {2, 2, 2, 5, 6, 7}}},
        {"padding that crops", 2, 1, 4, 3, {{13, 3, 2, 1, -2, -1}, {12, 2, 1, 1, -3, 1}}},
        {"bands of one image", 1, 1, 9, 11, {{67, 5, 2, 1, 2, 1}, {70, 3, 1, 1, 1, 1}}},
        {"bands that reach nothing", 1, 1, 12, 20, {{30, 2, 5, 1, 60, 60}, {90, 3, 1, 1, 1, 1}}},
        {"one axis", 2, 1, 13, 21, {{701, 4, 1, 2, 3, 0}}},
        {"three axes", 2, 1, 6, 10, {{17, 2, 1, 1, 1, 0}, {7, 3, 2, 1, 1, 1}, {9, 3, 1, 2, 2, 2}}},
        {"padded", 2, 1, 64, 64, {{5, 1, 1, 1, 1, 0}, {6, 1, 2, 1, 0, 3}}},
        {"depthwise, two filters each", 2, 5, 1, 2, {{8, 3, 1, 1, 1, 1}, {7, 3, 1, 1, 1, 1}}},
        {"narrow groups", 4, 2, 3, 6, {{6, 3, 2, 1, 0, 0}, {6, 3, 2, 1, 0, 0}}},
        {"wide groups, bands", 1, 2, 8, 16, {{60, 3, 2, 1, 0, 1}, {45, 3, 1, 1, 1, 1}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) check(&cases[i], indirect);
}

Test(conv_kernels, one_tap) {
    static const Case cases[] = {
        {"one of everything", 1, 1, 1, 1, {{1, 1, 1, 1, 0, 0}}},
        {"skipping pixels", 3, 1, 33, 9, {{9, 1, 2, 1, 0, 0}, {10, 1, 3, 1, 0, 0}}},
        {"more filters than channels, in two parts", 5, 1, 13, 37, {{23, 1, 1, 1, 0, 0}, {21, 1, 1, 1, 0, 0}}},
        {"few pixels", 5, 1, 67, 131, {{1, 1, 1, 1, 0, 0}, {1, 1, 1, 1, 0, 0}}},
        {"a weight gradient in uneven parts", 5, 1, 65, 70, {{23, 1, 1, 1, 0, 0}, {21, 1, 1, 1, 0, 0}}},
        {"wide enough to cut across", 2, 1, 401, 197, {{7, 1, 1, 1, 0, 0}, {5, 1, 1, 1, 0, 0}}},
        {"strided, in blocks", 3, 1, 64, 65, {{31, 1, 2, 1, 0, 0}, {44, 1, 3, 1, 0, 0}}},
        {"three axes, longer than the windows reach",
         2,
         1,
         70,
         66,
         {{5, 1, 2, 1, 0, -1}, {4, 1, 1, 1, 0, -2}, {7, 1, 3, 1, 0, -1}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) check(&cases[i], pointwise);
}

Test(conv_kernels, winograd) {
    static const Case cases[] = {
        {"whole tiles and vectors", 4, 1, 32, 64, {{8, 3, 1, 1, 1, 1}, {12, 3, 1, 1, 1, 1}}},
        {"ragged, in several parts", 10, 1, 17, 23, {{27, 3, 1, 1, 1, 1}, {29, 3, 1, 1, 1, 1}}},
        {"unpadded", 2, 1, 16, 16, {{17, 3, 1, 1, 0, 0}, {16, 3, 1, 1, 0, 0}}},
        {"lopsided", 2, 1, 21, 18, {{10, 3, 1, 1, 7, 0}, {13, 3, 1, 1, 0, 6}}},
        {"an input longer than the windows reach", 2, 1, 16, 19, {{20, 3, 1, 1, 1, -7}, {21, 3, 1, 1, 2, -5}}},
        {"images smaller than a tile", 45, 1, 19, 16, {{3, 3, 1, 1, 1, 1}, {3, 3, 1, 1, 1, 1}}},
        {"several strips, the last narrow", 2, 1, 195, 131, {{8, 3, 1, 1, 1, 1}, {11, 3, 1, 1, 1, 1}}},
        {"deeper than a block", 3, 1, 389, 16, {{8, 3, 1, 1, 1, 1}, {8, 3, 1, 1, 1, 1}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) check(&cases[i], winograd);
}

Test(conv_kernels, winograd_on_volumes) {
    static const Case cases[] = {
        {"in several parts", 2, 1, 16, 16, {{15, 3, 1, 1, 1, 1}, {9, 3, 1, 1, 1, 1}, {10, 3, 1, 1, 1, 1}}},
        {"ragged and unpadded", 2, 1, 21, 18, {{5, 3, 1, 1, 0, 0}, {7, 3, 1, 1, 0, 0}, {6, 3, 1, 1, 0, 0}}},
        {"one layer", 2, 1, 16, 33, {{3, 1, 1, 1, 0, 0}, {5, 3, 1, 1, 1, 1}, {4, 3, 1, 1, 1, 1}}},
        {"five layers, lopsided", 1, 1, 17, 16, {{4, 5, 1, 1, 6, 1}, {4, 3, 1, 1, 1, 1}, {5, 3, 1, 1, 1, 1}}},
        {"planes that no tap reaches", 2, 1, 16, 16, {{7, 2, 1, 1, -1, -2}, {4, 3, 1, 1, 1, 1}, {5, 3, 1, 1, 1, 1}}},
        {"several strips, deep", 1, 1, 131, 70, {{2, 3, 1, 1, 1, 1}, {4, 3, 1, 1, 1, 1}, {5, 3, 1, 1, 1, 1}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) check(&cases[i], winograd);
}

Test(conv_kernels, few_input_channels) {
    static const Case cases[] = {
        {"first layer, in two parts", 7, 1, 3, 17, {{19, 3, 1, 1, 1, 1}, {21, 3, 1, 1, 1, 1}}},
        {"5 by 5", 3, 1, 1, 20, {{12, 5, 1, 1, 2, 2}, {13, 5, 1, 1, 2, 2}}},
        {"7 by 7, strided, in bands", 1, 1, 3, 16, {{75, 7, 2, 1, 3, 3}, {31, 7, 2, 1, 3, 3}}},
        {"lines in pieces", 2, 1, 4, 9, {{700, 5, 2, 3, 4, 1}}},
        {"pixels that no tap reaches", 1, 1, 2, 8, {{11, 2, 3, 1, 0, 0}, {50, 2, 4, 2, 1, 0}}},
        {"padding that crops", 1, 1, 2, 8, {{9, 3, 1, 1, -2, 1}, {300, 3, 2, 1, -5, -270}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) check(&cases[i], thin_x);
}

Test(conv_kernels, few_filters) {
    static const Case cases[] = {
        {"in bands", 2, 1, 19, 3, {{41, 3, 1, 1, 1, 1}, {21, 3, 1, 1, 1, 1}}},
        {"lines in pieces", 2, 1, 16, 1, {{333, 7, 1, 2, 6, 6}}},
        {"pieces wholly in the padding", 1, 1, 8, 2, {{3, 2, 2, 1, 4, 4}, {5, 3, 1, 1, 200, 200}}},
        {"three axes", 1, 1, 9, 4, {{5, 3, 2, 1, 1, 1}, {7, 2, 1, 3, 2, 1}, {13, 3, 1, 1, 1, 1}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) check(&cases[i], thin_y);
}

Test(conv_kernels, depthwise) {
    static const Case cases[] = {
        {"in two parts", 7, 43, 1, 1, {{19, 3, 1, 1, 1, 1}, {21, 3, 1, 1, 1, 1}}},
        {"strided", 3, 24, 1, 1, {{14, 5, 2, 1, 2, 2}, {15, 5, 2, 1, 2, 2}}},
        {"bands", 1, 40, 1, 1, {{71, 3, 2, 1, 1, 1}, {90, 3, 1, 1, 1, 1}}},
        {"a last strip of one channel", 1, 65, 1, 1, {{9, 7, 1, 1, 3, 3}, {40, 7, 1, 1, 3, 3}}},
        {"several strips", 2, 317, 1, 1, {{7, 5, 1, 1, 2, 2}, {7, 5, 1, 1, 2, 2}}},
        {"an input longer than the windows reach", 2, 17, 1, 1, {{12, 3, 1, 1, 0, -4}, {49, 3, 2, 1, 1, -33}}},
        {"padding that crops", 2, 16, 1, 1, {{5, 3, 1, 1, 9, 9}, {60, 7, 2, 1, -21, 30}}},
        {"one axis", 2, 32, 1, 1, {{500, 4, 1, 1, 3, 0}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) check(&cases[i], depthwise);
}

Test(conv_kernels, rarer_depthwise_shapes) {
    static const Case cases[] = {
        {"an input longer than the windows reach", 2, 8, 1, 1, {{12, 3, 1, 1, 0, -4}, {9, 3, 2, 1, 1, -3}}},
        {"dilated", 2, 16, 1, 1, {{12, 3, 1, 2, 2, 2}, {13, 3, 1, 2, 2, 2}}},
        {"in two parts", 7, 11, 1, 1, {{19, 3, 1, 1, 1, 1}, {21, 3, 1, 1, 1, 1}}},
        {"a long window, in several strips", 1, 317, 1, 1, {{40, 31, 1, 1, 15, 15}}},
        {"three axes", 2, 21, 1, 1, {{5, 3, 1, 1, 1, 1}, {6, 2, 2, 1, 0, 1}, {7, 3, 1, 2, 1, 1}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) check(&cases[i], groups_of_one);
}

Test(conv_kernels, groups_of_four_channels) {
    static const Case cases[] = {
        {"in two parts, a ragged vector", 6, 7, 4, 4, {{19, 3, 1, 1, 1, 1}, {21, 3, 1, 1, 1, 1}}},
        {"several strips", 1, 69, 4, 4, {{5, 3, 1, 1, 1, 1}, {4, 3, 1, 1, 1, 1}}},
        {"dilated, partly in the padding", 2, 3, 4, 4, {{5, 2, 1, 3, 6, 1}, {4, 3, 1, 2, 0, 7}}},
        {"an input longer than the windows reach", 1, 2, 4, 4, {{12, 3, 1, 1, 0, -4}}},
        {"three axes", 2, 5, 4, 4, {{4, 2, 1, 1, 1, 0}, {3, 3, 1, 1, 1, 1}, {5, 2, 1, 2, 0, 1}}},
        {"strided, with taps left over", 2, 4, 4, 4, {{9, 2, 2, 1, 1, 0}, {10, 4, 3, 1, 0, 2}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) check(&cases[i], groups_of_four);
}

Test(conv_kernels, groups_of_eight_channels) {
    static const Case cases[] = {
        {"three axes", 2, 2, 8, 8, {{5, 3, 1, 1, 1, 1}, {6, 2, 2, 1, 0, 1}, {7, 3, 1, 1, 1, 1}}},
        {"strided", 3, 3, 8, 8, {{13, 3, 2, 1, 1, 1}, {11, 3, 1, 1, 1, 1}}},
        {"several strips", 1, 35, 8, 8, {{5, 3, 1, 1, 1, 1}, {4, 3, 1, 1, 1, 1}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) check(&cases[i], groups_of_eight);
}

// Nearly all products are denormal, so sums are zeros of either sign until their last step.
Test(conv_kernels, products_that_underflow) {
    const TestAxis axis = {9, 3, 1, 1, 1, 1}, one_tap = {9, 1, 1, 1, 0, 0};
    const double scale = 0x1.2p-63;
    check_scaled(&(Case){"dense", 4, 1, 3, 9, {axis, axis}}, indirect, scale);
    check_scaled(&(Case){"thin", 4, 1, 9, 3, {axis, {13, 3, 1, 1, 1, 1}}}, thin_y, scale);
    check_scaled(&(Case){"groups of one", 4, 11, 1, 1, {axis, axis}}, groups_of_one, scale);
    check_scaled(&(Case){"depthwise", 4, 19, 1, 1, {axis, axis}}, depthwise, scale);
    check_scaled(&(Case){"pointwise", 4, 1, 64, 65, {one_tap, one_tap}}, pointwise, scale);
    check_scaled(&(Case){"winograd", 4, 1, 16, 17, {axis, axis}}, winograd, scale / 4);
}

// One of those from `least` to `most`.
static int64_t between(int64_t least, int64_t most) { return least + test_below(most - least + 1); }

static Case random_case(int index) {
    Case row = {.name = arena_format(test_arena(), "shape %d", index), .batch = between(1, 3), .groups = 1};
    test_random_axes(row.axes);
    return row;
}

// Gives the last axis that window, and at least that many outputs.
static void set_last_axis(Case *row, int64_t size, int64_t stride, int64_t dilation, int64_t outputs) {
    TestAxis *last = &row->axes[test_window(1, row->axes).rank - 1];
    const int64_t shortest = (outputs - 1) * stride + (size - 1) * dilation + 1 - last->before - last->after;
    *last = (TestAxis){max64(last->input, shortest), size, stride, dilation, last->before, last->after};
}

Test(conv_kernels, random_dense_shapes) {
    for (int i = 0; i < 32; i++) {
        Case row = random_case(i);
        const bool is_grouped = i % 3 == 0;
        row.groups = is_grouped ? between(2, 3) : 1;
        row.channels = is_grouped ? between(2, 3) : between(5, 33);
        row.filters = between(is_grouped ? 1 : 5, 35);
        row.axes[0].before += row.axes[0].size == 1; // so that it is not pointwise
        check(&row, indirect);
    }
}

Test(conv_kernels, random_shapes_with_few_channels) {
    for (int i = 0; i < 40; i++) {
        Case row = random_case(i);
        const bool few_filters = i % 2 == 0;
        const int64_t few = between(1, 4), many = between(8, 21), size = between(2, 5);
        const int64_t stride = few_filters ? 1 : between(1, 3);
        row.channels = few_filters ? many : few;
        row.filters = few_filters ? few : many;
        set_last_axis(&row, size, stride, between(1, 2), 12);
        check(&row, few_filters ? thin_y : thin_x);
    }
}

Test(conv_kernels, random_depthwise_shapes) {
    static const struct {
        int64_t size, stride;
    } windows[] = {{1, 1}, {2, 1}, {3, 1}, {4, 1}, {5, 1}, {7, 1}, {3, 2}, {5, 2}, {7, 2}};
    for (int i = 0; i < 5 * COUNT_OF(windows); i++) {
        Case row = random_case(i);
        row.groups = between(16, 50);
        row.channels = row.filters = 1;
        set_last_axis(&row, windows[i % COUNT_OF(windows)].size, windows[i % COUNT_OF(windows)].stride, 1, 1);
        check(&row, depthwise);
    }
}

Test(conv_kernels, random_shapes_of_narrow_groups) {
    const Method methods[] = {groups_of_one, groups_of_four, groups_of_eight};
    for (int i = 0; i < 42; i++) {
        const Method method = methods[i % COUNT_OF(methods)];
        Case row = random_case(i);
        row.channels = row.filters = method.group_width;
        row.groups = between(2, 15);
        check(&row, method);
    }
}

Test(conv_kernels, random_shapes_of_one_tap) {
    for (int i = 0; i < 20; i++) {
        Case row = random_case(i);
        row.channels = between(1, 80);
        row.filters = between(1, 80);
        for (TestAxis *axis = row.axes; axis < row.axes + WINDOW_AXES; axis++)
            *axis = (TestAxis){.input = axis->input, .size = 1, .stride = axis->stride, .dilation = 1};
        check(&row, pointwise);
    }
}

Test(conv_kernels, random_shapes_for_winograd) {
    for (int i = 0; i < 12; i++) {
        Case row = random_case(i);
        row.channels = between(16, 70);
        row.filters = between(16, 70);
        row.axes[2] = (TestAxis){0};
        for (TestAxis *axis = row.axes; axis < row.axes + 2; axis++) {
            *axis = (TestAxis){.input = between(3, 14), .size = 3, .stride = 1, .dilation = 1};
            axis->before = test_below(4);
            axis->after = test_below(4);
        }
        check(&row, winograd);
    }
}
