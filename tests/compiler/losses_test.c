// NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss.
#include "tests/support/operator_rows.h"

#define NLL(attributes, inputs)                                                                                        \
    "float[3,2] x = {-1, -2, -3, -4, -5, -6}, int64[3] t = {1, 0, 0}, float[2] const_w = {1, 3}",                      \
        "y = NegativeLogLikelihoodLoss" attributes "(" inputs ")"
// The rows' probabilities are (1/4, 3/4) and (1/2, 1/2).
#define ODDS(nodes) "float[2,2] x = {0, 1.0986123, 5, 5}, int64[2] t = {1, 0}, float[2] w = {1, 3}", nodes

TestSuite(losses, .timeout = 60);

Test(losses, values) {
    static const OperatorRow rows[] = {
        {NLL("", "x, t"), "[]", "3.3333333"},
        {NLL("<reduction = \"none\">", "x, t, const_w"), "[3]", "6 3 5"},
        {NLL("<reduction = \"sum\", ignore_index = 1>", "x, t"), "[]", "8"},
        {NLL("", "x, t, const_w"), "[]", "2.8"},
        {"float[2,1] x = {-inf, -2}, int64[2] t = {-100, 0}",
         "y = NegativeLogLikelihoodLoss<ignore_index = -100>(x, t)", "[]", "2"},
        {"float[1,2,2] x = {1, 2, 3, 4}, int64[1,2] t = {1, 0}",
         "y = NegativeLogLikelihoodLoss<reduction = \"none\">(x, t)", "[1,2]", "-3 -2"},
        {ODDS("y = SoftmaxCrossEntropyLoss<reduction = \"none\">(x, t)"), "[2]", "0.2876821 0.6931472"},
        {ODDS("y = SoftmaxCrossEntropyLoss(x, t, w)"), "[]", "0.3890484"},
        {ODDS("y = SoftmaxCrossEntropyLoss<ignore_index = 1>(x, t)"), "[]", "0.6931472"},
        {ODDS("loss, y = SoftmaxCrossEntropyLoss(x, t)"), "[2,2]", "-1.3862944 -0.2876821 -0.6931472 -0.6931472"},
    };
    check_operator_rows(24, rows, COUNT_OF(rows));
}

Test(losses, gradients) {
    static const OperatorRow rows[] = {
        {NLL("<ignore_index = 1>", "x, t, const_w")},
        {ODDS("y = SoftmaxCrossEntropyLoss(x, t, w)")},
        {ODDS("loss, logs = SoftmaxCrossEntropyLoss(x, t) y = Add(loss, logs)")},
        {"float[2,3,2] x, int64[2,2] t = {2, -100, 0, 1}", "y = SoftmaxCrossEntropyLoss<ignore_index = -100>(x, t)"},
    };
    check_operator_rows(24, rows, COUNT_OF(rows));
}

Test(losses, refusals) {
    static const OperatorRow rows[] = {
        {NLL("<reduction = \"max\">", "x, t"), .refusal = "reduction \"max\""},
        {NLL("", "x, x"), .refusal = "integer labels"},
        {NLL("", "x, t, x"), .refusal = "its weights are [3,2] for 2 classes"},
        {"float[3] x, int64 t = {0}", "y = SoftmaxCrossEntropyLoss(x, t)",
         .refusal = "scores [3] do not go with labels []"},
        {"float[1,2] x, int64[1] t = {2}", "y = SoftmaxCrossEntropyLoss(x, t)", .refusal = "label 2"},
        {"float[2,2] x, int64[2] t = {2, 0}", "y = NegativeLogLikelihoodLoss(x, t)", .refusal = "index 2"},
    };
    check_operator_rows(24, rows, COUNT_OF(rows));
}
