// The common operators' gradients, against central differences.
#include "tests/support/operator_rows.h"

TestSuite(gradients, .timeout = 120);

static void check(const char *initializers, const char *nodes) {
    check_operator_rows(20, &(OperatorRow){initializers, nodes}, 1);
}

Test(gradients, unary) {
    static const char mixed[] = "float[2,3] x = {-0.8, -0.45, -0.1, 0.2, 0.55, 0.7}";
    static const char above_one[] = "float[3] x = {1.3, 2.2, 4.7}";
    static const char *const anywhere[] = {
        "Abs",  "Acos",    "Asin",  "Asinh", "Atan", "Atanh", "Ceil",     "Cos",       "Cosh",
        "Erf",  "Exp",     "Floor", "Gelu",  "Neg",  "Relu",  "Identity", "LeakyRelu", "Round",
        "Sign", "Sigmoid", "Sin",   "Sinh",  "Tan",  "Tanh",  "Softplus",
    };
    static const char *const positive[] = {"Acosh", "Log", "Reciprocal", "Sqrt"};
    for (int i = 0; i < COUNT_OF(anywhere); i++) check(mixed, arena_format(test_arena(), "y = %s(x)", anywhere[i]));
    for (int i = 0; i < COUNT_OF(positive); i++) check(above_one, arena_format(test_arena(), "y = %s(x)", positive[i]));
    check(mixed, "y = Gelu<approximate = \"tanh\">(x)");
    check(mixed, "y = LeakyRelu<alpha = 0.3>(x)");
}

// Positive values, none of them near another, so that Max and Min are smooth.
static const char *spaced(const char *name, Shape shape, double first) {
    const char *values = "";
    for (int64_t i = 0; i < shape_count(shape); i++)
        values = arena_format(test_arena(), "%s%s%g", values, i ? ", " : "", first + (double)(i * 5 % 13) / 10);
    return arena_format(test_arena(), "float%s %s = {%s}", shape.rank ? shape_text(shape).chars : "", name, values);
}

Test(gradients, binary_with_broadcasting) {
    static const char *const operators[] = {"Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Mean"};
    const Shape shapes[][2] = {
        {SHAPE(2, 3), SHAPE(2, 3)},    {SHAPE(2, 3), SHAPE(3)},
        {SHAPE(2, 1), SHAPE(1, 3)},    {{0}, SHAPE(4)},
        {SHAPE(2, 3, 2), SHAPE(3, 1)}, {SHAPE(2, 1, 2, 1), SHAPE(1, 2, 1, 2)},
        {SHAPE(1, 1, 3), SHAPE(3)},
    };
    for (int i = 0; i < COUNT_OF(operators); i++) {
        for (int j = 0; j < COUNT_OF(shapes); j++) {
            const char *initializers =
                arena_format(test_arena(), "%s, %s", spaced("a", shapes[j][0], 0.5), spaced("b", shapes[j][1], 0.75));
            check(initializers, arena_format(test_arena(), "y = %s(a, b)", operators[i]));
            check(initializers, arena_format(test_arena(), "y = %s(b, a)", operators[i]));
        }
    }
}

Test(gradients, other_arithmetic) {
    static const OperatorRow rows[] = {
        {"float[4] x", "y = Mul(x, x)"},
        {"float[4] x", "h = Tanh(x) p = Mul(h, x) y = Add(p, h)"},
        {"float[2,3] a, float[3] b, float[2,1] c", "y = Max(a, b, c)"},
        {"float[2,3] a, float[3] b, float[2,1] c", "y = Mean(a, b, c)"},
        {"float[2,3] a, float[3] b, bool[2,1] c = {1, 0}", "y = Where(c, a, b)"},
        {"float[2,3] a, float[3] b", "c = Less(a, b) p = Exp(a) y = Where(c, b, p)"},
        {"float[3] a = {5.3, -4.1, 2.2}, float[3] b = {2, 1.5, -0.7}", "y = Mod<fmod = 1>(a, b)"},
        {"float[3] a = {5.3, -4.1, 2.2}, float[3] b = {2, 1.5, -0.7}", "y = Mod(a, b)"},
        {"float[3] x", "h = Cast<to = 11>(x) y = CastLike(h, x)"},
        {"float[3] x = {1.4, -2.5, 3.6}", "i = Cast<to = 7>(x) h = Cast<to = 1>(i) y = Mul(h, x)"},
        {"float[3] x = {0, -0.5, 2}, int64 n = {5}", "y = Pow(x, n)"},
        {"float[3] x, float[3] unused", "y = Neg(x)"},
    };
    static const char *const exponents[] = {"0.0", "0.5", "1.0", "2.0", "3.0", "4.0", "-0.5", "-1.0", "-2.0", "1.7"};
    check_operator_rows(20, rows, COUNT_OF(rows));
    for (int i = 0; i < COUNT_OF(exponents); i++)
        check("float[3] x = {0.6, 1, 1.7}",
              arena_format(test_arena(), "n = Constant<value_float = %s>() y = Pow(x, n)", exponents[i]));
}

Test(gradients, views) {
    static const OperatorRow rows[] = {
        {"float[2,3,4] x, int64[2] s = {0, -1}", "y = Reshape(x, s)"},
        {"float[2,3,4] x", "y = Flatten<axis = 2>(x)"},
        {"float[2,1,3] x", "y = Squeeze(x)"},
        {"float[2,3] x, int64[2] a = {0, -1}", "y = Unsqueeze(x, a)"},
        {"float[2,3,4] x", "y = Transpose<perm = [1, 2, 0]>(x)"},
        {"float[3,1] x, int64[3] s = {2, 1, 4}", "y = Expand(x, s)"},
        {"float[4,5] x, int64[2] s = {1, 0}, int64[2] e = {3, 9}, int64[2] a = {0, 1}, int64[2] k = {1, 2}",
         "y = Slice(x, s, e, a, k)"},
        {"float[2,7] x, int64[1] s = {-1}, int64[1] e = {-99}, int64[1] a = {1}, int64[1] k = {-3}",
         "y = Slice(x, s, e, a, k)"},
        {"float[2,6] x", "a, b, c = Split<axis = 1, num_outputs = 3>(x) p = Mul(a, b) y = Sub(p, c)"},
        {"float[2,6] x, int64[3] n = {1, 2, 3}", "a, y, c = Split<axis = 1>(x, n)"},
        {"float[5] x, int64[1] s = {0}, int64[1] e = {3}, int64[1] t = {2}, int64[1] f = {5}",
         "a = Slice(x, s, e) b = Slice(x, t, f) y = Mul(a, b)"},
        {"float[2,3,4] x, int64[2] s = {4, 6}",
         "t = Transpose<perm = [2, 0, 1]>(x) r = Reshape(t, s) u = Transpose(r) y = Tanh(u)"},
        {"float[3,4] x, int64[1] s = {-1}, int64[1] e = {-9}, int64[1] a = {0}, int64[1] k = {-2}, "
         "int64[3] big = {2, 2, 3}",
         "t = Transpose(x) r = Slice(t, s, e, a, k) w = Expand(r, big) f = Flatten(w) y = Sin(f)"},
        {"float[2,3,12] x, int64[5] s = {2, 3, 3, 2, 2}",
         "r = Reshape(x, s) t = Transpose<perm = [2, 0, 3, 1, 4]>(r) a, b, c = Split<num_outputs = 3>(t) "
         "p = Mul(a, b) y = Add(p, c)"},
        {"float[3,3] x", "t = Transpose(x) y = Mul(x, t)"},
        {"float[3,3] x", "h = Exp(x) t = Transpose(h) y = Sub(h, t)"},
        {"float[2,1] a, float[2,3] b", "y = Concat<axis = -1>(a, b, a)"},
        {"float[2,0] a, float[2,3] b", "y = Concat<axis = 1>(a, b, a)"},
        {"float[3,2] a, float[1,3] b, float[0,3] c", "t = Transpose(a) y = Concat<axis = 0>(t, c, b)"},
        {"float[2,3,4] x, int64 k = {1}", "y = Trilu(x, k)"},
        {"float[4,3] x", "y = Trilu<upper = 0>(x)"},
        {"float[2,3] x", "s = Shape(x) c = ConstantOfShape<value = float[1] {2}>(s) y = Mul(x, c)"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

Test(gradients, lookups) {
    static const OperatorRow rows[] = {
        {"float[4,3] w, int64[2,3] i = {0, 3, 3, -1, 1, 0}", "y = Gather(w, i)"},
        {"float[2,4,3] w, int64[3] i = {2, 2, 0}", "y = Gather<axis = 1>(w, i)"},
        {"float[3,4] w, int64[2] i = {3, 1}", "t = Transpose(w) y = Gather(t, i)"},
        {"float[3,4] w, int64 i = {-2}", "y = Gather<axis = -1>(w, i)"},
        {"float[4,3] w, int64[2] i = {3, 1}", "e = Gather(w, i) y = Gemm<transB = 1>(e, w)"}, // two trees
        {"float[4,3] w, int64[2] i = {3, 1}, int64[2] j = {1, 1}", "a = Gather(w, i) b = Gather(w, j) y = Mul(a, b)"},
        {"float[4,3] w, float[2] const_i = {2, 0}", "i = Cast<to = 7>(const_i) y = Gather(w, i)"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

Test(gradients, products) {
    static const char *const shapes[][2] = {
        {"[2,3]", "[3,4]"},   {"[3]", "[3,4]"},         {"[2,3]", "[3]"},       {"[3]", "[3]"},
        {"[2,2,3]", "[3,4]"}, {"[2,3]", "[2,3,4]"},     {"[2,2,3]", "[2,3,4]"}, {"[2,1,2,3]", "[3,3,2]"},
        {"[3]", "[2,3,2]"},   {"[2,2,3]", "[1,1,3,2]"}, {"[2,1]", "[1,3]"},
    };
    static const OperatorRow rows[] = {
        {"float[2,0] a, float[0,3] b, float[3] c", "p = MatMul(a, b) y = Add(p, c)"},
        {"float[2,3] a, float[3,4] b, float[4] c", "y = Gemm(a, b, c)"},
        {"float[3,2] a, float[3,4] b, float[2,1] c", "y = Gemm<transA = 1, alpha = 0.5>(a, b, c)"},
        {"float[2,3] a, float[4,3] b, float c", "y = Gemm<transB = 1, beta = -2.0>(a, b, c)"},
        {"float[3,2] a, float[4,3] b", "y = Gemm<transA = 1, transB = 1>(a, b)"},
        {"float[2,3,4] a", "t = Transpose<perm = [0, 2, 1]>(a) y = MatMul(a, t)"},
        {"float[3,2,4] a, float[4,3,2] b",
         "s = Transpose<perm = [1, 0, 2]>(a) t = Transpose<perm = [2, 0, 1]>(b) y = MatMul(s, t)"},
        {"float[2,3] a, float[3,4] b", "h = MatMul(a, b) y = ReduceSum(h)"},
    };
    for (int i = 0; i < COUNT_OF(shapes); i++)
        check(arena_format(test_arena(), "float%s a, float%s b", shapes[i][0], shapes[i][1]), "y = MatMul(a, b)");
    check_operator_rows(20, rows, COUNT_OF(rows));
}

Test(gradients, reductions) {
    static const char *const operators[] = {"Sum", "Mean", "Prod", "Max", "Min"};
    static const char *const axes[] = {"[1] a = {0}", "[1] a = {1}", "[1] a = {-1}", "[2] a = {0, 2}", "[0] a = {}"};
    static const char values[] = "{0.9, -0.6, 1.2, 0.5, -1.1, 0.7, -0.8, 1.3, 0.4, -1.4, 1, -0.3}";
    for (int i = 0; i < COUNT_OF(operators); i++) {
        for (int j = 0; j < COUNT_OF(axes); j++) {
            const char *initializers = arena_format(test_arena(), "float[2,3,2] x = %s, int64%s", values, axes[j]);
            check(initializers, arena_format(test_arena(), "y = Reduce%s(x, a)", operators[i]));
            check(initializers, arena_format(test_arena(),
                                             "t = Transpose<perm = [1, 2, 0]>(x) "
                                             "y = Reduce%s<keepdims = 0>(t, a)",
                                             operators[i]));
        }
    }
    check("float[3,3] x = {0, 2, 3, 0, 0, 4, 1, 2, 3}, int64[1] a = {1}", "y = ReduceProd(x, a)");
}

Test(gradients, softmax_and_dropout) {
    static const OperatorRow rows[] = {
        {"float[2,5] x", "y = Softmax(x)"},
        {"float[2,3,2] x", "y = Softmax<axis = 1>(x)"},
        {"float[2,5] x", "y = LogSoftmax(x)"},
        {"float[3,2,2] x", "y = LogSoftmax<axis = 0>(x)"},
        {"float[4,5] x", "y = Dropout(x)"},
        {"float[4,5] x, bool on = {1}", "r = Constant<value_float = 0.4>() t = Transpose(x) y = Dropout(t, r, on)"},
        {"float[2,3,2] x", "y = Softmax(x)", .opset = 11},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

#define STATISTICS "float[3] s, float[3] b, float[3] const_mean, float[3] const_variance = {0.5, 1, 2}"

Test(gradients, normalization) {
    static const OperatorRow rows[] = {
        {"float[3,5] x, float[5] s, float[5] b", "y = LayerNormalization(x, s, b)"},
        {"float[2,2,19] x, float[19] s", "y = LayerNormalization<epsilon = 0.1>(x, s)"},
        {"float[2,3,4] x, float[3,4] s, float[4] b", "y = LayerNormalization<axis = 1>(x, s, b)"},
        {"float[3,5] x, float[3,1] s, float[3,5] b", "y = LayerNormalization(x, s, b)"},
        {"float[5,3] x, float[5] s, float[3,1] b", "t = Transpose(x) y = LayerNormalization(t, s, b)"},
        {"float[2,3,2,2] x, " STATISTICS, "y = BatchNormalization(x, s, b, const_mean, const_variance)"},
        {"float[2,3,2,2] x, " STATISTICS,
         "y, m, v = BatchNormalization<training_mode = 1>(x, s, b, const_mean, const_variance)"},
        {"float[6,3] x, " STATISTICS,
         "h, m, v = BatchNormalization<training_mode = 1>(x, s, b, const_mean, const_variance) y = Mul(h, x)"},
        {"float[2,4,3] x, " STATISTICS,
         "t = Transpose<perm = [0, 2, 1]>(x) "
         "y, m, v = BatchNormalization<training_mode = 1>(t, s, b, const_mean, const_variance)"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

#define BRANCHES                                                                                                       \
    "<then_branch = yes () => (p) { h = MatMul(x, w) p = Tanh(h) }, else_branch = no () => (q) { q = Mul(x, x) }>"
#define AT_RUN_TIME "c = Cast<to = 9>(const_c) "

Test(gradients, control) {
    static const OperatorRow rows[] = {
        {"float[2,3] x, float[3,3] w, bool c = {1}", "y = If" BRANCHES "(c)"},
        {"float[2,3] x, float[3,3] w, float const_c = {1}", AT_RUN_TIME "y = If" BRANCHES "(c)"},
        {"float[2,3] x, float[3,3] w, float const_c = {0}", AT_RUN_TIME "y = If" BRANCHES "(c)"},
        {"float[3] x = {-1, -2, -3}, float const_c = {0}",
         AT_RUN_TIME "y = If<then_branch = yes () => (p) { p = Sqrt(x) }, else_branch = no () => (x) {}>(c)"},
        {"float[2,3] x, float[3,3] w, float const_c = {0}",
         AT_RUN_TIME "d = Not(c) y = If<then_branch = outer () => (r) { i = If" BRANCHES "(d) r = Exp(i) }, "
                     "else_branch = other () => (s) { j = If" BRANCHES "(c) s = Sin(j) }>(c)"},
        {"float[2,3] x, float[3,3] w, float const_c = {1}",
         AT_RUN_TIME "d = Not(c) y = If<then_branch = outer () => (r) { i = If" BRANCHES "(d) r = Exp(i) }, "
                     "else_branch = other () => (s) { j = If" BRANCHES "(c) s = Sin(j) }>(c)"},
        {"float[2,3] x, float[3,3] w, int64 n = {4}",
         "y = Loop<body = step (i, go, h) => (go, k) { m = MatMul(h, w) k = Tanh(m) }>(n, , x)"},
        {"float[3] x, float[4,3] w, int64 n = {4}",
         "last, y = Loop<body = step (i, go, h) => (go, k, s) { r = Gather(w, i) k = Mul(h, r) s = Sin(k) }>(n, , x)"},
        {"float[2] a, float[2] b, int64 n = {3}",
         "p, y = Loop<body = step (i, go, u, v) => (go, v, w) { w = Mul(u, v) }>(n, , a, b)"},
        {"float[2] x, int64 n = {0}", "y = Loop<body = step (i, go, h) => (go, k) { k = Exp(h) }>(n, , x)"},
        {"float[1,2] x, int64 n = {2}",
         "y = Loop<body = step (i, go, h) => (go, k) { s = Sin(h) k = Concat<axis = 0>(h, s) }>(n, , x)"},
        {"float[3] h, float[4,3] x, float[3] w",
         "last, y = Scan<num_scan_inputs = 1, body = step (s, e) => (t, o) { m = Mul(s, w) t = Add(m, e) o = Tanh(t) "
         "}>(h, x)"},
        {"float[3] h, float[3,4] x, float[4] z",
         "last, all = Scan<num_scan_inputs = 2, scan_input_axes = [1, 0], scan_input_directions = [1, 0], "
         "scan_output_axes = [1], scan_output_directions = [1], "
         "body = step (s, e, f) => (t, t) { m = Mul(s, f) t = Add(m, e) }>(h, x, z) y = MatMul(last, all)"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

Test(gradients, local_functions) {
    static const char functions[] =
        "<domain: \"local\"> Layer <slope = 0.2> (x, w) => (y, h) { h = MatMul(x, w) y = LeakyRelu<alpha = @slope>(h) }"
        "<domain: \"local\"> Twice (x, w) => (y) { a = local.Layer(x, w) b, h = local.Layer(a, w) y = Mul(b, h) }"
        "<domain: \"local\"> Same (x) => (y) { y = Identity(x) }"
        "<domain: \"local\"> Look (w, i) => (y) { y = Gather(w, i) }";
    static const char *const bodies[] = {
        "y = local.Layer(x, w)",
        "a, y = local.Layer(x, w)",
        "a = local.Layer(x, w) y = local.Layer<slope = 0.5>(a, w)",
        "a = local.Layer(x, const_w) b, c = local.Layer(a, w) d = local.Layer(c, w) y = Add(b, d)",
        "a = local.Twice(x, w) y = local.Twice(a, const_w)",
        "y = local.Layer(w, w)",
        "a = local.Same(x) y = Mul(a, x)",
        "e = local.Look(w, i) y = local.Layer(e, w)",
    };
    for (int i = 0; i < COUNT_OF(bodies); i++)
        expect_gradients(arena_format(
            test_arena(), "g () => (y) <float[2,3] x, float[3,3] w, float[3,3] const_w, int64[2] i = {2, 0}> { %s } %s",
            bodies[i], functions));
}
