#include "compiler/ops/exact.h"

#include "compiler/ops/elementwise.h"
#include "compiler/ops/primitives.h"

enum { DEEPEST_FORMULA = 12 };

// Gives its input. Its params are the exact number.
static const Op op_rounded = {"Rounded", .infer = infer_like_input, .arrange = arrange_unchanged, .is_view = true};

Tensor *emit_with_exact_value(Builder *b, Tensor *rounded, double exact) {
    if (*(const float *)rounded->data == exact) return rounded;
    Tensor *noted = EMIT(b, &op_rounded, &exact, rounded);
    noted->declared = rounded->declared;
    noted->data = rounded->data;
    return noted;
}

static double recompute(Builder *b, Tensor *tensor, const char *what, int depth) {
    const Node *node = tensor->producer;
    bool is_narrower = tensor->name && tensor->declared != DTYPE_F64; // the model itself rounds here
    if (!node || is_narrower || tensor->dtype != DTYPE_F32 || depth == DEEPEST_FORMULA)
        return builder_number(b, tensor, what);
    if (node->op == &op_rounded) return *(const double *)node->params;
    if (map_behind(tensor, MAP_COPY) || (node->op->is_view && tensor_count(node->inputs[0]) == 1))
        return recompute(b, node->inputs[0], what, depth + 1);
    if (map_behind(tensor, MAP_NEG)) return -recompute(b, node->inputs[0], what, depth + 1);
    if (node->op != &op_map || node->input_count != 2) return builder_number(b, tensor, what);
    double x = recompute(b, node->inputs[0], what, depth + 1), y = recompute(b, node->inputs[1], what, depth + 1);
    if (map_behind(tensor, MAP_ADD)) return x + y;
    if (map_behind(tensor, MAP_SUB)) return x - y;
    if (map_behind(tensor, MAP_MUL)) return x * y;
    if (map_behind(tensor, MAP_DIV)) return x / y;
    return builder_number(b, tensor, what);
}

double exact_number(Builder *b, Tensor *tensor, const char *what) {
    double rounded = builder_number(b, tensor, what);
    return tensor->declared == DTYPE_F64 ? recompute(b, tensor, what, 0) : rounded;
}
