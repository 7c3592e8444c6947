// AffineGrid and GridSample.
#include "tests/support/operator_rows.h"

// Points at pixels -1.5, 0.25, 1.5 and 4 of a line of four, or at -0.75, 0.5625, 1.5 and 3.375 with corners aligned.
#define LINE "float[1,1,4] x = {1, 2, 4, 8}, float[1,4,1] g = {-1.5, -0.625, 0, 1.25}"
#define POINTS "float[2,2,3,4] x, float[2,1,2,2] g = {-0.9, 0.2, 0.4, 1.1, 0.1, -0.3, -1.4, 0.5}"

TestSuite(grid, .timeout = 120);

Test(grid, values_gradients_and_refusals) {
    static const OperatorRow rows[] = {
        {LINE, "y = GridSample(x, g)", "[1,1,4]", "0 1.25 3 0"},
        {LINE, "y = GridSample<align_corners = 1>(x, g)", "[1,1,4]", "0.25 1.5625 3 5"},
        {LINE, "y = GridSample<padding_mode = \"border\">(x, g)", "[1,1,4]", "1 1.25 3 8"},
        {LINE, "y = GridSample<padding_mode = \"reflection\">(x, g)", "[1,1,4]", "1.5 1.25 3 8"},
        {LINE, "y = GridSample<padding_mode = \"reflection\", align_corners = 1>(x, g)", "[1,1,4]",
         "1.75 1.5625 3 6.5"},
        {LINE, "y = GridSample<mode = \"nearest\">(x, g)", "[1,1,4]", "0 1 4 0"},
        // Halfway between pixels the weights are -3/32, 19/32, 19/32 and -3/32.
        {"float[1,1,4] x = {1, 2, 4, 8}, float[1,1,1] g = {0}", "y = GridSample<mode = \"cubic\">(x, g)", "[1,1,1]",
         "2.71875"},
        {"float[2,1,2,2] x = {1, 2, 3, 4, 5, 6, 7, 8}, float[2,1,1,2] g = {0.5, -0.5, -0.5, 0.5}",
         "y = GridSample<mode = \"bilinear\">(x, g)", "[2,1,1,1]", "2 7", .opset = 16},
        {POINTS, "y = GridSample(x, g)"},
        {POINTS, "y = GridSample<mode = \"cubic\", padding_mode = \"reflection\">(x, g)"},
        {"float[1,1,2,2] x, float[1,1,1,3] g", "y = GridSample(x, g)", .refusal = "the grid [1,1,1,3] does not go"},
        {"float[1,2,3] t = {1, 0, 10, 0, 2, 0}, int64[4] s = {1, 5, 2, 2}", "y = AffineGrid(t, s)", "[1,2,2,2]",
         "9.5 -1 10.5 -1 9.5 1 10.5 1"},
        {"float[1,2,3] t = {1, 0, 0, 0, 1, 0}, int64[4] s = {1, 5, 1, 3}", "y = AffineGrid<align_corners = 1>(t, s)",
         "[1,1,3,2]", "-1 0 0 0 1 0"},
        {"float[2,3,4] t, int64[5] s = {2, 1, 2, 3, 2}", "y = AffineGrid(t, s)"},
        {"float[1,2,2] t, int64[4] s = {1, 1, 2, 2}", "y = AffineGrid(t, s)", .refusal = "theta [1,2,2]"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}
