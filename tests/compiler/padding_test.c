// Pad, in each of its modes.
#include "tests/support/operator_rows.h"

TestSuite(padding, .timeout = 120);

#define X "float[2,3] x = {1, 2, 3, 4, 5, 6}"
#define LINE "float[3] x = {1, 2, 3}"

Test(padding, pad) {
    static const OperatorRow rows[] = {
        {X ", int64[4] p = {1, 0, 0, -1}", "y = Pad(x, p)", "[3,2]", "0 0 1 2 4 5"},
        {X ", int64[2] p = {-1, 1}, float v = {9}, int64[1] a = {-1}", "y = Pad(x, p, v, a)", "[2,3]", "2 3 9 5 6 9"},
        {LINE ", int64[2] p = {2, 1}", "y = Pad<mode = \"edge\">(x, p)", "[6]", "1 1 1 2 3 3"},
        {LINE ", int64[2] p = {5, 1}", "y = Pad<mode = \"reflect\">(x, p)", "[9]", "2 1 2 3 2 1 2 3 2"},
        {LINE ", int64[2] p = {4, -1}", "y = Pad<mode = \"wrap\">(x, p)", "[6]", "1 2 1 2 1 2"},
        {"int32[1] x = {4}, int64[2] p = {1, 1}", "y = Pad<mode = \"reflect\">(x, p)", "[3]", "4 4 4"},
        {"float[0] x, int64[2] p = {1, 1}, float v = {9}", "y = Pad(x, p, v)", "[2]", "9 9"},
        {"float[1,2,1,2] x = {1, 2, 3, 4}, int64[8] p = {0, 0, 0, 1, 0, 1, 0, 0}", "y = Pad<mode = \"edge\">(x, p)",
         "[1,3,1,3]", "1 1 2 3 3 4 3 3 4"},
        {LINE ", int64[2] p = {-4, 3}, float v = {9}", "y = Pad(x, p, v)", "[2]", "9 9"},
        {X ", int64[4] p = {0, 3, 0, -5}", "y = Pad(x, p)", "[2,1]", "0 0"},
        {"float[2,3] x, int64[4] p = {0, 3, 1, -5}, float v", "y = Pad(x, p, v)"},
        {"float[2,3] x, int64[4] p = {1, -1, 0, 2}, float v", "y = Pad(x, p, v)"},
        {"float[1,2,3,3] x, int64[8] p = {0, 0, 2, 1, 0, 0, 1, -1}", "y = Pad<mode = \"reflect\">(x, p)"},
        {X ", int64[2] p = {1, 1}", "y = Pad(x, p)", .refusal = "2 pads are given for 2 axes"},
        {LINE ", int64[2] p = {-2, -2}", "y = Pad(x, p)", .refusal = "remove 4 entries"},
        {LINE ", int64[2] p = {-3, 1}", "y = Pad<mode = \"edge\">(x, p)", .refusal = "axis 0 is empty"},
        {LINE ", int64[2] p = {0, 1000000000}", "y = Pad<mode = \"wrap\">(x, p)", .refusal = "tutti allows"},
        {LINE ", int64[2] p = {0, 1000000000000000}", "y = Pad(x, p)", .refusal = "too large"},
        {LINE ", int64[2] p = {1, 1}", "y = Pad(x, p, x)", .refusal = "constant_value"},
        {LINE ", int64[2] p = {1, 1}", "y = Pad<mode = \"symmetric\">(x, p)", .refusal = "\"symmetric\""},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}
