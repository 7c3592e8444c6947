// Operators that read, write or mark at indices.
#include "tests/support/operator_rows.h"

TestSuite(indexing, .timeout = 120);

#define X "float[2,3] x = {1, 2, 3, 4, 5, 6}"
#define TWICE "float[3] x = {1, 2, 3}, int64[3] i = {2, 0, -1}, float[3] u = {5, -4, 2}"
#define ROWS "float[3,2] x, int64[3,1] i = {2, 0, 2}, float[3,2] u"

Test(indexing, gathers) {
    static const OperatorRow rows[] = {
        {X ", int64[2,2] i = {2, 0, -1, 1}", "y = GatherElements<axis = 1>(x, i)", "[2,2]", "3 1 6 5"},
        {X ", int64[1,2] i = {1, 0}", "y = GatherElements(x, i)", "[1,2]", "4 2"},
        {X ", int64[2,0] i = {}", "y = GatherElements<axis = 1>(x, i)", "[2,0]", ""},
        {X ", int64[2,2] i = {1, -1, 0, 1}", "y = GatherND(x, i)", "[2]", "6 2"},
        {X ", int64[1] i = {1}", "y = GatherND(x, i)", "[3]", "4 5 6"},
        {X ", int64[2,2,1] i = {2, 0, 1, 1}", "y = GatherND<batch_dims = 1>(x, i)", "[2,2]", "3 1 5 5"},
        {"bool[2] x = {0, 1}, int64[3,1] i = {1, 0, 1}", "y = GatherND(x, i)", "[3]", "1 0 1"},
        {X ", int64[3] n = {2, 1, 0}", "y = ReverseSequence(x, n)", "[2,3]", "4 2 3 1 5 6"},
        {X ", float[2] f = {3, 2}", "n = Cast<to = 7>(f) y = ReverseSequence<time_axis = 1, batch_axis = 0>(x, n)",
         "[2,3]", "3 2 1 5 4 6"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

Test(indexing, scatters) {
    static const OperatorRow rows[] = {
        {TWICE, "y = ScatterElements(x, i, u)", "[3]", "-4 2 2"},
        {TWICE, "y = ScatterElements<reduction = \"add\">(x, i, u)", "[3]", "-3 2 10"},
        {TWICE, "y = ScatterElements<reduction = \"mul\">(x, i, u)", "[3]", "-4 2 30"},
        {TWICE, "y = ScatterElements<reduction = \"max\">(x, i, u)", "[3]", "1 2 5"},
        {TWICE, "y = ScatterElements<reduction = \"min\">(x, i, u)", "[3]", "-4 2 2"},
        {X ", int64[2,1] i = {2, 0}, float[2,1] u = {8, 9}", "y = ScatterElements<axis = 1>(x, i, u)", "[2,3]",
         "1 2 8 9 5 6"},
        {X ", int64[1,1] i = {-1}, float[1,3] u = {7, 8, 9}", "y = ScatterND(x, i, u)", "[2,3]", "1 2 3 7 8 9"},
        {X ", int64[2] i = {0, 1}, float u = {nan}", "y = ScatterND<reduction = \"max\">(x, i, u)", "[2,3]",
         "1 nan 3 4 5 6"},
        {X ", int64[0,2] i = {}, float[0] u", "y = ScatterND(x, i, u)", "[2,3]", "1 2 3 4 5 6"},
        {"int64[2] x = {2, 3}, int64[2] i = {1, 1}", "y = ScatterElements<reduction = \"add\">(x, i, x)", "[2]", "2 8"},
        {"int64[2] x = {2, 3}, int64[2] i = {1, 1}", "y = ScatterElements<reduction = \"mul\">(x, i, x)", "[2]",
         "2 18"},
        {"int64[2] x = {2, 3}, int64[2] i = {1, 0}", "y = ScatterElements<reduction = \"min\">(x, i, x)", "[2]", "2 2"},
        {"bool[3] x = {1, 1, 0}, int64[3] i = {0, 0, 2}", "y = ScatterElements<reduction = \"add\">(x, i, x)", "[3]",
         "1 1 0"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

Test(indexing, indicators) {
    static const OperatorRow rows[] = {
        {"int64[3] i = {1, -1, 7}, int64 n = {3}, float[2] v = {2, 5}", "y = OneHot(i, n, v)", "[3,3]",
         "2 5 2 2 2 5 2 2 2"},
        {"float[2] i = {2, 0}, int64 n = {3}, int64[2] v = {0, 1}", "y = OneHot<axis = 0>(i, n, v)", "[3,2]",
         "0 1 0 0 1 0"},
        {X, "y = EyeLike<k = 1>(x)", "[2,3]", "0 1 0 0 0 1"},
        {X, "y = EyeLike<k = -1, dtype = 9>(x)", "[2,3]", "0 0 0 1 0 0"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

Test(indexing, gradients) {
    static const OperatorRow rows[] = {
        {"float[2,3] x, int64[2,2] i = {2, 2, -1, 1}", "y = GatherElements<axis = 1>(x, i)"},
        {ROWS, "y = GatherND(x, i)"},
        {ROWS, "y = ScatterND(x, i, u)"},
        {ROWS, "y = ScatterND<reduction = \"add\">(x, i, u)"},
        {ROWS, "y = ScatterND<reduction = \"mul\">(x, i, u)"},
        {TWICE, "y = ScatterElements<reduction = \"max\">(x, i, u)"},
        {TWICE, "y = ScatterElements<reduction = \"min\">(x, i, u)"},
        {"float[3] x = {0, 2, 0}, int64[3] i = {0, 1, 2}, float[3] u = {3, 0, 0}",
         "y = ScatterElements<reduction = \"mul\">(x, i, u)"},
        {"float[3,2,2] x, int64[2] n = {3, 2}", "y = ReverseSequence(x, n)"},
        {"int64[2] i = {1, 0}, int64 n = {3}, float[2] v", "y = OneHot(i, n, v)"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

Test(indexing, refusals) {
    static const OperatorRow rows[] = {
        {X ", int64[1,1] i = {3}", "y = GatherElements<axis = 1>(x, i)", .refusal = "index 3 is outside an axis of 3"},
        {X ", float[1,2] f = {1, -4}", "i = Cast<to = 7>(f) y = GatherND(x, i)",
         .refusal = "index -4 is outside an axis of 3"},
        {X ", int64[2] i = {0, 3}, float u", "y = ScatterND(x, i, u)", .refusal = "index 3 is outside an axis of 3"},
        {"float[0] x, int64[1] i = {0}, float[1] u", "y = GatherElements(x, i)", .refusal = "outside an axis of 0"},
        {X ", int64[3,1] i = {0, 0, 0}", "y = GatherElements<axis = 1>(x, i)",
         .refusal = "[3,1] do not fit the data [2,3]"},
        {X, "y = GatherElements(x, x)", .refusal = "not integers"},
        {X ", int64 i = {0}", "y = GatherND(x, i)", .refusal = "do not fit"},
        {X ", int64[3] i = {0, 0, 0}", "y = GatherND(x, i)", .refusal = "do not fit"},
        {X ", int64[3,1] i = {0, 0, 0}", "y = GatherND<batch_dims = 1>(x, i)", .refusal = "1 batch dimensions"},
        {X ", int64[1,1] i = {0}", "y = ScatterND(x, i, x)", .refusal = "the indices select float32[1,3]"},
        {TWICE, "y = ScatterElements(x, i, i)", .refusal = "its updates are int64[3]"},
        {TWICE, "y = ScatterElements<reduction = \"median\">(x, i, u)", .refusal = "\"median\""},
        {X ", int64[3] n = {2, -1, 0}", "y = ReverseSequence(x, n)", .refusal = "holds -1"},
        {X ", float[3] f = {2, -1, 0}", "n = Cast<to = 7>(f) y = ReverseSequence(x, n)", .refusal = "outside"},
        {X ", int64[2] n = {1, 1}", "y = ReverseSequence(x, n)", .refusal = "3 integers are needed"},
        {X ", int64[2] n = {1, 1}", "y = ReverseSequence<time_axis = 1>(x, n)", .refusal = "not 1 and 1"},
        {X ", int64 n = {0}, float[2] v", "y = OneHot(x, n, v)", .refusal = "the depth 0"},
        {X ", int64 n = {2}", "y = OneHot(x, n, x)", .refusal = "[off, on]"},
        {"float[3] x", "y = EyeLike(x)", .refusal = "needs a matrix"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}
