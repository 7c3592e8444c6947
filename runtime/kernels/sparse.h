// runtime/kernels/sparse.h: the gradient of a lookup table, as a list of the rows that a step has read.
//
// Shapes are static, so a list has room for N rows, which is as many as a step can read. Rows are W floats wide. These
// kernels give the bits that the dense ones would, since all that they skip are additions of zero.
#pragma once

#include "runtime/kernels/optimizer.h"

// "SumRows": sum u is made of the terms from starts[u] up to starts[u + 1], on a stack. Each term pushes a row of the
// values, and then has its number of merges, each of which replaces the top two rows by their sum. One row is left, and
// the result is that plus 0; or 0, where there are no terms.
enum {
    SUM_ROWS_VALUES, // [N, W]
    SUM_ROWS_TERMS,  // [N] of RowTerm, as int64 [N, 2]
    SUM_ROWS_STARTS, // int64 [N + 1]
    SUM_ROWS_SUMS,   // output: [N, W]
};
enum { DEEPEST_ROW_STACK = 32 };

typedef struct RowTerm {
    int64_t value, merges;
} RowTerm;

// In the next two, `rows` gives each sum's row of the table, in rising order. Those that are left over are -1.

// "RowSquares": what "BlockSquares" gives for a table that is zero but for those rows, added up in order in float64.
enum {
    ROW_SQUARES_SUMS,  // [N, W]
    ROW_SQUARES_ROWS,  // int64 [N]
    ROW_SQUARES_TOTAL, // output: one float64
};

// "UpdateRows": "Update" on those rows alone, with the same params. It is for the optimizers that leave a weight as it
// is where its gradient is 0: SGD without momentum, and Adagrad, both without weight decay.
enum {
    UPDATE_ROWS_SETTINGS,
    UPDATE_ROWS_SUMS,   // [N, W]
    UPDATE_ROWS_ROWS,   // int64 [N]
    UPDATE_ROWS_WEIGHT, // output: the table
    UPDATE_ROWS_STATE,  // output: of its shape, or empty
};
