// RNN, GRU and LSTM. The values come from linear activations, which make each step plain arithmetic.
#include <string.h>

#include "tests/support/operator_rows.h"

#define LINEAR "activations = [\"Affine\"]"
// With a linear activation, h = 10 h + x.
#define SUMS(more, nodes) "float[3,1,1] x = {1, 2, 3}, float[1,1,1] w = {1}, float[1,1,1] r = {10}" more, nodes
#define ONE_GRU_STEP(linear)                                                                                           \
    "float[1,1,1] x = {1}, float[1,3,1] w = {1, 1, 3}, float[1,3,1] r = {1, 2, 3}, float[1,6] c = {0, 0, 0, 0, "       \
    "0, 1}, float[1,1,1] h = {2}",                                                                                     \
        "y = GRU<activations = [\"Affine\", \"Affine\"], linear_before_reset = " linear ">(x, w, r, c, , h)"
#define ONE_LSTM_STEP(outputs, coupled)                                                                                \
    "float[1,1,1] x = {1}, float[1,4,1] w = {1, 2, 3, 4}, float[1,1,1] m = {2}, float[1,3] p = {1, 2, 3}", outputs     \
        " = LSTM<activations = [\"Affine\", \"Affine\", \"Affine\"], input_forget = " coupled ">(x, w, w, , , , m, p)"

TestSuite(recurrent, .timeout = 60);

Test(recurrent, values) {
    static const OperatorRow rows[] = {
        {SUMS("", "y = RNN<" LINEAR ">(x, w, r)"), "[3,1,1,1]", "1 12 123"},
        {SUMS("", "y = RNN<direction = \"reverse\", " LINEAR ">(x, w, r)"), "[3,1,1,1]", "321 32 3"},
        {SUMS(", float[1,2] c = {1, 2}, float[1,1,1] h = {5}", "all, y = RNN<" LINEAR ">(x, w, r, c, , h)"), "[1,1,1]",
         "5456"},
        {SUMS("", "y = RNN<layout = 1, " LINEAR ">(x, w, r)"), "[3,1,1,1]", "1 2 3"},
        {SUMS("", "y = RNN<clip = 20.0, " LINEAR ">(x, w, r)"), "[3,1,1,1]", "1 12 20"},
        {SUMS(", int32[1] n = {2}", "y = RNN<direction = \"reverse\", " LINEAR ">(x, w, r, , n)"), "[3,1,1,1]",
         "21 2 0"},
        {SUMS(", int32[1] n = {2}", "all, y = RNN<" LINEAR ">(x, w, r, , n)"), "[1,1,1]", "12"},
        {"float[2,1,1] x = {1, 2}, float[2,1,1] w = {1, -1}, float[2,1,1] r = {10, 10}",
         "y = RNN<direction = \"bidirectional\", activations = [\"Relu\", \"LeakyRelu\"], activation_alpha = "
         "[0.5]>(x, w, r)",
         "[2,2,1,1]", "1 -5.5 12 -1"},
        // z = 3 and r = 5. The candidate is 3 + 5 * 2 * 3 + 1, or 3 + 5 * (2 * 3 + 1).
        {ONE_GRU_STEP("0"), "[1,1,1,1]", "-62"},
        {ONE_GRU_STEP("1"), "[1,1,1,1]", "-70"},
        // i = 1 + 2, f = 3 + 6, the memory is 9 * 2 + 3 * 4, and o = 2 + 2 * 30.
        {ONE_LSTM_STEP("all, last, y", "0"), "[1,1,1]", "30"},
        {ONE_LSTM_STEP("y", "0"), "[1,1,1,1]", "1860"},
        {ONE_LSTM_STEP("all, last, y", "1"), "[1,1,1]", "8"},
        // The default activations: sigmoid(2) * tanh(sigmoid(1) * tanh(4)).
        {"float[1,1,1] x = {1}, float[1,4,1] w = {1, 2, 3, 4}", "y = LSTM(x, w, w)", "[1,1,1,1]", "0.5491002"},
    };
    check_operator_rows(24, rows, COUNT_OF(rows));
}

Test(recurrent, gradients) {
    static const OperatorRow rows[] = {
        {"float[3,2,2] x, float[1,3,2] w, float[1,3,3] r, float[1,6] c, float[1,2,3] h", "y = RNN(x, w, r, c, , h)"},
        {"float[3,2,2] x, float[1,6,2] w, float[1,6,2] r, float[1,12] c", "y = GRU(x, w, r, c)"},
        {"float[2,3,2] x, float[2,6,2] w, float[2,6,2] r, float[2,12] c",
         "all, y = GRU<linear_before_reset = 1, layout = 1, direction = \"bidirectional\">(x, w, r, c)"},
        {"float[3,2,2] x, float[2,8,2] w, float[2,8,2] r, float[2,16] c, int32[2] n = {3, 1}, float[2,2,2] h, "
         "float[2,2,2] m, float[2,6] p",
         "all, last, memory = LSTM<direction = \"bidirectional\">(x, w, r, c, n, h, m, p) y = Sum(all, last, "
         "memory)"},
        {"float[1,1,2] x, float[1,4,2] w, float[1,4,1] r, float[1,1,1] h",
         "y = LSTM<input_forget = 1>(x, w, r, , , h)"},
        {"float[300,1,1] x, float[1,1,1] w, float[1,1,1] r = {0.5}", "y = RNN(x, w, r)"},
    };
    check_operator_rows(24, rows, COUNT_OF(rows));
}

Test(recurrent, gradients_inside_a_function) {
    expect_gradients("g () => (y) <float[3,2,2] x, float[1,8,2] w, float[1,8,2] r> { y = local.Layer(x, w, r) } "
                     "<domain: \"local\"> Layer (x, w, r) => (y) { y = LSTM(x, w, r) }");
}

// Each step has a product forward and one backward. The other four are x W' and the gradients of x, W and R.
Test(recurrent, the_recurrent_weight_has_one_product_for_its_gradient) {
    const char *listing = test_training_listing(
        "g () => (y) <float[10,2,3] x, float[1,8,3] w, float[1,8,2] r, float[1,2,2] h> { y = LSTM(x, w, r, , , h) }");
    int products = 0;
    for (const char *at = listing; (at = strstr(at, "MatMul")); at++) products++;
    cr_expect_eq(products, 2 * 10 + 4, "%s", listing);
}

Test(recurrent, refusals) {
    static const OperatorRow rows[] = {
        {"float[2,2] x", "y = RNN(x, x, x)", .refusal = "need 3 dimensions each"},
        {SUMS("", "y = LSTM(x, w, r)"), .refusal = "its R is [1,1,1] where [1,4,1] is needed"},
        {SUMS("", "y = RNN(x, x, r)"), .refusal = "its W is [3,1,1] where [1,1,1] is needed"},
        {SUMS("", "y = RNN(x, w, r, w)"), .refusal = "its B is [1,1,1] where [1,2] is needed"},
        {SUMS("", "y = RNN(x, w, r, , w)"), .refusal = "its sequence_lens is [1,1,1]"},
        {SUMS("", "y = RNN(x, w, r, , , x)"), .refusal = "its initial_h is [3,1,1]"},
        {SUMS("", "y = RNN<hidden_size = 2>(x, w, r)"), .refusal = "its hidden_size is 2"},
        {SUMS("", "y = RNN<direction = \"up\">(x, w, r)"), .refusal = "direction \"up\""},
        {SUMS("", "y = RNN<clip = -1.0>(x, w, r)"), .refusal = "its clip is -1"},
        {SUMS("", "y = RNN<activations = [\"Sine\"]>(x, w, r)"), .refusal = "the activation \"Sine\""},
        {SUMS("", "y = GRU<" LINEAR ">(x, w, r)"), .refusal = "it lists 1 activations where 2 are needed"},
        {"float[9000,1,1] x, float[1,1,1] w", "y = RNN(x, w, w)", .refusal = "9000 steps; tutti unrolls 1 to 8192"},
    };
    check_operator_rows(24, rows, COUNT_OF(rows));
}
