// Instance, group, RMS, Lp, mean-variance and local response normalisation.
#include <string.h>

#include "tests/support/graphs.h"
#include "tests/support/operator_rows.h"

TestSuite(norms, .timeout = 60);

Test(norms, values) {
    static const OperatorRow rows[] = {
        {"float[1,2,2] x = {1, 3, 8, 0}, float[2] s = {2, 3}, float[2] c = {10, 20}",
         "y = InstanceNormalization<epsilon = 0.0>(x, s, c)", "[1,2,2]", "8 12 23 17"},
        // The mean is 10 and the variance 25.
        {"float[1,2,2] x = {3, 11, 9, 17}, float[2] s = {5, 10}, float[2] c = {0, 1}",
         "y = GroupNormalization<num_groups = 1, epsilon = 0.0>(x, s, c)", "[1,2,2]", "-7 1 -1 15"},
        {"float[1,4] x = {1, 3, 8, 0}, float[2] s = {2, 3}, float[2] c = {10, 20}",
         "y = GroupNormalization<num_groups = 2, epsilon = 0.0>(x, s, c)", "[1,4]", "8 12 23 17", .opset = 18},
        {"float[2,2] x = {1, 7, 2, -2}, float[2] s = {5, 10}", "y = RMSNormalization<epsilon = 0.0>(x, s)", "[2,2]",
         "1 14 5 -10"},
        {"float[2,2] x = {3, -4, 0, 0}", "y = LpNormalization(x)", "[2,2]", "0.6 -0.8 0 0"},
        {"float[2,1] x = {1, -3}", "y = LpNormalization<p = 1, axis = 0>(x)", "[2,1]", "0.25 -0.75"},
        {"float[2,2,1,1] x = {1, 5, 3, 5}", "y = MeanVarianceNormalization(x)", "[2,2,1,1]", "-1 0 1 0"},
        // A window of two holds a channel and the next.
        {"float[1,3,1] x = {1, 2, 3}", "y = LRN<size = 2, alpha = 2.0, beta = 1.0>(x)", "[1,3,1]",
         "0.1666667 0.1428571 0.3"},
    };
    check_operator_rows(24, rows, COUNT_OF(rows));
}

Test(norms, gradients) {
    static const OperatorRow rows[] = {
        {"float[2,2,5] x, float[2] s, float[2] c", "y = InstanceNormalization(x, s, c)"},
        {"float[2,4,2,2] x, float[4] s, float[4] c", "y = GroupNormalization<num_groups = 2>(x, s, c)"},
        {"float[2,8] x, float[2] s, float[2] c", "y = GroupNormalization<num_groups = 2>(x, s, c)", .opset = 18},
        {"float[2,2,3] x, float[3] s", "y = RMSNormalization<axis = 1>(x, s)"},
        {"float[2,4] x", "y = LpNormalization(x)"},
        {"float[3] x = {1, -2, 3}", "y = LpNormalization<p = 1>(x)"},
        {"float[2,2,2,2] x", "y = MeanVarianceNormalization(x)"},
        {"float[2,4,2] x", "y = LRN<size = 3, alpha = 1.0>(x)"},
    };
    check_operator_rows(24, rows, COUNT_OF(rows));
}

// As PyTorch exports GroupNorm. `plain` is the same, past an operator that hides the reshape.
Test(norms, groups_spelled_as_instances) {
    static const char *const grouped[] = {"2, 2, 12", "2, 4, 6", "2, 1, 24", "2, 3, 8", "4, 2, 6", "2, 8, 3"};
    for (int i = 0; i < COUNT_OF(grouped); i++) {
        const char *text =
            arena_format(test_arena(),
                         "g () => (y, plain) <float[2,4,2,3] x, float[%c] s, float[%c] c, int64[3] to = {%s}, int64[4] "
                         "back = {2, 4, 2, 3}> {"
                         "  r = Reshape(x, to)  n = InstanceNormalization(r, s, c)  y = Reshape(n, back)"
                         "  same = Max(r, r)  m = InstanceNormalization(same, s, c)  plain = Reshape(m, back) }",
                         grouped[i][3], grouped[i][3], grouped[i]);
        TensorRef *outputs;
        assert_ok(test_outputs(text, &outputs));
        for (int j = 0; j < 48; j++)
            cr_assert_float_eq(((const float *)outputs[0].data)[j], ((const float *)outputs[1].data)[j], 1e-5, "row %d",
                               i);
        expect_gradients(text);
    }
}

Test(norms, exported_groups_leave_images_where_they_lie) {
    const char *listing = test_training_listing(
        "g () => (y) <float[2,4,3,3] x, float[4,4,1,1] w, float[2] s, float[2] c, int64[3] to = {2, 2, 18},"
        " int64[4] back = {2, 4, 3, 3}> {"
        "  h = Conv(x, w)  r = Reshape(h, to)  n = InstanceNormalization(r, s, c)  u = Reshape(n, back)  y = Conv(u, "
        "w) }");
    cr_expect_null(strstr(listing, "[2,2,18]"), "%s", listing);
}

Test(norms, refusals) {
    static const OperatorRow rows[] = {
        {"float[2] x", "y = InstanceNormalization(x, x, x)", .refusal = "[2] has no channels"},
        {"float[1,2,2] x, float[3] s", "y = InstanceNormalization(x, s, s)",
         .refusal = "its scale is [3] where [2] is needed"},
        {"float[1,4] x, float[4] s", "y = GroupNormalization<num_groups = 3>(x, s, s)",
         .refusal = "4 channels do not make 3 groups"},
        {"float[1,4] x, float[4] s", "y = GroupNormalization<num_groups = 0>(x, s, s)",
         .refusal = "do not make 0 groups"},
        {"float[2] x, float[2,2] s", "y = RMSNormalization(x, s)", .refusal = "cannot broadcast [2,2] to [2]"},
        {"float[2] x", "y = LpNormalization<p = 3>(x)", .refusal = "its p is 3"},
        {"float[2,2] x", "y = MeanVarianceNormalization(x)", .refusal = "axis 2 is not one of 2 dimensions"},
        {"float[1,2,2] x", "y = LRN<size = 0>(x)", .refusal = "its size is 0"},
    };
    check_operator_rows(24, rows, COUNT_OF(rows));
}
