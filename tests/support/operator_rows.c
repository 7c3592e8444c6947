#include "tests/support/operator_rows.h"

void check_operator_rows(int opset, const OperatorRow *rows, int count) {
    for (const OperatorRow *row = rows; row < rows + count; row++) {
        const char *text = arena_format(test_arena(), "<opset: %d> g () => (y) <%s> { %s }",
                                        row->opset ? row->opset : opset, row->initializers, row->nodes);
        if (row->refusal)
            expect_model_refusal(text, row->refusal);
        else if (row->shape)
            expect_output(text, row->shape, row->values);
        else
            expect_gradients(text);
    }
}
