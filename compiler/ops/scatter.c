// The scatter primitive, and its gradient for each way of combining.
#include "compiler/ops/indexing.h"

// Of several updates to one row, only the last counts.
static void replace_gradient(Builder *b, const Node *node, Tensor *dy, Tensor *dx[]) {
    Tensor *rows = node->inputs[SCATTER_ROWS], *zero = emit_float(b, 0), *turn = emit_iota(b, tensor_count(rows), 0, 2);
    Tensor *nobody = emit_filled(b, DTYPE_I64, SHAPE(tensor_dim(dy, 0), 1), -1);
    Tensor *last = emit_scatter(b, SCATTER_REPLACE, nobody, rows, turn);
    dx[SCATTER_TABLE] = MAP(b, WHERE, MAP(b, EQUAL, last, nobody), dy, zero);
    dx[SCATTER_UPDATES] =
        MAP(b, WHERE, MAP(b, EQUAL, emit_gather(b, last, rows, 0), turn), emit_gather(b, dy, rows, 0), zero);
}

static Tensor *one_where_equal(Builder *b, Tensor *x, Tensor *y) {
    return emit_cast(b, MAP(b, EQUAL, x, y), DTYPE_F32);
}

// Each factor's slope is the product of the others, which must not divide by a zero.
static void multiply_gradient(Builder *b, const Node *node, Tensor *dy, Tensor *dx[]) {
    Tensor *table = node->inputs[SCATTER_TABLE], *rows = node->inputs[SCATTER_ROWS],
           *updates = node->inputs[SCATTER_UPDATES], *zero = emit_float(b, 0);
    Tensor *table_zeros = one_where_equal(b, table, zero), *update_zeros = one_where_equal(b, updates, zero);
    Tensor *safe_table = MAP(b, ADD, table, table_zeros), *safe_updates = MAP(b, ADD, updates, update_zeros);
    Tensor *zeros = emit_scatter(b, SCATTER_ADD, table_zeros, rows, update_zeros);
    Tensor *product = MAP(b, MUL, dy, emit_scatter(b, SCATTER_MULTIPLY, safe_table, rows, safe_updates));
    dx[SCATTER_TABLE] = MAP(b, WHERE, MAP(b, EQUAL, zeros, table_zeros), MAP(b, DIV, product, safe_table), zero);
    dx[SCATTER_UPDATES] = MAP(b, WHERE, MAP(b, EQUAL, emit_gather(b, zeros, rows, 0), update_zeros),
                              MAP(b, DIV, emit_gather(b, product, rows, 0), safe_updates), zero);
}

// Ties share the gradient.
static void extreme_gradient(Builder *b, const Node *node, Tensor *dy, Tensor *dx[]) {
    Tensor *rows = node->inputs[SCATTER_ROWS], *y = node->outputs[0];
    Tensor *table_wins = one_where_equal(b, node->inputs[SCATTER_TABLE], y);
    Tensor *update_wins = one_where_equal(b, node->inputs[SCATTER_UPDATES], emit_gather(b, y, rows, 0));
    Tensor *share = MAP(b, DIV, dy, emit_scatter(b, SCATTER_ADD, table_wins, rows, update_wins));
    dx[SCATTER_TABLE] = MAP(b, MUL, table_wins, share);
    dx[SCATTER_UPDATES] = MAP(b, MUL, update_wins, emit_gather(b, share, rows, 0));
}

static void scatter_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    switch (((const ScatterParams *)node->params)->kind) {
    case SCATTER_REPLACE: replace_gradient(b, node, dy[0], dx); break;
    case SCATTER_MULTIPLY: multiply_gradient(b, node, dy[0], dx); break;
    case SCATTER_MAX:
    case SCATTER_MIN: extreme_gradient(b, node, dy[0], dx); break;
    case SCATTER_ADD:
        dx[SCATTER_TABLE] = dy[0];
        dx[SCATTER_UPDATES] = emit_gather(b, dy[0], node->inputs[SCATTER_ROWS], 0);
        break;
    }
}

static const Op op_scatter = {"Scatter", .infer = infer_like_input, .gradient = scatter_gradient};

Tensor *emit_scatter(Builder *b, ScatterKind kind, Tensor *table, Tensor *rows, Tensor *updates) {
    DType dtype = table->dtype == DTYPE_BOOL ? DTYPE_I64 : table->dtype;
    ScatterParams params = {kind};
    Tensor *y = EMIT(b, &op_scatter, &params, emit_cast(b, table, dtype), rows, emit_cast(b, updates, dtype));
    return emit_cast(b, y, table->dtype);
}
