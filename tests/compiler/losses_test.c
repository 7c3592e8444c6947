// NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss.
#include "tests/support/graphs.h"

#define MODEL(initializers, nodes) "<opset: 24> g () => (y) <" initializers "> { " nodes " }"
#define NLL(attributes, inputs)                                                                                        \
    MODEL("float[3,2] x = {-1, -2, -3, -4, -5, -6}, int64[3] t = {1, 0, 0}, float[2] const_w = {1, 3}",                \
          "y = NegativeLogLikelihoodLoss" attributes "(" inputs ")")
// The rows' probabilities are (1/4, 3/4) and (1/2, 1/2).
#define ODDS(nodes) MODEL("float[2,2] x = {0, 1.0986123, 5, 5}, int64[2] t = {1, 0}, float[2] w = {1, 3}", nodes)

TestSuite(losses, .timeout = 60);

Test(losses, values) {
    static const struct {
        const char *model, *shape, *values;
    } cases[] = {
        {NLL("", "x, t"), "[]", "3.3333333"},
        {NLL("<reduction = \"none\">", "x, t, const_w"), "[3]", "6 3 5"},
        {NLL("<reduction = \"sum\", ignore_index = 1>", "x, t"), "[]", "8"},
        {NLL("", "x, t, const_w"), "[]", "2.8"},
        {MODEL("float[2,1] x = {-inf, -2}, int64[2] t = {-100, 0}",
               "y = NegativeLogLikelihoodLoss<ignore_index = -100>(x, t)"),
         "[]", "2"},
        {MODEL("float[1,2,2] x = {1, 2, 3, 4}, int64[1,2] t = {1, 0}",
               "y = NegativeLogLikelihoodLoss<reduction = \"none\">(x, t)"),
         "[1,2]", "-3 -2"},
        {ODDS("y = SoftmaxCrossEntropyLoss<reduction = \"none\">(x, t)"), "[2]", "0.2876821 0.6931472"},
        {ODDS("y = SoftmaxCrossEntropyLoss(x, t, w)"), "[]", "0.3890484"},
        {ODDS("y = SoftmaxCrossEntropyLoss<ignore_index = 1>(x, t)"), "[]", "0.6931472"},
        {ODDS("loss, y = SoftmaxCrossEntropyLoss(x, t)"), "[2,2]", "-1.3862944 -0.2876821 -0.6931472 -0.6931472"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) expect_output(cases[i].model, cases[i].shape, cases[i].values);
}

Test(losses, gradients) {
    static const char *const models[] = {
        NLL("<ignore_index = 1>", "x, t, const_w"),
        ODDS("y = SoftmaxCrossEntropyLoss(x, t, w)"),
        ODDS("loss, logs = SoftmaxCrossEntropyLoss(x, t) y = Add(loss, logs)"),
        MODEL("float[2,3,2] x, int64[2,2] t = {2, -100, 0, 1}",
              "y = SoftmaxCrossEntropyLoss<ignore_index = -100>(x, t)"),
    };
    for (int i = 0; i < COUNT_OF(models); i++) expect_gradients(models[i]);
}

Test(losses, refusals) {
    static const struct {
        const char *model, *words;
    } cases[] = {
        {NLL("<reduction = \"max\">", "x, t"), "reduction \"max\""},
        {NLL("", "x, x"), "integer labels"},
        {NLL("", "x, t, x"), "its weights are [3,2] for 2 classes"},
        {MODEL("float[3] x, int64 t = {0}", "y = SoftmaxCrossEntropyLoss(x, t)"),
         "scores [3] do not go with labels []"},
        {MODEL("float[1,2] x, int64[1] t = {2}", "y = SoftmaxCrossEntropyLoss(x, t)"), "label 2"},
        {MODEL("float[2,2] x, int64[2] t = {2, 0}", "y = NegativeLogLikelihoodLoss(x, t)"), "index 2"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) expect_model_refusal(cases[i].model, cases[i].words);
}
