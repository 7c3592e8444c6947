// Resize and Upsample. On a ramp, linear interpolation gives back the coordinate that it read.
#include "tests/support/operator_rows.h"

TestSuite(resize, .timeout = 120);

#define RAMP "float[4] x = {0, 1, 2, 3}"
#define SQUARE "float[1,1,2,2] x = {0, 1, 2, 3}"
#define IMAGE "float[1,2,3,5] x, int64[4] n = {1, 2, 5, 2}"

Test(resize, coordinates) {
    static const OperatorRow rows[] = {
        {RAMP ", int64[1] n = {8}", "y = Resize<mode = \"linear\">(x, , , n)", "[8]",
         "0 0.25 0.75 1.25 1.75 2.25 2.75 3"},
        {RAMP ", int64[1] n = {3}",
         "y = Resize<mode = \"linear\", coordinate_transformation_mode = \"align_corners\">(x, , , n)", "[3]",
         "0 1.5 3"},
        {RAMP ", int64[1] n = {5}",
         "y = Resize<mode = \"linear\", coordinate_transformation_mode = \"asymmetric\">(x, , , n)", "[5]",
         "0 0.8 1.6 2.4 3"},
        {RAMP ", int64[1] n = {1}",
         "y = Resize<mode = \"linear\", coordinate_transformation_mode = \"pytorch_half_pixel\">(x, , , n)", "[1]",
         "0"},
        {RAMP ", int64[1] n = {2}", "y = Resize<coordinate_transformation_mode = \"tf_half_pixel_for_nn\">(x, , , n)",
         "[2]", "1 3"},
        {RAMP, "s = Constant<value_floats = [0.625]>() y = Resize<mode = \"linear\">(x, , s)", "[2]", "0.3 1.9"},
        {RAMP,
         "s = Constant<value_floats = [0.625]>() y = Resize<mode = \"linear\", coordinate_transformation_mode = "
         "\"half_pixel_symmetric\">(x, , s)",
         "[2]", "0.7 2.3"},
        {RAMP ", int64[1] n = {3}",
         "r = Constant<value_floats = [0.5, 1.25]>() y = Resize<mode = \"linear\", extrapolation_value = 9.0, "
         "coordinate_transformation_mode = \"tf_crop_and_resize\">(x, r, , n)",
         "[3]", "1.5 2.625 9"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

Test(resize, filters) {
    static const OperatorRow rows[] = {
        {RAMP ", int64[1] n = {2}", "y = Resize(x, , , n)", "[2]", "0 2"},
        {RAMP ", int64[1] n = {2}", "y = Resize<nearest_mode = \"round_prefer_ceil\">(x, , , n)", "[2]", "1 3"},
        {RAMP ", int64[1] n = {3}", "y = Resize<nearest_mode = \"floor\">(x, , , n)", "[3]", "0 1 2"},
        {RAMP ", int64[1] n = {3}", "y = Resize<nearest_mode = \"ceil\">(x, , , n)", "[3]", "1 2 3"},
        {"float[4] x = {0, 32, 0, 0}, int64[1] n = {2}", "y = Resize<mode = \"cubic\">(x, , , n)", "[2]", "19 -3"},
        {"float[4] x = {0, 32, 0, 0}, int64[1] n = {2}", "y = Resize<mode = \"cubic\", cubic_coeff_a = -0.5>(x, , , n)",
         "[2]", "18 -2"},
        {"uint8[4] x = {0, 32, 0, 0}, int64[1] n = {2}", "y = Resize<mode = \"cubic\">(x, , , n)", "[2]", "19 0"},
        {RAMP ", int64[1] n = {2}", "y = Resize<mode = \"linear\", antialias = 1>(x, , , n)", "[2]", "0.625 2.375"},
        {RAMP ", int64[1] n = {2}", "y = Resize<mode = \"linear\", antialias = 1, exclude_outside = 1>(x, , , n)",
         "[2]", "0.7142857 2.285714"},
        {RAMP ", int64[1] n = {1}", "y = Resize<mode = \"linear\", antialias = 1>(x, , , n)", "[1]", "1.5"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

Test(resize, sizes) {
    static const OperatorRow rows[] = {
        {SQUARE ", int64[2] n = {4, 1}", "y = Resize<axes = [3, -2]>(x, , , n)", "[1,1,1,4]", "0 0 1 1"},
        {SQUARE ", int64[2] n = {4, 1}",
         "y = Resize<axes = [2, 3], keep_aspect_ratio_policy = \"not_larger\">(x, , , n)", "[1,1,1,1]", "0"},
        {SQUARE ", int64[2] n = {2, 1}",
         "y = Resize<axes = [2, 3], keep_aspect_ratio_policy = \"not_smaller\">(x, , , n)", "[1,1,2,2]", "0 1 2 3"},
        {RAMP ", int64[1] n = {0}", "y = Resize(x, , , n)", "[0]", ""},
        {"float[10] x", "s = Constant<value_floats = [0.7]>() r = Resize(x, , s) y = Shape(r)", "[1]", "7"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

Test(resize, old_forms) {
    static const OperatorRow rows[] = {
        {RAMP, "s = Constant<value = float[1] {1.5}>() y = Upsample(x, s)", "[6]", "0 0 1 2 2 3"},
        {RAMP, "s = Constant<value = float[1] {2}>() y = Upsample<mode = \"linear\">(x, s)", "[8]",
         "0 0.5 1 1.5 2 2.5 3 3"},
    };
    check_operator_rows(9, rows, COUNT_OF(rows));
}

Test(resize, gradients) {
    static const OperatorRow rows[] = {
        {IMAGE, "y = Resize(x, , , n)"},
        {IMAGE, "y = Resize<mode = \"linear\">(x, , , n)"},
        {IMAGE, "y = Resize<mode = \"cubic\", antialias = 1>(x, , , n)"},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}

Test(resize, refusals) {
    static const OperatorRow rows[] = {
        {RAMP, "y = Resize(x)", .refusal = "neither"},
        {RAMP ", int64[1] n = {2}", "y = Resize(x, , x, n)", .refusal = "both"},
        {RAMP, "s = ReduceSum(x) y = Resize(x, , s)", .refusal = "scales must be known"},
        {RAMP, "s = Constant<value_floats = [0.0]>() y = Resize(x, , s)", .refusal = "a scale is 0"},
        {RAMP, "s = Constant<value = float[1] {nan}>() y = Resize(x, , s)", .refusal = "nan"},
        {RAMP ", int64[2] n = {2, 2}", "y = Resize(x, , , n)", .refusal = "sizes has 2 entries where 1"},
        {RAMP ", int64[1] n = {-1}", "y = Resize(x, , , n)", .refusal = "-1 entries"},
        {RAMP ", int64[1] n = {1000000000}", "y = Resize(x, , , n)", .refusal = "tutti allows"},
        {"float[0] x, int64[1] n = {2}", "y = Resize(x, , , n)", .refusal = "an empty axis"},
        {RAMP ", int64[1] n = {2}", "y = Resize<coordinate_transformation_mode = \"tf_crop_and_resize\">(x, , , n)",
         .refusal = "roi"},
        {RAMP ", int64[1] n = {2}", "y = Resize<mode = \"area\">(x, , , n)", .refusal = "\"area\""},
    };
    check_operator_rows(20, rows, COUNT_OF(rows));
}
