// Det, and its gradient where the matrix has no inverse.
#include "tests/support/operator_rows.h"

TestSuite(determinant, .timeout = 120);

Test(determinant, values_gradients_and_refusals) {
    static const OperatorRow rows[] = {
        {"float[2,2] x = {1, 2, 3, 4}", "y = Det(x)", "[]", "-2"},
        {"float[3,1,1] x = {5, -1, 0}", "y = Det(x)", "[3]", "5 -1 0"},
        {"float[2,1,3,3] x = {0, 1, 0, 0, 0, 1, 1, 0, 0,  0, 1, 0, 1, 0, 0, 0, 0, 1}", "y = Det(x)", "[2,1]", "1 -1"},
        // Vandermonde's, of 0, 1, 2 and -1: the product of their differences.
        {"float[4,4] x = {1, 0, 0, 0, 1, 1, 1, 1, 1, 2, 4, 8, 1, -1, 1, -1}", "y = Det(x)", "[]", "-12"},
        {"float[3,3] x = {0, 0, 0, 0, 0, 0, 0, 0, 0}", "y = Det(x)", "[]", "0"},
        {"float[2,2] x = {1, nan, 3, 4}", "y = Det(x)", "[]", "nan"},
        {"float[2,0,0] x", "y = Det(x)", "[2]", "1 1"},
        {"float[3,5,5] x", "y = Det(x)"},
        {"float[3,3] x = {0, 1, 2, 0, 3, 1, 0, 1, 1}", "y = Det(x)"}, // of rank 2
        {"float[3,3] x = {1, 2, 1, 2, 4, 2, 1, 2, 1}", "y = Det(x)"}, // of rank 1
        {"float[2,3] x", "y = Det(x)", .refusal = "square matrices"},
        {"int64[1,1] x = {1}", "y = Det(x)", .refusal = "not a float"},
    };
    check_operator_rows(22, rows, COUNT_OF(rows));
}
