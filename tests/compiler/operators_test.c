// What the common operators compute, and what they refuse.
#include "tests/support/operator_rows.h"

TestSuite(operators, .timeout = 120);

#define X "float[2,3] x = {1, 2, 3, 4, 5, 6}"
#define PAIRS "float[4] a = {1, 2, 3, nan}, float[4] b = {2, 2, 2, 2}"
#define TRUTHS "bool[4] a = {0, 0, 1, 1}, bool[4] b = {0, 1, 0, 1}"
#define INTEGERS "int64[4] a = {7, -7, 7, -7}, int64[4] b = {2, 2, -2, -2}"

Test(operators, arithmetic) {
    static const OperatorRow rows[] = {
        {X ", float[3] b = {10, 20, 30}", "y = Add(x, b)", "[2,3]", "11 22 33 14 25 36"},
        {"float[2,1] a = {1, 2}, float[2] b = {10, 20}", "y = Sub(a, b)", "[2,2]", "-9 -19 -8 -18"},
        {"float[3] a = {1, -1, 0}, float b = {0}", "y = Div(a, b)", "[3]", "inf -inf nan"},
        {"float[0,2] a, float[2] b", "y = Mul(a, b)", "[0,2]", ""},
        {"float[2] a = {2, -2}, int64[2] b = {3, 3}", "y = Pow(a, b)", "[2]", "8 -8"},
        {"float[2] x = {4, 0.25}", "n = Constant<value_float = -0.5>() y = Pow(x, n)", "[2]", "0.5 2"},
        {"float[2] x = {4, -0.5}", "y = Reciprocal(x)", "[2]", "0.25 -2"},
        {"float[3] x = {-2, 3, nan}", "y = Relu(x)", "[3]", "0 3 nan"},
        {"float[2] x = {-2, 3}", "y = LeakyRelu(x)", "[2]", "-0.02 3"},
        {"float[4] x = {0.5, 1.5, 2.5, -0.6}", "y = Round(x)", "[4]", "0 2 2 -1"},
        {"float[2] x = {1, -1}", "y = Gelu(x)", "[2]", "0.8413447 -0.1586553"},
        {"float[2] x = {1, -1}", "y = Gelu<approximate = \"tanh\">(x)", "[2]", "0.841192 -0.158808"},
        {PAIRS, "y = Max(a, b)", "[4]", "2 2 3 nan"},
        {PAIRS, "y = Min(b, a)", "[4]", "1 2 2 nan"},
        {PAIRS, "y = Mean(a, b, b, b)", "[4]", "1.75 2 2.25 nan"},
        {PAIRS, "y = Sum(a)", "[4]", "1 2 3 nan"},
        {PAIRS, "y = Equal(a, b)", "[4]", "0 1 0 0"},
        {PAIRS, "y = Less(a, b)", "[4]", "1 0 0 0"},
        {PAIRS, "y = LessOrEqual(a, b)", "[4]", "1 1 0 0"},
        {PAIRS, "y = Greater(a, b)", "[4]", "0 0 1 0"},
        {PAIRS, "y = GreaterOrEqual(a, b)", "[4]", "0 1 1 0"},
        {PAIRS, "n = IsNaN(a) y = Where(n, b, a)", "[4]", "1 2 3 2"},
        {TRUTHS, "y = And(a, b)", "[4]", "0 0 0 1"},
        {TRUTHS, "y = Or(a, b)", "[4]", "0 1 1 1"},
        {TRUTHS, "n = Not(a) y = Xor(n, b)", "[4]", "1 0 0 1"},
        {INTEGERS, "y = Div(a, b)", "[4]", "3 -3 -3 3"},
        {INTEGERS, "y = Mod(a, b)", "[4]", "1 1 -1 -1"},
        {INTEGERS, "y = Mod<fmod = 1>(a, b)", "[4]", "1 -1 1 -1"},
        {INTEGERS, "n = BitwiseNot(a) y = BitwiseXor(n, b)", "[4]", "-6 4 6 -8"},
        {"uint8[2] a = {200, 3}, uint8[2] b = {100, 4}", "y = Add(a, b)", "[2]", "44 7"},
        {"float[3] x = {1.9, -1.9, 0}", "y = Cast<to = 7>(x)", "[3]", "1 -1 0"},
        {"float[3] x = {0.5, -2, 0}", "c = Cast<to = 9>(x) y = CastLike(c, x)", "[3]", "1 1 0"},
        {"float[2] x = {2, 0}", "i = Cast<to = 7>(x) c = Cast<to = 9>(i) y = Not(c)", "[2]", "0 1"},
        {"int64[2] x = {200, -129}", "y = Cast<to = 3>(x)", "[2]", "-56 127"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

Test(operators, shapes_and_constants) {
    static const OperatorRow rows[] = {
        {X, "y = Identity(x)", "[2,3]", "1 2 3 4 5 6"},
        {X, "y = Transpose(x)", "[3,2]", "1 4 2 5 3 6"},
        {X ", int64[3] s = {0, -1, 1}", "t = Transpose(x) y = Reshape(t, s)", "[3,2,1]", "1 4 2 5 3 6"},
        {X, "t = Transpose(x) y = Flatten<axis = 0>(t)", "[1,6]", "1 4 2 5 3 6"},
        {"float[0,3] x, int64[2] s = {3, 0}", "y = Reshape<allowzero = 1>(x, s)", "[3,0]", ""},
        {X ", int64[2] a = {-1, 0}, int64[1] b = {3}", "u = Unsqueeze(x, a) y = Squeeze(u, b)", "[1,2,3]",
         "1 2 3 4 5 6"},
        {"float[2,1] x = {1, 2}, int64[2] s = {1, 2}", "y = Expand(x, s)", "[2,2]", "1 1 2 2"},
        {X ", int64[1] s = {-1}, int64[1] e = {-9223372036854775807}, int64[1] a = {1}, int64[1] k = {-2}",
         "y = Slice(x, s, e, a, k)", "[2,2]", "3 1 6 4"},
        {X ", int64[1] s = {5}, int64[1] e = {9}", "y = Slice(x, s, e)", "[0,3]", ""},
        {X, "a, y = Split<axis = 1, num_outputs = 2>(x)", "[2,1]", "3 6"},
        {X ", float[2,1] b = {7, 8}", "y = Concat<axis = 1>(b, x)", "[2,4]", "7 1 2 3 8 4 5 6"},
        {X ", float[0] b", "y = Concat<axis = 1>(b, x)", "[2,3]", "1 2 3 4 5 6"},
        {X ", int64[2,2] i = {2, 0, -1, 1}", "y = Gather<axis = 1>(x, i)", "[2,2,2]", "3 1 3 2 6 4 6 5"},
        {X ", int64 i = {-1}", "y = Gather(x, i)", "[3]", "4 5 6"},
        {X, "y = Shape<start = -1>(x)", "[1]", "3"},
        {X, "y = Size(x)", "[]", "6"},
        {X, "y = Constant<value_float = 3>()", "[]", "3"},
        {X, "y = Constant<value_ints = [4, -5]>()", "[2]", "4 -5"},
        {"int64[2] s = {1, 2}", "y = ConstantOfShape<value = int32[1] {7}>(s)", "[1,2]", "7 7"},
        {"int64 a = {10}, int64 b = {3}, int64 d = {-3}", "y = Range(a, b, d)", "[3]", "10 7 4"},
        {"int64 a = {1152921504606846977}, int64 b = {1152921504606846980}, int64 d = {1}",
         "r = Range(a, b, d) y = Sub(r, a)", "[3]", "0 1 2"},
        {X, "y = Trilu(x)", "[2,3]", "1 2 3 0 5 6"},
        {X ", int64 k = {-1}", "y = Trilu<upper = 0>(x, k)", "[2,3]", "0 0 0 4 0 0"},
        {X ", int64 i = {1}, int64[1] a = {0}, int64[1] rest = {-1}",
         "s = Shape(x) n = Gather(s, i) u = Unsqueeze(n, a) t = Concat<axis = 0>(u, rest) y = Reshape(x, t)", "[3,2]",
         "1 2 3 4 5 6"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

#define STATISTICS "float[3] s = {1, 2, 3}, float[3] b = {0, 0, 10}, float[3] m = {1, 1, 1}, float[3] v = {4, 1, 9}"

Test(operators, sums) {
    static const OperatorRow rows[] = {
        {X ", float[3] v = {1, 0, -1}", "y = MatMul(x, v)", "[2]", "-2 -2"},
        {X ", float[2] v = {1, -1}", "y = MatMul(v, x)", "[3]", "-3 -3 -3"},
        {"float[2,0] a, float[0,2] b", "y = MatMul(a, b)", "[2,2]", "0 0 0 0"},
        {X ", float[2,1,2] a = {1, 0, 1, 1}", "y = MatMul(a, x)", "[2,1,3]", "1 2 3 5 7 9"},
        {X ", float[2] c = {1, 2}", "y = Gemm<transB = 1, alpha = 0.5, beta = 2.0>(x, x, c)", "[2,2]", "9 20 18 42.5"},
        {X ", float[2] c = {nan, inf}", "y = Gemm<transB = 1, beta = 0.0>(x, x, c)", "[2,2]", "14 32 32 77"},
        {X, "y = ReduceSum(x)", "[1,1]", "21"},
        {X, "y = ReduceSum<noop_with_empty_axes = 1>(x)", "[2,3]", "1 2 3 4 5 6"},
        {X ", int64[1] a = {0}", "y = ReduceMean<keepdims = 0>(x, a)", "[3]", "2.5 3.5 4.5"},
        {X ", int64[1] a = {-1}", "y = ReduceProd(x, a)", "[2,1]", "6 120"},
        {X ", int64[1] a = {0}", "t = Transpose(x) y = ReduceMax(t, a)", "[1,2]", "3 6"},
        {"float[3] x = {1, nan, 0}", "y = ReduceMin(x)", "[1]", "nan"},
        {"float[2,0] x, int64[1] a = {1}", "y = ReduceMax(x, a)", "[2,1]", "-inf -inf"},
        {"float[0,2] x, int64[1] a = {0}", "y = ReduceSum(x, a)", "[1,2]", "0 0"},
        {"float[2,3,0] x, int64[2] a = {0, 2}", "y = ReduceProd(x, a)", "[1,3,1]", "1 1 1"},
        {"int64[3] x = {2, -3, 4}", "y = ReduceProd<keepdims = 0>(x)", "[]", "-24"},
        {"bool[2,2] x = {0, 0, 0, 1}, int64[1] a = {1}", "y = ReduceMax(x, a)", "[2,1]", "0 1"},
        {"float[3] x = {1000, 1000, -inf}", "y = Softmax(x)", "[3]", "0.5 0.5 0"},
        {"float[2,2] x = {0, 1, 0, 1}", "y = LogSoftmax<axis = 0>(x)", "[2,2]",
         "-0.693147 -0.693147 -0.693147 -0.693147"},
        {X ", " STATISTICS, "y = LayerNormalization<epsilon = 0.3333333>(x, s, b)", "[2,3]", "-1 0 13 -1 0 13"},
        {X ", " STATISTICS, "n, y = LayerNormalization(x, s)", "[2,1]", "2 5"},
        {X ", " STATISTICS, "y = BatchNormalization<epsilon = 0.0>(x, s, b, m, v)", "[2,3]", "0 2 12 1.5 8 15"},
        {X ", " STATISTICS, "y, p, q = BatchNormalization<epsilon = 0.0, training_mode = 1>(x, s, b, m, v)", "[2,3]",
         "0 2 12 1.5 8 15"}, // prediction never trains
        {X ", bool on = {1}", "y = Dropout(x, , on)", "[2,3]", "1 2 3 4 5 6"},
        {"float[1,2,2] x = {3, 3, 3, 3}", "y = Softmax(x)", "[1,2,2]", "0.25 0.25 0.25 0.25", .opset = 11},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

#define IF "y = If<then_branch = yes () => (p) { p = Neg(x) }, else_branch = no () => (q) { q = Mul(x, x) }>(c)"

Test(operators, control) {
    static const OperatorRow rows[] = {
        {X ", bool c = {0}", IF, "[2,3]", "1 4 9 16 25 36"},
        {X ", float f = {0}", "c = Cast<to = 9>(f) " IF, "[2,3]", "1 4 9 16 25 36"},
        {X ", float[1] f = {3}", "c = Cast<to = 9>(f) " IF, "[2,3]", "-1 -2 -3 -4 -5 -6"},
        {"float[2] x = {1, 2}, int64 n = {3}",
         "last, y = Loop<body = step (i, go, h) => (go, k, h) { f = Cast<to = 1>(i) k = Add(h, f) }>(n, , x)", "[3,2]",
         "1 2 1 2 2 3"},
        {"float x = {1}, int64 two = {2}, bool start = {1}",
         "y = Loop<body = step (i, go, h) => (more, k) { k = Add(h, h) more = Less(i, two) }>(, start, x)", "[]", "8"},
        {"float[2] x, int64 n = {0}", "last, y = Loop<body = step (i, go, h) => (go, h, h) {}>(n, , x)", "[0,2]", ""},
        {X ", float[2] h = {0, 0}",
         "last, y = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1], "
         "body = step (s, e) => (t, t) { t = Add(s, e) }>(h, x)",
         "[3,2]", "3 6 5 11 6 15"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
    expect_output("g () => (y) <float[2] x = {-8, 8}> { h = local.Leak(x) y = local.Leak<slope = 0.25>(h) }"
                  "<domain: \"local\"> Leak <slope = 0.5> (x) => (y) { y = LeakyRelu<alpha = @slope>(x) }",
                  "[2]", "-1 8");
}

Test(operators, refusals) {
    static const OperatorRow rows[] = {
        {X ", float[2] b", "y = Add(x, b)", .refusal = "node \"make_y\" (Add): cannot broadcast [2,3] with [2]"},
        {X ", int64 i = {1}", "y = Add(x, i)", .refusal = "input 0 is float32 where int64 is needed"},
        {"int64 i = {1}", "y = Exp(i)", .refusal = "does not apply to int64"},
        {X, "y = Add(x)", .refusal = "its input 1 is missing"},
        {X, "y = Add(x, x, x)", .refusal = "it has 3 inputs, and takes 2"},
        {X, "y = Greater(x, x, x)", .refusal = "it has 3 inputs, and takes 2"},
        {X, "y = ReduceSum<axes = 1>(x)", .refusal = "\"axes\" is an integer, where a list of integers", .opset = 11},
        {X, "y = Softmax<axis = 1.0>(x)", .refusal = "\"axis\" is a float, where an integer"},
        {X, "y = Gemm<transB = 1, alpha = [2.0]>(x, x)", .refusal = "\"alpha\" is a list of floats, where a float"},
        {X, "y = Constant<value_ints = [1.5]>()", .refusal = "\"value_ints\" is a list of floats"},
        {X ", int64[2] a = {1, 1}", "y = Slice(x, a, a, a)", .refusal = "axis 1 is given twice"},
        {X, "y = Slice(x)", .refusal = "it has no starts"},
        {X, "y = Unsqueeze(x)", .refusal = "it has no axes"},
        {X, "y = Neg(z)", .refusal = "\"z\" is used, but no earlier node"},
        {X, "y = Neg(x) y = Abs(x)", .refusal = "\"y\""},
        {X, "y = Frobnicate(x)", .refusal = "Frobnicate"},
        {X, "y = Gelu<approximate = \"fast\">(x)", .refusal = "approximate \"fast\"; it has \"none\", \"tanh\""},
        {X, "y = Cast(x)", .refusal = "\"to\""},
        {X ", int64[2] s = {4, -1}", "y = Reshape(x, s)", .refusal = "cannot reshape [2,3]"},
        {X ", int64[2] s = {-1, -1}", "y = Reshape(x, s)", .refusal = "the shape has more than one -1"},
        {X ", float[1] f = {6}", "s = Cast<to = 7>(f) y = Reshape(x, s)", .refusal = "the shape"},
        {X, "y = Transpose<perm = [0]>(x)", .refusal = "perm has 1 axes"},
        {X, "y = Transpose<perm = [0, 1, 1]>(x)", .refusal = "(Transpose)"},
        {X ", int64[1] a = {0}", "y = Squeeze(x, a)", .refusal = "not of size 1"},
        {X ", int64[7] a = {0, 1, 2, 3, 4, 5, 6}", "y = Unsqueeze(x, a)", .refusal = "more than 8 dimensions"},
        {X ", int64[2] a = {0, 0}", "y = Unsqueeze(x, a)", .refusal = "(Unsqueeze)"},
        {X ", int64[1] s = {2}", "y = Expand(x, s)", .refusal = "cannot broadcast"},
        {X ", int64[1] z = {0}", "y = Slice(x, z, z, z, z)", .refusal = "a step is 0"},
        {X ", int64[2] n = {1, 1}", "a, y = Split<axis = 1>(x, n)", .refusal = "add up to 2"},
        {X ", float[3,3] b", "y = Concat<axis = 1>(x, b)", .refusal = "cannot join"},
        {X ", float b", "y = Concat<axis = 1>(x, b)", .refusal = "cannot join"},
        {X ", int64 i = {2}", "y = Gather(x, i)", .refusal = "index 2 is outside"},
        {X ", int64[1] i = {-3}", "y = Gather(x, i)", .refusal = "index -3 is outside"},
        {X, "i = Constant<value_float = 0.5>() y = Gather(x, i)", .refusal = "not integers"},
        {X, "y = Gather(x, x)", .refusal = "not integers"},
        {X, "y = MatMul(x, x)", .refusal = "inner dimensions differ: [2,3] x [2,3]"},
        {"float[2,1,1] a, float[3,1,1] b", "y = MatMul(a, b)", .refusal = "leading dimensions differ"},
        {X ", float[3] v", "y = Gemm(x, v)", .refusal = "two matrices"},
        {X ", float[3,1] w, float[5] c", "y = Gemm(x, w, c)", .refusal = "cannot broadcast"},
        {X, "y = Softmax<axis = 2>(x)", .refusal = "axis"},
        {X ", float[2] s", "y = LayerNormalization(x, s)", .refusal = "cannot broadcast"},
        {X ", float[2] s", "y = BatchNormalization(x, s, s, s, s)", .refusal = "[2]"},
        {"int64 a = {0}, int64 b = {5}", "y = Range(a, b, a)", .refusal = "no end"},
        {"int64[1] s = {-2}", "y = ConstantOfShape(s)", .refusal = "-2"},
        {"int64[2] s = {4294967296, 0}, int64[1] a = {1}", "c = ConstantOfShape(s) y = ReduceMin(c, a)",
         .refusal = "limits are 8 GB"},
        {"int64[2] s = {20000, 20000}", "c = ConstantOfShape(s) y = MatMul(c, c)", .refusal = "1.6e+13 operations"},
        {X ", float f = {1}",
         "c = Cast<to = 9>(f) y = If<then_branch = yes () => (x) {}, else_branch = no () => (f) {}>(c)",
         .refusal = "in one branch"},
        {X, "y = Loop<body = step (i, go, h) => (go, h) {}>(, , x)", .refusal = "neither a trip count nor a condition"},
        {X ", float f = {3}", "n = Cast<to = 7>(f) y = Loop<body = step (i, go, h) => (go, h) {}>(n, , x)",
         .refusal = "the trip count"},
        {X ", float[3] z", "y = Scan<num_scan_inputs = 2, body = step (a, b) => (a) {}>(x, z)",
         .refusal = "differ in length"},
        {X, "y = Selu(x)", .refusal = "another meaning in opset 5", .opset = 5},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}
