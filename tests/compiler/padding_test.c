// Operators that extend, repeat or regroup a tensor.
#include "tests/support/operator_rows.h"

TestSuite(padding, .timeout = 120);

#define X "float[2,3] x = {1, 2, 3, 4, 5, 6}"
#define LINE "float[3] x = {1, 2, 3}"
#define DEEP "float[1,8,1,1] x = {0, 1, 2, 3, 4, 5, 6, 7}"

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

Test(padding, tile) {
    static const OperatorRow rows[] = {
        {"float[2,1] x = {1, 2}, int64[2] n = {2, 2}", "y = Tile(x, n)", "[4,2]", "1 1 2 2 1 1 2 2"},
        {X ", int64[2] n = {0, 2}", "y = Tile(x, n)", "[0,6]", ""},
        {"float[2,3] x, int64[2] n = {3, 2}", "y = Tile(x, n)"},
        {X ", int64[1] n = {2}", "y = Tile(x, n)", .refusal = "1 repeats are given for [2,3]"},
        {X ", int64[2] n = {1, -1}", "y = Tile(x, n)", .refusal = "repeated -1 times"},
        {X ", int64[2] n = {1, 4611686018427387904}", "y = Tile(x, n)", .refusal = "cannot be repeated"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

Test(padding, blocks) {
    static const OperatorRow rows[] = {
        {DEEP, "y = DepthToSpace<blocksize = 2>(x)", "[1,2,2,2]", "0 2 4 6 1 3 5 7"},
        {DEEP, "y = DepthToSpace<blocksize = 2, mode = \"CRD\">(x)", "[1,2,2,2]", "0 1 2 3 4 5 6 7"},
        {"float[1,1,2,4] x = {0, 1, 2, 3, 4, 5, 6, 7}", "y = SpaceToDepth<blocksize = 2>(x)", "[1,4,1,2]",
         "0 2 1 3 4 6 5 7"},
        {"float[1,8,2,1] x", "y = DepthToSpace<blocksize = 2>(x)"},
        {"float[1,2,2,4] x", "y = SpaceToDepth<blocksize = 2>(x)"},
        {DEEP, "y = DepthToSpace<blocksize = 3>(x)", .refusal = "8 channels"},
        {DEEP, "y = SpaceToDepth<blocksize = 2>(x)", .refusal = "1 x 1 pixels"},
        {DEEP, "y = SpaceToDepth<blocksize = 0>(x)", .refusal = "blocksize is 0"},
        {X, "y = DepthToSpace<blocksize = 1>(x)", .refusal = "[N,C,H,W]"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}
