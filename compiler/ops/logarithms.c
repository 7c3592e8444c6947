#include "compiler/ops/logarithms.h"

#include "compiler/ops/elementwise.h"
#include "compiler/ops/families.h"
#include "compiler/ops/primitives.h"

typedef enum LogOf { LOG_OF_X, LOG_OF_ONE_PLUS_X, LOG_OF_ONE_MINUS_X } LogOf;

enum { DEEPEST_PATTERN = 24 };

static bool is_one(Builder *b, Tensor *x) {
    double value;
    return builder_is_number(b, x, &value) && value == 1;
}

static Tensor *negated(Builder *b, Tensor *x) { return x ? MAP(b, NEG, x) : NULL; }

// The functions that the patterns start from.
static Tensor *log_of_function(Builder *b, Tensor *x, LogOf form) {
    const Node *node = x->producer;
    Tensor *z = node->inputs[0];
    if (map_behind(x, MAP_SIGMOID) && form == LOG_OF_X) return negated(b, MAP(b, SOFTPLUS, negated(b, z)));
    if (map_behind(x, MAP_SIGMOID) && form == LOG_OF_ONE_MINUS_X) return negated(b, MAP(b, SOFTPLUS, z));
    if (map_behind(x, MAP_EXP) && form == LOG_OF_ONE_PLUS_X) return MAP(b, SOFTPLUS, z);
    if (node->op == &op_softmax && form == LOG_OF_X && !((const SoftmaxParams *)node->params)->logarithm)
        return emit_softmax(b, z, z->shape.rank - 1, true);
    return NULL;
}

static Tensor *stable_log(Builder *b, Tensor *x, LogOf form, int depth);

// The steps between such a function and the logarithm. The result may still have to be broadcast.
static Tensor *log_of_arithmetic(Builder *b, Tensor *x, LogOf form, int depth) {
    Tensor *const *operands = x->producer->inputs;
    if (map_behind(x, MAP_NEG) && form != LOG_OF_X)
        return stable_log(b, operands[0], form == LOG_OF_ONE_PLUS_X ? LOG_OF_ONE_MINUS_X : LOG_OF_ONE_PLUS_X, depth);
    if (form != LOG_OF_X) return NULL;
    if (map_behind(x, MAP_ADD) && is_one(b, operands[0])) return stable_log(b, operands[1], LOG_OF_ONE_PLUS_X, depth);
    if (map_behind(x, MAP_ADD) && is_one(b, operands[1])) return stable_log(b, operands[0], LOG_OF_ONE_PLUS_X, depth);
    if (map_behind(x, MAP_SUB) && is_one(b, operands[0])) return stable_log(b, operands[1], LOG_OF_ONE_MINUS_X, depth);
    if (map_behind(x, MAP_DIV) && is_one(b, operands[0])) return negated(b, stable_log(b, operands[1], form, depth));
    return NULL;
}

// It emits nothing unless it finds a pattern.
static Tensor *stable_log(Builder *b, Tensor *x, LogOf form, int depth) {
    const Node *node = x->producer;
    if (!node || !node->input_count || depth == DEEPEST_PATTERN) return NULL;
    if (only_picks_entries(node)) {
        Tensor *whole = stable_log(b, node->inputs[0], form, depth + 1);
        return whole ? emit_same_entries(b, node, whole) : NULL;
    }
    Tensor *y = log_of_function(b, x, form);
    if (!y) y = log_of_arithmetic(b, x, form, depth + 1);
    return y ? emit_expand(b, y, x->shape) : NULL;
}

Tensor *emit_stable_log(Builder *b, Tensor *x) { return stable_log(b, x, LOG_OF_X, 0); }

// Near 0, where 1 + x would round x away, log(1 + x) is 2 atanh(x / (2 + x)).
static void import_log1p(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    node->outputs[0] = stable_log(b, x, LOG_OF_ONE_PLUS_X, 0);
    if (node->outputs[0]) return;
    Tensor *is_small = MAP(b, LESS, MAP(b, ABS, x), emit_float(b, 0.5));
    Tensor *small = MAP(b, WHERE, is_small, x, emit_float(b, 0));
    Tensor *near_zero = emit_scaled(b, MAP(b, ATANH, MAP(b, DIV, small, emit_shifted(b, small, 2))), 2);
    node->outputs[0] = MAP(b, WHERE, is_small, near_zero, MAP(b, LOG, emit_shifted(b, x, 1)));
}

const OnnxOp logarithms_operators[] = {{"Log1p", import_log1p}, {0}};
