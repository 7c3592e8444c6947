// Operators that repeat a tensor, or trade its channels for blocks of pixels.
#include "tests/support/operator_rows.h"

TestSuite(tiling, .timeout = 120);

#define X "float[2,3] x = {1, 2, 3, 4, 5, 6}"
#define DEEP "float[1,8,1,1] x = {0, 1, 2, 3, 4, 5, 6, 7}"

Test(tiling, tile) {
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

Test(tiling, blocks) {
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
