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

#define SHAPES(image, block) ", int64[2] image = {" image "}, int64[2] block = {" block "}"
#define COLUMNS "float[1,2,2] x = {1, 2, 10, 20}"

Test(tiling, col2im) {
    static const OperatorRow rows[] = {
        {COLUMNS SHAPES("1, 3", "1, 2"), "y = Col2Im(x, image, block)", "[1,1,1,3]", "1 12 20"},
        {COLUMNS SHAPES("2, 2", "2, 1"), "y = Col2Im(x, image, block)", "[1,1,2,2]", "1 2 10 20"},
        {COLUMNS SHAPES("1, 2", "1, 1"), "y = Col2Im(x, image, block)", "[1,2,1,2]", "1 2 10 20"},
        {COLUMNS SHAPES("1, 4", "1, 2"), "y = Col2Im<strides = [1, 2]>(x, image, block)", "[1,1,1,4]", "1 10 2 20"},
        {COLUMNS SHAPES("1, 5", "1, 2"), "y = Col2Im<dilations = [1, 3]>(x, image, block)", "[1,1,1,5]", "1 2 0 10 20"},
        {COLUMNS SHAPES("1, 2", "1, 2"), "y = Col2Im<pads = [0, 1, 0, 0]>(x, image, block)", "[1,1,1,2]", "12 20"},
        {"float[2,8,6] x" SHAPES("3, 3", "2, 2"), "y = Col2Im<pads = [1, 0, 0, 0]>(x, image, block)"},
        {COLUMNS SHAPES("1, 4", "1, 2"), "y = Col2Im(x, image, block)",
         .refusal = "[batch, channels * 2, 3] is needed"},
        {COLUMNS SHAPES("1, 3", "1, 0"), "y = Col2Im(x, image, block)", .refusal = "holds 0"},
        {COLUMNS SHAPES("1, 3", "1, 2"), "y = Col2Im(x, x, block)", .refusal = "image_shape must be known"},
        {"int64[2] n = {1, 1}", "y = Col2Im(n, n, n)", .refusal = "does not apply to int64"},
        {COLUMNS ", int64[4] n = {1, 1, 1, 1}", "y = Col2Im(x, n, n)", .refusal = "image_shape has 4 axes"},
        {COLUMNS SHAPES("1, 1", "1, 1"), "y = Col2Im<pads = [0, 0, 1000000000, 1000000000]>(x, image, block)",
         .refusal = "the padded image"},
    };
    check_operator_rows(18, rows, COUNT_OF(rows));
}
