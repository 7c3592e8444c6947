// Det, as Gaussian elimination unrolled into primitives. The pivot is the largest of all that is left, so a singular
// matrix meets its zeros last, and the gradient is the matrix of cofactors there too.
#include <inttypes.h>

#include "compiler/ops/emit.h"
#include "compiler/ops/families.h"

enum { MATRICES, ROWS, COLUMNS, AXES };
enum { LARGEST_SIDE = 1024 };

// The row or column that `place` names in each matrix. The axis stays, with size 1.
static Tensor *only_line(Builder *b, Tensor *x, int64_t axis, Tensor *place) {
    Tensor *is_chosen = MAP(b, EQUAL, emit_iota(b, tensor_dim(x, axis), axis, AXES), place);
    return emit_reduce(b, REDUCE_SUM, MAP(b, WHERE, is_chosen, x, emit_float(b, 0)), 1U << axis);
}

static Tensor *without_line(Builder *b, Tensor *x, int64_t axis, Tensor *place) {
    int64_t left = tensor_dim(x, axis) - 1;
    Tensor *comes_before = MAP(b, LESS, emit_iota(b, left, axis, AXES), place);
    return MAP(b, WHERE, comes_before, emit_slice(b, x, axis, 0, left, 1), emit_slice(b, x, axis, 1, left, 1));
}

// The determinant is the factor times that of the rest, which has one row and column less.
typedef struct Elimination {
    Tensor *factor, *rest;
} Elimination;

static Elimination eliminate(Builder *b, Tensor *x) {
    Tensor *side = emit_integer(b, tensor_dim(x, ROWS));
    Tensor *place = emit_unsqueeze(b, emit_place_of_largest(b, emit_flatten(b, MAP(b, ABS, x), ROWS)), COLUMNS);
    Tensor *row = MAP(b, DIV, place, side), *column = MAP(b, MOD, place, side);
    Tensor *pivot_row = only_line(b, x, ROWS, row), *pivot = only_line(b, pivot_row, COLUMNS, column);
    Tensor *divisor = MAP(b, WHERE, MAP(b, EQUAL, pivot, emit_float(b, 0)), emit_float(b, 1), pivot);
    Tensor *other_rows = without_line(b, x, ROWS, row);
    Tensor *multiples = MAP(b, DIV, only_line(b, other_rows, COLUMNS, column), divisor);
    Tensor *removed = MAP(b, MUL, multiples, without_line(b, pivot_row, COLUMNS, column));
    Tensor *is_odd = emit_cast(b, MAP(b, MOD, MAP(b, ADD, row, column), emit_integer(b, 2)), DTYPE_BOOL);
    return (Elimination){.factor = MAP(b, WHERE, is_odd, MAP(b, NEG, pivot), pivot),
                         .rest = MAP(b, SUB, without_line(b, other_rows, COLUMNS, column), removed)};
}

static void import_det(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    REQUIRE(b, x->dtype == DTYPE_F32, "its input is %s, not a float", dtype_name(x->declared));
    REQUIRE(b, x->shape.rank >= 2 && tensor_dim(x, -1) == tensor_dim(x, -2),
            "its input is %s, which does not end in square matrices", shape_text(x->shape).chars);
    int64_t side = tensor_dim(x, -1);
    REQUIRE(b, side <= LARGEST_SIDE, "its matrices have %" PRId64 " rows; tutti allows %d", side, LARGEST_SIDE);
    Shape shape = shape_remove(shape_remove(x->shape, x->shape.rank - 1), x->shape.rank - 2);
    if (!tensor_count(x)) {
        node->outputs[0] = emit_filled(b, DTYPE_F32, shape, 1);
        return;
    }
    Tensor *rest = emit_reshape(b, x, SHAPE(shape_count(shape), side, side)), *product = emit_float(b, 1);
    while (tensor_dim(rest, ROWS) > 1) {
        Elimination step = eliminate(b, rest);
        product = MAP(b, MUL, product, step.factor);
        rest = step.rest;
    }
    node->outputs[0] = emit_reshape(b, MAP(b, MUL, product, rest), shape);
}

const OnnxOp determinant_operators[] = {{"Det", import_det}, {0}};
