// Cutting a model down to some of its outputs.
#include "compiler/onnx/onnx_prune.h"

#include <string.h>

#include "compiler/onnx/message.h"
#include "tests/support/onnx_text.h"
#include "tests/support/support.h"

TestSuite(onnx_prune, .timeout = 30);

// A node's name comes from its first output, which may be one that goes.
static Error *forget_name(void *message, void *context) {
    (void)context;
    ((Onnx__NodeProto *)message)->name = "";
    return NULL;
}

static const char *bytes_of(Onnx__ModelProto *model, size_t *size) {
    message_visit(&model->base, &onnx__node_proto__descriptor, forget_name, NULL);
    return test_read(test_message_file("model.onnx", &model->base), size);
}

Test(onnx_prune, leaves_what_the_outputs_need) {
    static const struct {
        const char *model, *outputs[3], *expected;
    } rows[] = {
        {"m (x, t) => (e, y) <float w = {1}, float v = {2}> { y = Mul(x, w)  d = Sub(y, t)  e = Mul(d, v) }",
         {"y"},
         "m (x) => (y) <float w = {1}> { y = Mul(x, w) }"},
        // The order is the list's, and an input goes with its default.
        {"m (x, k) => (a, b, c) <float k = {1}> { a = Neg(x)  b = Abs(a)  c = Add(x, k) }",
         {"b", "a", "b"},
         "m (x) => (b, a) { a = Neg(x)  b = Abs(a) }"},
        // A branch reads from outside, and loses the output that nobody wants.
        {"m (c, x, t) => (y, e) <float w = {1}> { h = Neg(x)"
         "  e, y = If<then_branch = a () => (p, q) { p = Neg(t)  q = Mul(h, w) },"
         "            else_branch = b () => (r, s) { r = Abs(t)  s = Abs(h) }>(c) }",
         {"y"},
         "m (c, x) => (y) <float w = {1}> { h = Neg(x)"
         "  y = If<then_branch = a () => (q) { q = Mul(h, w) }, else_branch = b () => (s) { s = Abs(h) }>(c) }"},
        // The body's own t is not the model's.
        {"m (x, t, u) => (y, e) { y = Scan<body = b (t) => (o) { o = Add(t, u) }>(x)  e = Sub(y, t) }",
         {"y"},
         "m (x, u) => (y) { y = Scan<body = b (t) => (o) { o = Add(t, u) }>(x) }"},
        // One call needs the whole function, and another a part, through a function in between.
        {"m (x, t) => (y, e) { a, b = local.Pair(x, x)  e, y = local.Net(a, b, t) }"
         "<domain: \"local\"> Pair (p, q) => (r, s) { r = Neg(p)  s = Abs(q) }"
         "<domain: \"local\"> Net (a, b, t) => (e, y) { h = Add(a, b)  u, y = local.Pair(t, h)  e = local.Loss(u) }"
         "<domain: \"local\"> Loss (u) => (e) { e = Abs(u) }",
         {"y"},
         "m (x) => (y) { a, b = local.Pair(x, x)  y = local.Net_1(a, b) }"
         "<domain: \"local\"> Pair (p, q) => (r, s) { r = Neg(p)  s = Abs(q) }"
         "<domain: \"local\"> Pair_1 (q) => (s) { s = Abs(q) }"
         "<domain: \"local\"> Net_1 (a, b) => (y) { h = Add(a, b)  y = local.Pair_1(h) }"},
        {"m (x) => (y, z) { y = local.Self(x)  z = Neg(x) } <domain: \"local\"> Self (a) => (b) { b = local.Self(a) }",
         {"y"},
         "m (x) => (y) { y = local.Self(x) } <domain: \"local\"> Self (a) => (b) { b = local.Self(a) }"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Onnx__ModelProto *model = test_model_parse(rows[i].model), *expected = test_model_parse(rows[i].expected);
        Strings outputs = {0};
        for (int j = 0; j < COUNT_OF(rows[i].outputs); j++)
            if (rows[i].outputs[j]) LIST_PUSH(test_arena(), outputs, rows[i].outputs[j]);
        onnx_keep_outputs(test_arena(), model, outputs);
        size_t size, expected_size;
        const char *bytes = bytes_of(model, &size), *expected_bytes = bytes_of(expected, &expected_size);
        cr_expect(size == expected_size && !memcmp(bytes, expected_bytes, size), "row %d", i);
    }
}
