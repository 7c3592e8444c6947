// Instance, group, RMS, Lp, mean-variance and local response normalisation.
#include "tests/support/graphs.h"

#define MODEL(initializers, nodes) "<opset: 24> g () => (y) <" initializers "> { " nodes " }"

TestSuite(norms, .timeout = 60);

Test(norms, values) {
    static const struct {
        const char *model, *shape, *values;
    } cases[] = {
        {MODEL("float[1,2,2] x = {1, 3, 8, 0}, float[2] s = {2, 3}, float[2] c = {10, 20}",
               "y = InstanceNormalization<epsilon = 0.0>(x, s, c)"),
         "[1,2,2]", "8 12 23 17"},
        // The mean is 10 and the variance 25.
        {MODEL("float[1,2,2] x = {3, 11, 9, 17}, float[2] s = {5, 10}, float[2] c = {0, 1}",
               "y = GroupNormalization<num_groups = 1, epsilon = 0.0>(x, s, c)"),
         "[1,2,2]", "-7 1 -1 15"},
        {"<opset: 18> g () => (y) <float[1,4] x = {1, 3, 8, 0}, float[2] s = {2, 3}, float[2] c = {10, 20}> { y = "
         "GroupNormalization<num_groups = 2, epsilon = 0.0>(x, s, c) }",
         "[1,4]", "8 12 23 17"},
        {MODEL("float[2,2] x = {1, 7, 2, -2}, float[2] s = {5, 10}", "y = RMSNormalization<epsilon = 0.0>(x, s)"),
         "[2,2]", "1 14 5 -10"},
        {MODEL("float[2,2] x = {3, -4, 0, 0}", "y = LpNormalization(x)"), "[2,2]", "0.6 -0.8 0 0"},
        {MODEL("float[2,1] x = {1, -3}", "y = LpNormalization<p = 1, axis = 0>(x)"), "[2,1]", "0.25 -0.75"},
        {MODEL("float[2,2,1,1] x = {1, 5, 3, 5}", "y = MeanVarianceNormalization(x)"), "[2,2,1,1]", "-1 0 1 0"},
        // A window of two holds a channel and the next.
        {MODEL("float[1,3,1] x = {1, 2, 3}", "y = LRN<size = 2, alpha = 2.0, beta = 1.0>(x)"), "[1,3,1]",
         "0.1666667 0.1428571 0.3"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) expect_output(cases[i].model, cases[i].shape, cases[i].values);
}

Test(norms, gradients) {
    static const char *const models[] = {
        MODEL("float[2,2,5] x, float[2] s, float[2] c", "y = InstanceNormalization(x, s, c)"),
        MODEL("float[2,4,2,2] x, float[4] s, float[4] c", "y = GroupNormalization<num_groups = 2>(x, s, c)"),
        "<opset: 18> g () => (y) <float[2,8] x, float[2] s, float[2] c> { y = GroupNormalization<num_groups = 2>(x, s, "
        "c) }",
        MODEL("float[2,2,3] x, float[3] s", "y = RMSNormalization<axis = 1>(x, s)"),
        MODEL("float[2,4] x", "y = LpNormalization(x)"),
        MODEL("float[3] x = {1, -2, 3}", "y = LpNormalization<p = 1>(x)"),
        MODEL("float[2,2,2,2] x", "y = MeanVarianceNormalization(x)"),
        MODEL("float[2,4,2] x", "y = LRN<size = 3, alpha = 1.0>(x)"),
    };
    for (int i = 0; i < COUNT_OF(models); i++) expect_gradients(models[i]);
}

Test(norms, refusals) {
    static const struct {
        const char *model, *words;
    } cases[] = {
        {MODEL("float[2] x", "y = InstanceNormalization(x, x, x)"), "[2] has no channels"},
        {MODEL("float[1,2,2] x, float[3] s", "y = InstanceNormalization(x, s, s)"),
         "its scale is [3] where [2] is needed"},
        {MODEL("float[1,4] x, float[4] s", "y = GroupNormalization<num_groups = 3>(x, s, s)"),
         "4 channels do not make 3 groups"},
        {MODEL("float[1,4] x, float[4] s", "y = GroupNormalization<num_groups = 0>(x, s, s)"), "do not make 0 groups"},
        {MODEL("float[2] x, float[2,2] s", "y = RMSNormalization(x, s)"), "cannot broadcast [2,2] to [2]"},
        {MODEL("float[2] x", "y = LpNormalization<p = 3>(x)"), "its p is 3"},
        {MODEL("float[2,2] x", "y = MeanVarianceNormalization(x)"), "axis 2 is not one of 2 dimensions"},
        {MODEL("float[1,2,2] x", "y = LRN<size = 0>(x)"), "its size is 0"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) expect_model_refusal(cases[i].model, cases[i].words);
}
