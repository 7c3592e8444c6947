#include "tests/support/random_graphs.h"

#include <string.h>

#include "tests/support/nodes.h"
#include "tests/support/support.h"

static const char stopping_loop[] =
    "$y = Loop<body = step ($i, $g, $h) => ($c, $k) { $k = f.Gate($h, $b) $p = ReduceMax($k) $q = ReduceMax($h) "
    "$c = Less($p, $q) }>(three, on, $a)";
static const char branches[] =
    "$p = ReduceMin($a) $q = ReduceMin($b) $c = Less($p, $q) $y = If<then_branch = yes () => ($r) { $r = Tanh($a) }, "
    "else_branch = no () => ($s) { $s = f.Gate($b, $a) }>($c)";
static const char *const blocks[] = {
    "$y = Add($a, $b)",
    "$p = Mul($a, $b) $y = Tanh($p)",
    "$y = Relu($a)",
    "$y = Transpose($a)",
    "$y = Softmax($a)",
    "$p = MatMul($a, $b) $y = Sin($p)",
    "$p = MatMul($a, $w) $y = Sin($p)",
    "$p = Gemm<transB = 1>($a, $w, row) $y = Tanh($p)",
    "$y = Mul($a, $w)",
    "$y = Add($a, $w)",
    "$y = LayerNormalization($a, row)",
    "$y = Dropout($a, , on)",
    "$p = ReduceMean<axes = [1]>($a) $y = Sub($b, $p)",
    "$p = ReduceMax<axes = [0]>($a) $y = Expand($p, square)",
    "$p, $q = Split($a) $r = Neg($q) $y = Concat<axis = 0>($r, $p)",
    "$p = Concat<axis = 1>($a, $b) $q = Cos($p) $r, $s = Split<axis = 1>($q) $y = Sub($r, $s)",
    "$p = Mul($a, row) $q = Add($p, row) $r = Sigmoid($q) $y = Mul($q, $r)",
    "$y = f.Gate($a, $b)",
    "$y = Loop<body = step ($i, $g, $h) => ($g, $k) { $k = f.Gate($h, $b) }>(three, , $a)",
    stopping_loop,
    branches,
};

void add_block(Text *text, const char *block, int y, int a, int b) {
    for (const char *c = block; *c; c++) {
        if (*c != '$')
            text_add(text, "%c", *c);
        else if (strchr("yab", *++c))
            text_add(text, "t%d", *c == 'y' ? y : *c == 'a' ? a : b);
        else
            text_add(text, "%c%d", *c, y);
    }
    text_add(text, "\n");
}

const char *random_model(const char *signature, const char *start, const char *end) {
    enum { LEAVES = 3, VALUES = 20 };
    Text text = {0};
    text_add(&text,
             "g %s <float[8,8] t1, float[8,8] t2, float[8] row, bool on = {1}, "
             "int64 three = {3}, int64[2] square = {8, 8}",
             signature);
    for (int y = LEAVES; y < VALUES; y++) text_add(&text, ", float[8,8] w%d", y);
    text_add(&text, "> { %s\n", start);
    for (int y = LEAVES; y < VALUES; y++) {
        int recent = y - 1 - (int)test_below(2), any = (int)test_below(y), swaps = !test_below(4);
        add_block(&text, blocks[test_below(COUNT_OF(blocks))], y, swaps ? any : recent, swaps ? recent : any);
    }
    text_add(&text, "all = Sum(t%d, t%d, t%d, t1) %s }", VALUES - 1, VALUES - 2, VALUES / 2, end);
    text_add(&text, "<domain: \"f\"> Gate (a, b) => (c) { s = Sigmoid(a) c = Mul(s, b) }");
    return kept_text(&text);
}
