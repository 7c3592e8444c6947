// NonZero, Compress and Unique, whose shapes depend on values.
#include "tests/support/operator_rows.h"

#define REPEATS "float[6] x = {2, -1, -1, 3, -4, 3}"

TestSuite(selection, .timeout = 60);

Test(selection, values_gradients_and_refusals) {
    static const OperatorRow rows[] = {
        {"float[2,3] x = {0, 0.5, 0, nan, 0, -1}", "y = NonZero(x)", "[2,3]", "0 1 1 1 0 2"},
        {"bool[2] x = {0, 0}", "y = NonZero(x)", "[1,0]", ""},
        {"float[3] w", "r = Relu(w) y = NonZero(r)", .refusal = "decides the result's shape, must be known"},
        {"float[2,3] x = {1, 2, 3, 4, 5, 6}, bool[2] c = {0, 1}", "y = Compress<axis = -1>(x, c)", "[2,1]", "2 5"},
        {"float[2,2] x = {1, 2, 3, 4}, bool[3] c = {1, 0, 1}", "y = Compress(x, c)", "[2]", "1 3"},
        {"float[3,2] x, bool[3] c = {1, 0, 1}", "y = Compress<axis = 0>(x, c)"},
        {"float[2] x, bool[3] c = {1, 0, 1}", "y = Compress(x, c)", .refusal = "entry 2 of an axis of 2"},
        {REPEATS, "y = Unique(x)", "[4]", "-4 -1 2 3"},
        {REPEATS, "u, y = Unique(x)", "[4]", "4 1 0 3"},
        {REPEATS, "u, , y = Unique(x)", "[6]", "2 1 1 3 0 3"},
        {REPEATS, "u, , y = Unique<sorted = 0>(x)", "[6]", "0 1 1 2 3 2"},
        {REPEATS, "u, , , y = Unique<sorted = 0>(x)", "[4]", "1 2 2 1"},
        {"int64[2,3] x = {1, 1, 1, 5, 0, 5}", "y = Unique<axis = 1>(x)", "[2,2]", "1 1 0 5"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}
