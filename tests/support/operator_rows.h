// tests/support/operator_rows.h: tables of one-line models, whose output is y.
#pragma once

#include "tests/support/graphs.h"

// Expects `values` in `shape`; or a refusal that holds `refusal`; or, with neither, gradients that match differences.
typedef struct OperatorRow {
    const char *initializers, *nodes, *shape, *values, *refusal;
} OperatorRow;

static inline void check_operator_rows(int opset, const OperatorRow *rows, int count) {
    for (const OperatorRow *row = rows; row < rows + count; row++) {
        const char *text =
            arena_format(test_arena(), "<opset: %d> g () => (y) <%s> { %s }", opset, row->initializers, row->nodes);
        if (row->refusal)
            expect_model_refusal(text, row->refusal);
        else if (row->shape)
            expect_output(text, row->shape, row->values);
        else
            expect_gradients(text);
    }
}
