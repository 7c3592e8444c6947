// Norms and logarithms of sums, and the places of extremes.
#include "tests/support/operator_rows.h"

#define ON_ROWS(nodes) "float[2,2] x = {3, -4, 0, 0}, int64[1] last = {-1}", nodes
#define ON_TIES(op) "float[2,3] x = {1, 5, 5, 7, 2, 2}", "y = " op "(x)"

TestSuite(statistics, .timeout = 60);

Test(statistics, values) {
    static const OperatorRow rows[] = {
        {ON_ROWS("y = ReduceL1(x, last)"), "[2,1]", "7 0"},
        {ON_ROWS("y = ReduceL2<keepdims = 0>(x, last)"), "[2]", "5 0"},
        {ON_ROWS("y = ReduceSumSquare(x)"), "[1,1]", "25"},
        {ON_ROWS("y = ReduceSumSquare<noop_with_empty_axes = 1>(x)"), "[2,2]", "9 16 0 0"},
        {"int32[2] x = {3, -4}", "y = ReduceL2<axes = [0]>(x)", "[1]", "5", .opset = 11},
        {"float[2] x = {3, 5}", "y = ReduceLogSum(x)", "[1]", "2.0794415"},
        {"float[4,2] x = {1000, 1000, -inf, -inf, inf, 1, 0, -inf}, int64[1] a = {1}", "y = ReduceLogSumExp(x, a)",
         "[4,1]", "1000.693147 -inf inf 0"},
        {"float[2,0] x, int64[1] a = {1}", "y = ReduceLogSumExp(x, a)", "[2,1]", "-inf -inf"},
        {ON_TIES("ArgMax<axis = 1>"), "[2,1]", "1 0"},
        {ON_TIES("ArgMax<axis = -1, select_last_index = 1, keepdims = 0>"), "[2]", "2 0"},
        {ON_TIES("ArgMin"), "[1,3]", "0 1 1"},
        {"float[4] x = {1, nan, 9, nan}", "y = ArgMax(x)", "[1]", "1"},
        {"int64[3] x = {4, -7, -7}", "y = ArgMin(x)", "[1]", "1"},
        {ON_TIES("Hardmax"), "[2,3]", "0 1 0 1 0 0"},
        {"float[1,2,2] x = {1, 2, 4, 3}", "y = Hardmax(x)", "[1,2,2]", "0 0 1 0", .opset = 11},
    };
    check_operator_rows(24, rows, COUNT_OF(rows));
}

Test(statistics, gradients) {
    static const OperatorRow rows[] = {
        {ON_ROWS("y = ReduceL1(x, last)")},
        {ON_ROWS("y = ReduceL2(x, last)")}, // the second row is at the origin
        {ON_ROWS("y = ReduceSumSquare(x, last)")},
        {ON_ROWS("y = ReduceLogSumExp(x, last)")},
        {"float[3] x = {1, 2, 3}", "y = ReduceLogSum(x)"},
        {"float[2,3] x = {1, 2, 3, 6, 5, 4}", "best = Hardmax(x) y = Mul(best, x)"},
    };
    check_operator_rows(24, rows, COUNT_OF(rows));
}

Test(statistics, refusals) {
    static const OperatorRow rows[] = {
        {"float[2] x, int64[1] a = {1}", "y = ReduceL1(x, a)", .refusal = "axis 1 is not one of 1 dimensions"},
        {"bool[1] x = {1}", "y = ReduceL2(x)", .refusal = "does not apply to bool"},
        {"float x", "y = ArgMax(x)", .refusal = "axis 0 is not one of 0 dimensions"},
        {"float[2,0] x", "y = ArgMin<axis = 1>(x)", .refusal = "axis 1 of [2,0] is empty"},
    };
    check_operator_rows(24, rows, COUNT_OF(rows));
}
