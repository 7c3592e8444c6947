// tests/support/operator_rows.h: tables of one-line models, whose output is y.
#pragma once

#include "tests/support/graphs.h"

// Expects `values` in `shape`; or a refusal that holds `refusal`; or, with neither, gradients that match differences.
typedef struct OperatorRow {
    const char *initializers, *nodes, *shape, *values, *refusal;
    int opset; // where it is not the table's
} OperatorRow;

void check_operator_rows(int opset, const OperatorRow *rows, int count);
