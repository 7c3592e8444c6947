// TopK and CumSum.
#include "tests/support/operator_rows.h"

TestSuite(ordering, .timeout = 120);

#define X "float[2,3] x = {3, 1, 2, 4, 6, 5}"
#define TIES "float[8] x = {2, nan, 7, 2, -inf, 7, 0, 2}"

Test(ordering, top_k) {
    static const OperatorRow rows[] = {
        {X ", int64[1] k = {2}", "y, i = TopK(x, k)", "[2,2]", "3 2 6 5"},
        {X ", int64[1] k = {1}", "y, i = TopK<axis = 0, largest = 0>(x, k)", "[1,3]", "3 1 2"},
        {X ", int64[1] k = {0}", "y, i = TopK(x, k)", "[2,0]", ""},
        {TIES ", int64[1] k = {8}", "v, y = TopK(x, k)", "[8]", "1 2 5 0 3 7 6 4"},
        {TIES ", int64[1] k = {4}", "v, y = TopK<largest = 0>(x, k)", "[4]", "4 6 0 3"},
        {"int64[2] x = {9007199254740992, 9007199254740993}, int64[1] k = {1}", "v, y = TopK(x, k)", "[1]", "1"},
        {X ", int64[1] k = {2}", "y, i = TopK(x, k)"},
        {X ", int64[1] k = {4}", "y, i = TopK(x, k)", .refusal = "k is 4, and the axis has 3"},
        {X ", int64[2] k = {1, 1}", "y, i = TopK(x, k)", .refusal = "one number"},
        {X ", float[1] f = {1}", "k = Cast<to = 7>(f) y, i = TopK(x, k)", .refusal = "must be known"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

Test(ordering, cum_sum) {
    static const OperatorRow rows[] = {
        {X ", int64 a = {-1}", "y = CumSum(x, a)", "[2,3]", "3 4 6 4 10 15"},
        {X ", int64 a = {0}", "y = CumSum<reverse = 1>(x, a)", "[2,3]", "7 7 7 4 6 5"},
        {X ", int64 a = {1}", "y = CumSum<exclusive = 1, reverse = 1>(x, a)", "[2,3]", "3 2 0 11 5 0"},
        {"int32[3] x = {1, -2, 4}, int64 a = {0}", "y = CumSum<exclusive = 1>(x, a)", "[3]", "0 1 -1"},
        {"float[3,2] x, int64 a = {0}", "y = CumSum(x, a)"},
        {"float[2,4] x, int64 a = {1}", "y = CumSum<exclusive = 1, reverse = 1>(x, a)"},
        {X ", int64 a = {2}", "y = CumSum(x, a)", .refusal = "axis 2"},
        {"bool[1] x = {1}, int64 a = {0}", "y = CumSum(x, a)", .refusal = "bool"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}
