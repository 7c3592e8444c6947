// GELU and attention as exporters spell them: found where they are, left alone where they are not, and equal either
// way.
#include <math.h>
#include <string.h>

#include "tests/support/graphs.h"

TestSuite(patterns, .timeout = 120);

typedef struct Row {
    const char *initializers, *nodes; // the nodes end with y
    const char *listed;               // in the stage's listing; NULL where the pattern must not be found
} Row;

#define NUMBER(name, value) #name " = Constant<value_float: float = " #value ">() "

static const char *model_text(const char *initializers, const char *nodes) {
    return arena_format(test_arena(), "g () => (y, plain) <%s> { %s }", initializers, nodes);
}

// The model's output `plain` is y again, computed in a way that no pattern matches.
static void check(const char *text, const char *pattern, const char *listed) {
    const char *listing = test_training_listing(text);
    cr_expect(listed ? strstr(listing, listed) != NULL : !strstr(listing, pattern), "%s\ngives\n%s", text, listing);
    expect_gradients(text);
    TensorRef *outputs;
    assert_ok(test_outputs(text, &outputs));
    cr_assert(shape_equal(outputs[0].shape, outputs[1].shape), "%s", text);
    const float *y = outputs[0].data, *plain = outputs[1].data;
    for (int64_t i = 0; i < shape_count(outputs->shape); i++)
        cr_assert(fabsf(y[i] - plain[i]) < 1e-5F, "element %ld is %g, not %g\nin %s", (long)i, y[i], plain[i], text);
}

Test(patterns, gelu) {
    static const char numbers[] = NUMBER(one, 1) NUMBER(two, 2) NUMBER(three, 3) NUMBER(half, 0.5)
        NUMBER(root, 1.4142135) NUMBER(inverse, 0.70710678) NUMBER(slope, 0.79788456) NUMBER(cubic, 0.044715);
    static const struct {
        const char *gate, *product, *listed;
    } rows[] = {
        {"u = Div(x, root) e = Erf(u)", "p = Mul(x, s) y = Mul(p, half)", "gelu_slope"},
        {"u = Mul(inverse, x) e = Erf(u)", "p = Mul(half, x) y = Mul(s, p)", "gelu_slope"},
        {"u = Div(x, root) e = Erf(u)", "p = Div(s, two) y = Mul(x, p)", "gelu_slope"},
        {"c = Pow(x, three) d = Mul(c, cubic) f = Add(x, d) u = Mul(f, slope) e = Tanh(u)",
         "p = Mul(x, half) y = Mul(p, s)", "gelu_tanh_slope"},
        {"q = Mul(x, x) d = Mul(q, cubic) f = Add(d, one) k = Mul(x, slope) u = Mul(k, f) e = Tanh(u)",
         "p = Mul(half, s) y = Mul(x, p)", "gelu_tanh_slope"},
        {"u = Div(x, two) e = Erf(u)", "p = Mul(x, s) y = Mul(p, half)", NULL},
        {"u = Mul(x, slope) e = Tanh(u)", "p = Mul(x, s) y = Mul(p, half)", NULL},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        const char *nodes =
            arena_format(test_arena(), "%s %s s = Add(e, one) %s xe = Mul(x, e) z = Add(x, xe) plain = Div(z, two)",
                         numbers, rows[i].gate, rows[i].product);
        check(model_text("float[6] x = {-3, -1.2, -0.2, 0, 0.7, 2.5}", nodes), "gelu", rows[i].listed);
    }
}

// A group normalisation without weights, as exporters spell it. It gives the tensor `name`.
#define GROUP_NORM(name)                                                                                               \
    "r" #name " = Reshape(x, groups) i" #name " = InstanceNormalization(r" #name ", one, zero) " #name                 \
    " = Reshape(i" #name ", images) "

Test(patterns, a_norm_takes_over_the_scale_and_bias_that_follow_it) {
    static const char weights[] = "float[2,4,3] x, float[2] one, float[2] zero, int64[3] groups = {2, 2, 6}, "
                                  "int64[3] images = {2, 4, 3}, float[4,1] g, float[4,1] h, float[3] along";
    static const struct {
        const char *scale, *bias, *listed; // where they are merged, the loss follows the norm at once
    } rows[] = {{"g", "h", "normalize(0,1,2,3) sub("}, {"g", "along", NULL}, {"along", "h", NULL}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        const char *nodes = arena_format(
            test_arena(),
            GROUP_NORM(a) "s = Mul(%s, a) y = Add(%s, s) " GROUP_NORM(b) "t = Mul(b, %s) u = Neg(t) plain = Sub(%s, u)",
            rows[i].scale, rows[i].bias, rows[i].scale, rows[i].bias);
        check(model_text(weights, nodes), rows[0].listed, rows[i].listed);
    }
}

#define HEADS "float[2,2,3,4] q, float[2,2,4,3] k, float[2,2,3,2] v"
#define PRODUCT "r = MatMul(q, k) "
#define UPPER(fill) "n = Constant<value = float[3,3] {0, " fill ", " fill ", 0, 0, " fill ", 0, 0, 0}>() "

Test(patterns, attention) {
    // The nodes make the scores, s.
    static const Row rows[] = {
        {HEADS, "s = MatMul(q, k)", "Attention<scale 1>"},
        {HEADS, PRODUCT "s = Div(r, two)", "Attention<scale 0.5>"},
        {HEADS, "a = Mul(q, half) b = Mul(half, k) s = MatMul(a, b)", "Attention<scale 0.25>"},
        {HEADS, PRODUCT UPPER("-inf") "h = Mul(r, half) s = Add(h, n)", "Attention<scale 0.5, causal>"},
        {HEADS, PRODUCT UPPER("-1e9") "s = Add(n, r)", "Attention<scale 1, causal>"},
        {HEADS, PRODUCT UPPER("-2") "h = Add(r, n) s = Mul(h, half)", "Attention<scale 0.5>"},
        {HEADS ", bool[3,3] c = {1, 0, 0, 1, 1, 0, 1, 1, 1}", PRODUCT "s = Where(c, r, hidden)",
         "Attention<scale 1, causal>"},
        {HEADS ", bool[2,1,1,3] c = {0, 0, 1, 1, 0, 0}", PRODUCT "s = Where(c, hidden, r)", "Attention<scale 1>"},
        {HEADS ", float[2,1,1,3] const_m = {0, -inf, 0, 0.5, 0, -inf}", PRODUCT "s = Add(r, const_m)",
         "Attention<scale 1>"},
        {HEADS ", float[2,3,3] m", PRODUCT "h = Mul(r, two) s = Add(h, m)", "Attention<scale 2>"},
        {HEADS ", float[3,1] m", PRODUCT "s = Add(r, m)", "Attention<scale 1>"},
        {HEADS ", float[3,3] m", PRODUCT UPPER("-inf") "h = Add(r, m) j = Mul(h, half) s = Add(j, n)",
         "Attention<scale 0.5, causal>"},
        {"float[2,3,2,4] q, float[2,1,4,5] k, float[2,1,5,3] v", "s = MatMul(q, k)", "Attention<scale 1>"},
        {"float[2,4] q, float[3,4,5] k, float[3,5,2] v", "s = MatMul(q, k)", "Attention<scale 1>"},
        {"float[2,3,2,4] x",
         "q = Transpose<perm = [0, 2, 1, 3]>(x) k = Transpose<perm = [0, 2, 3, 1]>(x) v = Sin(q) s = MatMul(q, k)",
         "Attention<scale 1>"},
        {HEADS, PRODUCT "s = Tanh(r)", NULL},
        {HEADS ", bool[3,1] c = {0, 1, 0}", PRODUCT NUMBER(low, -1e9) "s = Where(c, low, r)", NULL},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        const char *nodes =
            arena_format(test_arena(),
                         NUMBER(two, 2) NUMBER(half, 0.5)
                             NUMBER(hidden, -inf) "%s p = Softmax(s) "
                                                  "y = MatMul(p, v) same = Abs(p) plain = MatMul(same, v)",
                         rows[i].nodes);
        check(model_text(rows[i].initializers, nodes), "Attention", rows[i].listed);
    }
}

Test(patterns, attention_with_a_guard_for_hidden_rows) {
    check(model_text(HEADS ", float[3,1] const_m = {0, -inf, 0}",
                     NUMBER(zero, 0) PRODUCT "s = Add(r, const_m) p = Softmax(s) n = IsNaN(p) g = Where(n, zero, p) "
                                             "y = MatMul(g, v) same = Abs(g) plain = MatMul(same, v)"),
          "Attention", "Attention<scale 1>");
}

// Dropout is off where values are compared, so its mask is also spelled out as a constant.
Test(patterns, attention_with_dropout) {
    static const char *const dropouts[] = {
        "d = Dropout(p, ratio, on)",
        "c = Cast<to = 1>(keep) f = Mul(c, factor) d = Mul(p, f)",
    };
    for (int i = 0; i < COUNT_OF(dropouts); i++) {
        const char *nodes = arena_format(
            test_arena(),
            NUMBER(ratio, 0.4) NUMBER(factor, 1.5)
                PRODUCT UPPER("-inf") "h = Add(r, m) s = Add(h, n) "
                                      "p = Softmax(s) %s y = MatMul(d, v) same = Abs(d) plain = MatMul(same, v)",
            dropouts[i]);
        check(model_text(HEADS ", float[3,3] m, bool on = {1}, bool[2,1,3] keep = {1, 0, 1, 1, 1, 0}", nodes),
              "Attention", "Attention<scale 1, causal, dropout>");
    }
}
