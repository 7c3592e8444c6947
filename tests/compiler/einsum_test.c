// Einsum.
#include "tests/support/operator_rows.h"

#define EINSUM(initializers, equation, inputs) initializers, "y = Einsum<equation = \"" equation "\">(" inputs ")"
#define SMALL(equation, inputs)                                                                                        \
    EINSUM("float[2,2] m = {1, 2, 3, 4}, int32[2,2] n = {1, 2, 3, 4}, float[2] v = {1, 10}, float[1,2] row = {2, 3}",  \
           equation, inputs)

TestSuite(einsum, .timeout = 60);

Test(einsum, values) {
    static const OperatorRow rows[] = {
        {SMALL("ij->ji", "m"), "[2,2]", "1 3 2 4"},
        {SMALL("ba", "m"), "[2,2]", "1 3 2 4"},
        {SMALL("aB", "m"), "[2,2]", "1 3 2 4"},
        {SMALL("ii", "m"), "[]", "5"},
        {SMALL("ii->i", "m"), "[2]", "1 4"},
        {SMALL("ij->j", "m"), "[2]", "4 6"},
        {SMALL(" i j , j k -> k i ", "m, m"), "[2,2]", "7 15 10 22"},
        {SMALL("i,j", "v, v"), "[2,2]", "1 10 10 100"},
        {SMALL("i,ij,j", "v, m, v"), "[]", "451"},
        {SMALL("...j,...j->...", "m, v"), "[2]", "21 43"},
        {SMALL("...j->j", "m"), "[2]", "4 6"},
        {SMALL("ij,ij->i", "m, row"), "[2]", "8 18"},
        {SMALL("ij,kj->ki", "m, row"), "[1,2]", "8 18"},
        {SMALL("ij,jk", "n, n"), "[2,2]", "7 10 15 22"},
        {EINSUM("float[2,2,2] x = {1, 2, 3, 4, 5, 6, 7, 8}", "iji->ji", "x"), "[2,2]", "1 6 3 8"},
        {EINSUM("float k = {3}, float[2] v = {1, 2}", ",i", "k, v"), "[2]", "3 6"},
    };
    check_operator_rows(24, rows, COUNT_OF(rows));
}

Test(einsum, gradients) {
    static const OperatorRow rows[] = {
        {EINSUM("float[2,3,2,2] q, float[2,4,2,2] k", "bqhd,bkhd->bhqk", "q, k")},
        {EINSUM("float[2,1,2,3] x, float[3,3,2] w", "...ij,...jk", "x, w")},
        {EINSUM("float[3,2,3] x, float[2,4] w, float[4] v", "iji,jk,k->i", "x, w, v")},
    };
    check_operator_rows(24, rows, COUNT_OF(rows));
}

Test(einsum, refusals) {
    static const OperatorRow rows[] = {
        {"float[2] v", "y = Einsum(v)", .refusal = "\"equation\" is missing"},
        {SMALL("ij,jk", "m"), .refusal = "has 2 operands, and the node has 1"},
        {SMALL("ijk", "m"), .refusal = "\"ijk\" does not describe [2,2]"},
        {SMALL("...ijk", "m"), .refusal = "does not describe [2,2]"},
        {SMALL("i1", "m"), .refusal = "\"i1\" is not letters"},
        {SMALL("...i...", "m"), .refusal = "at most one \"...\""},
        {SMALL("abcdefghi", "m"), .refusal = "more than 8 dimensions"},
        {SMALL("ij->k", "m"), .refusal = "the result's \"k\""},
        {SMALL("ij->ii", "m"), .refusal = "the result's \"i\""},
        {SMALL("ii", "row"), .refusal = "the axes \"i\" of [1,2] differ"},
        {EINSUM("float[2] v, float[3] w", "i,i", "v, w"), .refusal = "axis 0 of [3] should be 2 long"},
    };
    check_operator_rows(24, rows, COUNT_OF(rows));
}
