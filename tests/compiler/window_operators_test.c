// ONNX's convolution and pooling: what the attributes mean, the gradients, and mistakes.
#include <string.h>

#include "tests/support/graphs.h"
#include "tests/support/operator_rows.h"

TestSuite(window_operators, .timeout = 120);

#define SIGNALS                                                                                                        \
    "float[1,1,4] x = {1, 2, 3, 4}, float[1,1,2] w = {10, 1}, float[1] b = {100}, "                                    \
    "float[1,2,2] pair = {1, 2, 3, 4}, float[2,1,2] w_pair = {10, 1, 1, 10}"
#define POOLED                                                                                                         \
    "float[1,1,5] x = {3, -4, 0, 6, -8}, uint8[1,1,3] bytes = {255, 0, 9}, "                                           \
    "float[1,2,2,3] planes = {1, 7, 0, 2, 7, 1, 0, 1, 0, 4, 1, 6}"
#define IMAGES "float[2,3,4,5] x"
#define DISTINCT "float[1,2,2,3] x = {1, 7, 0, 2, 5, 3, -1, 4, 8, 9, -2, 6}"
#define MISFITS                                                                                                        \
    "float[1,2,5] x, float[4,2,3] w, float[2,1,3] narrow, float[2,2] flat, int64[1,2,3] whole = {1, 2, 3, 4, 5, 6}"

// With these weights, a result's digits show which inputs it met.
Test(window_operators, convolution) {
    static const OperatorRow rows[] = {
        {SIGNALS, "y = Conv(x, w)", "[1,1,3]", "12 23 34"},
        {SIGNALS, "y = Conv<kernel_shape = [2]>(x, w, b)", "[1,1,3]", "112 123 134"},
        {SIGNALS, "y = Conv<pads = [2, 1], strides = [2]>(x, w)", "[1,1,3]", "0 12 34"},
        {SIGNALS, "y = Conv<dilations = [2]>(x, w)", "[1,1,2]", "13 24"},
        {SIGNALS, "y = Conv<auto_pad = \"VALID\">(x, w)", "[1,1,3]", "12 23 34"},
        {SIGNALS, "y = Conv<auto_pad = \"SAME_UPPER\">(x, w)", "[1,1,4]", "12 23 34 40"},
        {SIGNALS, "y = Conv<auto_pad = \"SAME_LOWER\">(x, w)", "[1,1,4]", "1 12 23 34"},
        {SIGNALS, "y = Conv<auto_pad = \"SAME_LOWER\", strides = [4]>(x, w)", "[1,1,1]", "12"},
        {SIGNALS, "y = Conv<group = 2>(pair, w_pair)", "[1,2,1]", "12 43"},
        {SIGNALS, "y = ConvTranspose(x, w)", "[1,1,5]", "10 21 32 43 4"},
        {SIGNALS, "y = ConvTranspose<strides = [2], pads = [1, 2]>(x, w, b)", "[1,1,5]", "101 120 102 130 103"},
        {SIGNALS, "y = ConvTranspose<dilations = [2], output_padding = [1]>(x, w)", "[1,1,7]", "10 20 31 42 3 4 0"},
        {SIGNALS, "y = ConvTranspose<auto_pad = \"SAME_UPPER\">(x, w)", "[1,1,4]", "10 21 32 43"},
        {SIGNALS, "y = ConvTranspose<auto_pad = \"SAME_LOWER\">(x, w)", "[1,1,4]", "21 32 43 4"},
        {SIGNALS, "y = ConvTranspose<output_shape = [2]>(x, w)", "[1,1,2]", "32 43"},
        {SIGNALS, "y = ConvTranspose<strides = [2], output_shape = [1, 1, 9]>(x, w)", "[1,1,9]",
         "10 1 20 2 30 3 40 4 0"},
        {SIGNALS, "y = ConvTranspose<group = 2>(pair, w_pair)", "[1,2,3]", "10 21 2 3 34 40"},
    };
    check_operator_rows(19, rows, COUNT_OF(rows));
}

Test(window_operators, pooling) {
    static const OperatorRow rows[] = {
        {POOLED, "y = MaxPool<kernel_shape = [2], strides = [2]>(x)", "[1,1,2]", "3 6"},
        {POOLED, "y = MaxPool<kernel_shape = [2], strides = [2], ceil_mode = 1>(x)", "[1,1,3]", "3 6 -8"},
        {POOLED, "y = MaxPool<kernel_shape = [2], strides = [3], pads = [1, 1], ceil_mode = 1>(x)", "[1,1,2]", "3 6"},
        {POOLED, "y = MaxPool<kernel_shape = [2], dilations = [3]>(x)", "[1,1,2]", "6 -4"},
        {POOLED, "y = MaxPool<kernel_shape = [2]>(bytes)", "[1,1,2]", "255 9"},
        {POOLED, "v, y = MaxPool<kernel_shape = [2, 2]>(planes)", "[1,2,1,2]", "1 1 9 11"},
        {POOLED, "v, y = MaxPool<kernel_shape = [2, 2], storage_order = 1>(planes)", "[1,2,1,2]", "2 2 7 11"},
        {POOLED, "v, y = MaxPool<kernel_shape = [2], dilations = [2], pads = [1, 1]>(x)", "[1,1,5]", "1 0 3 2 3"},
        {POOLED, "y = AveragePool<kernel_shape = [2], strides = [2]>(x)", "[1,1,2]", "-0.5 3"},
        {POOLED, "y = AveragePool<kernel_shape = [2], strides = [2], pads = [1, 0]>(x)", "[1,1,3]", "3 -2 -1"},
        {POOLED, "y = AveragePool<kernel_shape = [2], strides = [2], pads = [1, 0], count_include_pad = 1>(x)",
         "[1,1,3]", "1.5 -2 -1"},
        {POOLED,
         "y = AveragePool<kernel_shape = [3], strides = [2], pads = [0, 1], ceil_mode = 1, count_include_pad = 1>(x)",
         "[1,1,3]", "-0.333333 -0.666667 -4"},
        {POOLED, "y = LpPool<kernel_shape = [2]>(x)", "[1,1,4]", "5 4 6 10"},
        {POOLED, "y = LpPool<kernel_shape = [1], p = 3>(x)", "[1,1,5]", "3 4 0 6 8"},
        {POOLED, "y = GlobalAveragePool(planes)", "[1,2,1,1]", "3 2"},
        {POOLED, "y = GlobalMaxPool(planes)", "[1,2,1,1]", "7 6"},
        {POOLED, "y = GlobalLpPool<p = 1>(x)", "[1,1,1]", "21"},
    };
    check_operator_rows(19, rows, COUNT_OF(rows));
}

Test(window_operators, gradients) {
    static const OperatorRow rows[] = {
        {"float[2,3,5,4] x, float[2,3,3,2] w, float[2] b", "y = Conv<pads = [1, 0, 2, 1], strides = [2, 1]>(x, w, b)"},
        {"float[2,4,7] x, float[6,2,2] w", "y = Conv<group = 2, dilations = [3]>(x, w)"},
        {"float[1,2,3,3,4] x, float[2,1,2,2,3] w", "y = Conv<group = 2, auto_pad = \"SAME_LOWER\">(x, w)"},
        {"float[2,4,3,2] x, float[4,3,3,2] w, float[6] b",
         "y = ConvTranspose<group = 2, strides = [2, 3], pads = [1, 0, 0, 1], output_padding = [1, 2]>(x, w, b)"},
        {"float[2,2,3] x, float[2,3,2] w", "y = ConvTranspose<dilations = [3], output_padding = [2]>(x, w)"},
        {DISTINCT, "y, where = MaxPool<kernel_shape = [2, 2], pads = [1, 0, 0, 1]>(x)"},
        {DISTINCT, "y = GlobalMaxPool(x)"},
        {IMAGES, "y = AveragePool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 1, 0], ceil_mode = 1>(x)"},
        {IMAGES, "y = GlobalAveragePool(x)"},
        {IMAGES, "y = LpPool<kernel_shape = [2, 3], p = 3>(x)"},
        {IMAGES, "y = GlobalLpPool(x)"},
        {"float[1,1,4] x = {0, 0, 3, 4}", "y = LpPool<kernel_shape = [2], strides = [2]>(x)"}, // not NaN at zero
    };
    check_operator_rows(19, rows, COUNT_OF(rows));
}

static int count_words(const char *text, const char *word) {
    int count = 0;
    for (const char *at = strstr(text, word); at; at = strstr(at + 1, word)) count++;
    return count;
}

// The gradients follow the forward pass, and the size of the batch has no say.
Test(window_operators, the_shape_of_a_sample_decides_the_algorithm) {
    static const struct {
        const char *sample, *weights, *call;
        bool is_winograd;
    } rows[] = {
        {"16,8,8", "16,16,3,3", "Conv<pads = [1, 1, 1, 1]>", true},
        {"16,4,4", "16,16,3,3", "Conv<pads = [1, 1, 1, 1]>", true},
        {"16,10,10", "16,16,3,3", "ConvTranspose", true},
        {"16,4,8,8", "16,16,3,3,3", "Conv<pads = [1, 1, 1, 1, 1, 1]>", true},
        {"16,1,4,4", "16,16,3,3,3", "Conv<pads = [1, 1, 1, 1, 1, 1]>", false},
        {"16,8,8,8", "16,16,3,3,3", "Conv<strides = [2, 1, 1]>", false},
        {"16,3,3", "16,16,3,3", "Conv<pads = [1, 1, 1, 1]>", false},
        {"16,5,5", "16,16,3,3", "Conv<pads = [1, 1, 1, 1]>", false},
        {"15,10,10", "16,15,3,3", "Conv", false},
        {"16,10,10", "15,16,3,3", "Conv", false},
        {"16,17,17", "16,16,3,3", "Conv<strides = [1, 2]>", false},
        {"16,12,12", "16,16,3,3", "Conv<dilations = [2, 1]>", false},
        {"32,10,10", "32,16,3,3", "Conv<group = 2>", false},
        {"16,12,12", "16,16,5,5", "Conv", false},
        {"16,3,10,10", "16,16,3,3,3", "Conv", false},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        for (int batch = 1; batch <= 64; batch *= 64) {
            const char *listing = test_training_listing(
                arena_format(test_arena(), "g () => (y) <float[%d,%s] x, float[%s] w> { y = %s(x, w) }", batch,
                             rows[i].sample, rows[i].weights, rows[i].call));
            cr_expect_eq(count_words(listing, "= Conv"), 3, "row %d: %s", i, listing);
            cr_expect_eq(count_words(listing, "winograd"), rows[i].is_winograd ? 3 : 0, "row %d: %s", i, listing);
        }
    }
}

Test(window_operators, mistakes) {
    static const OperatorRow rows[] = {
        {MISFITS, "y = Conv(flat, w)", .refusal = "the same number of axes"},
        {MISFITS, "y = Conv<group = 2>(x, w)", .refusal = "has 2 channels, but weights [4,2,3] with group = 2 take 4"},
        {MISFITS, "y = Conv<group = 3>(x, w)", .refusal = "group is 3"},
        {MISFITS, "y = Conv<group = 0>(x, w)", .refusal = "group is 0"},
        {MISFITS, "y = Conv(x, w, flat)", .refusal = "the bias is [2,2]"},
        {MISFITS, "y = Conv<kernel_shape = [2]>(x, w)", .refusal = "kernel_shape is [2], but the weights are [4,2,3]"},
        {MISFITS, "y = Conv<strides = [0]>(x, w)", .refusal = "strides holds 0"},
        {MISFITS, "y = Conv<pads = [1]>(x, w)", .refusal = "pads has length 1"},
        {MISFITS, "y = Conv<pads = [-1, 0]>(x, w)", .refusal = "pads holds -1"},
        {MISFITS, "y = Conv<dilations = [4000000000000]>(x, w)", .refusal = "dilations holds 4000000000000"},
        {MISFITS, "y = Conv<dilations = [3]>(x, w)",
         .refusal = "the kernel spans 7, but the input with its padding only 5"},
        {MISFITS, "y = Conv<auto_pad = \"SAME\">(x, w)", .refusal = "auto_pad \"SAME\""},
        {MISFITS, "y = Conv(whole, w)", .refusal = "not int64"},
        {MISFITS, "y = ConvTranspose(x, w)", .refusal = "take 4"},
        {MISFITS, "y = ConvTranspose<pads = [3, 2]>(w, narrow)", .refusal = "leave nothing"},
        {MISFITS, "y = MaxPool(x)", .refusal = "kernel_shape is missing"},
        {MISFITS, "y = MaxPool<kernel_shape = [2, 2]>(x)", .refusal = "has length 2"},
        {MISFITS, "y = MaxPool<kernel_shape = [20000000], pads = [10000000, 10000000]>(x)",
         .refusal = "at most 16777216"},
        {MISFITS, "y = AveragePool<kernel_shape = [2]>(flat)", .refusal = "the input is [2,2]"},
        {MISFITS, "y = AveragePool<kernel_shape = [2]>(whole)", .refusal = "not int64"},
        {MISFITS, "y = LpPool<kernel_shape = [2], p = 0>(x)", .refusal = "p is 0"},
    };
    check_operator_rows(19, rows, COUNT_OF(rows));
}
