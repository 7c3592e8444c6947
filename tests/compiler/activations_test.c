// Activation functions, IsInf and BitShift.
#include "tests/support/operator_rows.h"

#define ON_RAMP(op) "float[5] x = {-4, -1, 0, 1, 4}", "y = " op "(x)"
#define OFF_KINKS(op) "float[6] x = {-4, -1.5, -0.25, 0.25, 1.5, 4}", "y = " op "(x)"

TestSuite(activations, .timeout = 60);

Test(activations, values) {
    static const OperatorRow rows[] = {
        {ON_RAMP("Celu<alpha = 2.0>"), "[5]", "-1.7293294 -0.7869387 0 1 4"},
        {ON_RAMP("Elu<alpha = 2.0>"), "[5]", "-1.9633687 -1.2642411 0 1 4"},
        {ON_RAMP("Selu"), "[5]", "-1.7258986 -1.1113307 0 1.050701 4.202804"},
        {ON_RAMP("HardSigmoid"), "[5]", "0 0.3 0.5 0.7 1"},
        {ON_RAMP("HardSwish"), "[5]", "0 -0.3333333 0 0.6666667 4"},
        {ON_RAMP("Mish"), "[5]", "-0.0725917 -0.3034015 0 0.8650984 3.9974128"},
        {ON_RAMP("Shrink<lambd = 1.0, bias = 0.5>"), "[5]", "-3.5 0 0 0 3.5"},
        {"int32[3] x = {-4, 1, 4}", "y = Shrink<lambd = 1.5, bias = 1.0>(x)", "[3]", "-3 0 3"},
        {ON_RAMP("Softsign"), "[5]", "-0.8 -0.5 0 0.5 0.8"},
        {ON_RAMP("Swish<alpha = 2.0>"), "[5]", "-0.0013414 -0.1192029 0 0.8807971 3.9986586"},
        {ON_RAMP("ThresholdedRelu"), "[5]", "0 0 0 0 4"},
        {"float[3] x = {-inf, inf, nan}", "y = Elu(x)", "[3]", "-1 inf nan"},
        {"float x = {-1e-9}, float k = {1e9}", "e = Elu(x) y = Mul(e, k)", "[]", "-1"},
        {"float[4] x = {-4, 0, 4, nan}, float a = {-1}, float c = {2}", "y = Clip(x, a, c)", "[4]", "-1 0 2 nan"},
        {"float[2] x = {-4, 4}, float a = {3}, float c = {2}", "y = Clip(x, a, c)", "[2]", "2 2"},
        {"int8[2] x = {-4, 4}, int8 c = {2}", "y = Clip(x, , c)", "[2]", "-4 2"},
        {"float[2] x = {-4, 4}", "y = Clip<min = -1.0>(x)", "[2]", "-1 4", .opset = 10},
        {"float[2,2] x = {-1, -2, 3, -4}, float[2] s = {0.5, 2}", "y = PRelu(x, s)", "[2,2]", "-0.5 -4 3 -8"},
        {"float[4] x = {-inf, 1, nan, inf}", "y = IsInf(x)", "[4]", "1 0 0 1"},
        {"float[4] x = {-inf, 1, nan, inf}", "y = IsInf<detect_negative = 0>(x)", "[4]", "0 0 0 1"},
        {"uint8[3] x = {3, 129, 1}, uint8[3] n = {2, 1, 64}", "y = BitShift<direction = \"LEFT\">(x, n)", "[3]",
         "12 2 0"},
        {"uint64 x = {5}, uint64 up = {61}, uint64[3] down = {60, 63, 64}",
         "top = BitShift<direction = \"LEFT\">(x, up) y = BitShift<direction = \"RIGHT\">(top, down)", "[3]", "10 1 0"},
    };
    check_operator_rows(24, rows, COUNT_OF(rows));
}

Test(activations, gradients) {
    static const OperatorRow rows[] = {
        {OFF_KINKS("Celu<alpha = 2.0>")},
        {OFF_KINKS("Elu")},
        {OFF_KINKS("Selu")},
        {OFF_KINKS("HardSigmoid")},
        {OFF_KINKS("HardSwish")},
        {OFF_KINKS("Mish")},
        {OFF_KINKS("Shrink<bias = 0.25>")},
        {OFF_KINKS("Softsign")},
        {OFF_KINKS("Swish<alpha = 0.5>")},
        {OFF_KINKS("ThresholdedRelu")},
        {"float[2] x = {-128, 128}", "e = Elu(x) y = Softsign(e)"}, // exp(x) overflows in the branch not taken
        {"float[3] x = {-4, 0.5, 4}, float a = {-1}, float c = {2}", "y = Clip(x, a, c)"},
        {"float[2,2] x = {-1, -2, 3, -4}, float[2] s", "y = PRelu(x, s)"},
        // At its bound Clip has slope 1, but as ReLU6 it has slope 0. Relu cancels the kink, so differences can tell.
        {"float[1] x = {0}, float const_low = {0}, float const_high = {5}",
         "minus = Neg(x) a = Clip(x, const_low, const_high) c = Relu(minus) y = Sub(a, c)"},
        {"float[1] x = {0}, float const_low = {0}, float const_high = {6}",
         "a = Clip(x, const_low, const_high) c = Relu(x) y = Sub(a, c)"},
    };
    check_operator_rows(24, rows, COUNT_OF(rows));
}

Test(activations, refusals) {
    static const OperatorRow rows[] = {
        {ON_RAMP("Celu<alpha = 0.0>"), .refusal = "its alpha, which is 0"},
        {"int64[2] x = {1, 2}", "y = Elu(x)", .refusal = "int64"},
        {"int64[2] x = {-200, 2}", "y = LeakyRelu(x)", .refusal = "does not apply to int64"},
        {"int64[2] x = {1, 2}", "y = Softsign(x)", .refusal = "does not apply to int64"},
        {"float[2] x, float[2] a", "y = Clip(x, a)", .refusal = "its min must be one number, not [2]"},
        {"float[2] x, float[3,2] s", "y = PRelu(x, s)", .refusal = "cannot broadcast [3,2] to [2]"},
        {"uint8 x = {1}", "y = BitShift(x, x)", .refusal = "\"direction\" is missing"},
        {"int8 x = {1}", "y = BitShift<direction = \"LEFT\">(x, x)", .refusal = "unsigned integers, not int8"},
    };
    check_operator_rows(24, rows, COUNT_OF(rows));
}
