// ONNX's convolution and pooling: what the attributes mean, the gradients, and mistakes.
#include "tests/support/graphs.h"

TestSuite(window_operators, .timeout = 120);

typedef struct Example {
    const char *node, *shape, *values;
} Example;

static const char *model(const char *initializers, const char *nodes) {
    return arena_format(test_arena(), "<opset: 19> m () => (y) <%s> { %s }", initializers, nodes);
}

static void expect_examples(const char *initializers, const Example *examples, int count) {
    for (int i = 0; i < count; i++)
        expect_output(model(initializers, examples[i].node), examples[i].shape, examples[i].values);
}

// With these weights, a result's digits show which inputs it met.
Test(window_operators, convolution) {
    static const Example examples[] = {
        {"y = Conv(x, w)", "[1,1,3]", "12 23 34"},
        {"y = Conv<kernel_shape = [2]>(x, w, b)", "[1,1,3]", "112 123 134"},
        {"y = Conv<pads = [2, 1], strides = [2]>(x, w)", "[1,1,3]", "0 12 34"},
        {"y = Conv<dilations = [2]>(x, w)", "[1,1,2]", "13 24"},
        {"y = Conv<auto_pad = \"VALID\">(x, w)", "[1,1,3]", "12 23 34"},
        {"y = Conv<auto_pad = \"SAME_UPPER\">(x, w)", "[1,1,4]", "12 23 34 40"},
        {"y = Conv<auto_pad = \"SAME_LOWER\">(x, w)", "[1,1,4]", "1 12 23 34"},
        {"y = Conv<auto_pad = \"SAME_LOWER\", strides = [4]>(x, w)", "[1,1,1]", "12"},
        {"y = Conv<group = 2>(pair, w_pair)", "[1,2,1]", "12 43"},
        {"y = ConvTranspose(x, w)", "[1,1,5]", "10 21 32 43 4"},
        {"y = ConvTranspose<strides = [2], pads = [1, 2]>(x, w, b)", "[1,1,5]", "101 120 102 130 103"},
        {"y = ConvTranspose<dilations = [2], output_padding = [1]>(x, w)", "[1,1,7]", "10 20 31 42 3 4 0"},
        {"y = ConvTranspose<auto_pad = \"SAME_UPPER\">(x, w)", "[1,1,4]", "10 21 32 43"},
        {"y = ConvTranspose<auto_pad = \"SAME_LOWER\">(x, w)", "[1,1,4]", "21 32 43 4"},
        {"y = ConvTranspose<output_shape = [2]>(x, w)", "[1,1,2]", "32 43"},
        {"y = ConvTranspose<strides = [2], output_shape = [1, 1, 9]>(x, w)", "[1,1,9]", "10 1 20 2 30 3 40 4 0"},
        {"y = ConvTranspose<group = 2>(pair, w_pair)", "[1,2,3]", "10 21 2 3 34 40"},
    };
    expect_examples("float[1,1,4] x = {1, 2, 3, 4}, float[1,1,2] w = {10, 1}, float[1] b = {100},"
                    "float[1,2,2] pair = {1, 2, 3, 4}, float[2,1,2] w_pair = {10, 1, 1, 10}",
                    examples, COUNT_OF(examples));
}

Test(window_operators, pooling) {
    static const Example examples[] = {
        {"y = MaxPool<kernel_shape = [2], strides = [2]>(x)", "[1,1,2]", "3 6"},
        {"y = MaxPool<kernel_shape = [2], strides = [2], ceil_mode = 1>(x)", "[1,1,3]", "3 6 -8"},
        {"y = MaxPool<kernel_shape = [2], strides = [3], pads = [1, 1], ceil_mode = 1>(x)", "[1,1,2]", "3 6"},
        {"y = MaxPool<kernel_shape = [2], dilations = [3]>(x)", "[1,1,2]", "6 -4"},
        {"y = MaxPool<kernel_shape = [2]>(bytes)", "[1,1,2]", "255 9"},
        {"v, y = MaxPool<kernel_shape = [2, 2]>(planes)", "[1,2,1,2]", "1 1 9 11"},
        {"v, y = MaxPool<kernel_shape = [2, 2], storage_order = 1>(planes)", "[1,2,1,2]", "2 2 7 11"},
        {"v, y = MaxPool<kernel_shape = [2], dilations = [2], pads = [1, 1]>(x)", "[1,1,5]", "1 0 3 2 3"},
        {"y = AveragePool<kernel_shape = [2], strides = [2]>(x)", "[1,1,2]", "-0.5 3"},
        {"y = AveragePool<kernel_shape = [2], strides = [2], pads = [1, 0]>(x)", "[1,1,3]", "3 -2 -1"},
        {"y = AveragePool<kernel_shape = [2], strides = [2], pads = [1, 0], count_include_pad = 1>(x)", "[1,1,3]",
         "1.5 -2 -1"},
        {"y = AveragePool<kernel_shape = [3], strides = [2], pads = [0, 1], ceil_mode = 1, count_include_pad = 1>(x)",
         "[1,1,3]", "-0.333333 -0.666667 -4"},
        {"y = LpPool<kernel_shape = [2]>(x)", "[1,1,4]", "5 4 6 10"},
        {"y = LpPool<kernel_shape = [1], p = 3>(x)", "[1,1,5]", "3 4 0 6 8"},
        {"y = GlobalAveragePool(planes)", "[1,2,1,1]", "3 2"},
        {"y = GlobalMaxPool(planes)", "[1,2,1,1]", "7 6"},
        {"y = GlobalLpPool<p = 1>(x)", "[1,1,1]", "21"},
    };
    expect_examples("float[1,1,5] x = {3, -4, 0, 6, -8}, uint8[1,1,3] bytes = {255, 0, 9},"
                    "float[1,2,2,3] planes = {1, 7, 0, 2, 7, 1, 0, 1, 0, 4, 1, 6}",
                    examples, COUNT_OF(examples));
}

Test(window_operators, gradients) {
    static const char *const images = "float[2,3,4,5] x";
    static const char *const distinct = "float[1,2,2,3] x = {1, 7, 0, 2, 5, 3, -1, 4, 8, 9, -2, 6}";
    const struct {
        const char *initializers, *node;
    } cases[] = {
        {"float[2,3,5,4] x, float[2,3,3,2] w, float[2] b", "y = Conv<pads = [1, 0, 2, 1], strides = [2, 1]>(x, w, b)"},
        {"float[2,4,7] x, float[6,2,2] w", "y = Conv<group = 2, dilations = [3]>(x, w)"},
        {"float[1,2,3,3,4] x, float[2,1,2,2,3] w", "y = Conv<group = 2, auto_pad = \"SAME_LOWER\">(x, w)"},
        {"float[2,4,3,2] x, float[4,3,3,2] w, float[6] b",
         "y = ConvTranspose<group = 2, strides = [2, 3], pads = [1, 0, 0, 1], output_padding = [1, 2]>(x, w, b)"},
        {"float[2,2,3] x, float[2,3,2] w", "y = ConvTranspose<dilations = [3], output_padding = [2]>(x, w)"},
        {distinct, "y, where = MaxPool<kernel_shape = [2, 2], pads = [1, 0, 0, 1]>(x)"},
        {distinct, "y = GlobalMaxPool(x)"},
        {images, "y = AveragePool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 1, 0], ceil_mode = 1>(x)"},
        {images, "y = GlobalAveragePool(x)"},
        {images, "y = LpPool<kernel_shape = [2, 3], p = 3>(x)"},
        {images, "y = GlobalLpPool(x)"},
        {"float[1,1,4] x = {0, 0, 3, 4}", "y = LpPool<kernel_shape = [2], strides = [2]>(x)"}, // not NaN at zero
    };
    for (int i = 0; i < COUNT_OF(cases); i++) expect_gradients(model(cases[i].initializers, cases[i].node));
}

Test(window_operators, mistakes) {
    static const struct {
        const char *node, *words;
    } cases[] = {
        {"y = Conv(flat, w)", "the same number of axes"},
        {"y = Conv<group = 2>(x, w)", "has 2 channels, but weights [4,2,3] with group = 2 take 4"},
        {"y = Conv<group = 3>(x, w)", "group is 3"},
        {"y = Conv<group = 0>(x, w)", "group is 0"},
        {"y = Conv(x, w, flat)", "the bias is [2,2]"},
        {"y = Conv<kernel_shape = [2]>(x, w)", "kernel_shape is [2], but the weights are [4,2,3]"},
        {"y = Conv<strides = [0]>(x, w)", "strides holds 0"},
        {"y = Conv<pads = [1]>(x, w)", "pads has length 1"},
        {"y = Conv<pads = [-1, 0]>(x, w)", "pads holds -1"},
        {"y = Conv<dilations = [4000000000000]>(x, w)", "dilations holds 4000000000000"},
        {"y = Conv<dilations = [3]>(x, w)", "the kernel spans 7, but the input with its padding only 5"},
        {"y = Conv<auto_pad = \"SAME\">(x, w)", "auto_pad \"SAME\""},
        {"y = Conv(whole, w)", "not int64"},
        {"y = ConvTranspose(x, w)", "take 4"},
        {"y = ConvTranspose<pads = [3, 2]>(w, narrow)", "leave nothing"},
        {"y = MaxPool(x)", "kernel_shape is missing"},
        {"y = MaxPool<kernel_shape = [2, 2]>(x)", "has length 2"},
        {"y = MaxPool<kernel_shape = [20000000], pads = [10000000, 10000000]>(x)", "at most 16777216"},
        {"y = AveragePool<kernel_shape = [2]>(flat)", "the input is [2,2]"},
        {"y = AveragePool<kernel_shape = [2]>(whole)", "not int64"},
        {"y = LpPool<kernel_shape = [2], p = 0>(x)", "p is 0"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_model_refusal(model("float[1,2,5] x, float[4,2,3] w, float[2,1,3] narrow, float[2,2] flat,"
                                   "int64[1,2,3] whole = {1, 2, 3, 4, 5, 6}",
                                   cases[i].node),
                             cases[i].words);
}
