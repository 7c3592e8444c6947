// The random operators' distributions, against their moments in closed form.
#include <math.h>

#include "tests/support/operator_rows.h"

TestSuite(random_operators, .timeout = 120);

enum { DRAWS = 40000 };

static const float *draw(const char *initializers, const char *nodes) {
    TensorRef *outputs;
    const char *format = "g () => (y) <int64[1] n = {%d}%s> { %s y = Cast<to = 1>(e) }";
    assert_ok(test_outputs(arena_format(test_arena(), format, DRAWS, initializers, nodes), &outputs));
    cr_assert_eq(shape_count(outputs[0].shape), DRAWS);
    return outputs[0].data;
}

static double moment(const float *values, double center, int power) {
    double sum = 0;
    for (int i = 0; i < DRAWS; i++) sum += pow(values[i] - center, power);
    return sum / DRAWS;
}

Test(random_operators, have_their_moments) {
    static const struct {
        const char *initializers, *nodes;
        double mean, variance, kurtosis;
    } rows[] = {
        {"", "e = RandomNormal<shape = [200, 200]>()", 0, 1, 3},
        {"", "x = ConstantOfShape(n) e = RandomNormalLike<mean = 1.0, scale = 2.0, seed = 5.0>(x)", 1, 4, 3},
        {"", "e = RandomUniform<shape = [40000], dtype = 11>()", 0.5, 1.0 / 12, 1.8},
        {"", "x = ConstantOfShape(n) e = RandomUniformLike<low = -1.0, high = 5.0>(x)", 2, 3, 1.8},
        {", float p = {0.2}", "x = Expand(p, n) e = Bernoulli<dtype = 9>(x)", 0.2, 0.16, 3.25},
        // Two nodes draw apart, so their variances add.
        {"", "a = RandomNormal<shape = [40000]>() c = RandomNormal<shape = [40000]>() e = Sub(a, c)", 0, 2, 3},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        const float *values = draw(rows[i].initializers, rows[i].nodes);
        double variance = moment(values, rows[i].mean, 2);
        cr_expect_float_eq(moment(values, 0, 1), rows[i].mean, 4 * sqrt(rows[i].variance / DRAWS), "row %d", i);
        cr_expect_float_eq(variance / rows[i].variance, 1, 0.03, "row %d", i);
        cr_expect_float_eq(moment(values, rows[i].mean, 4) / (variance * variance), rows[i].kurtosis, 0.12, "row %d",
                           i);
    }
}

Test(random_operators, multinomial_follows_the_softmax_of_each_row) {
    enum { CLASSES = 4, PER_ROW = DRAWS / 2 };
    static const double chances[2][CLASSES] = {{0, 0.25, 0.75, 0}, {0.5, 0, 0.25, 0.25}};
    const float *drawn = draw(", float[2,4] x = {-inf, 100, 101.098612, -inf, 0.693147, -inf, 0, 0}",
                              "e = Multinomial<sample_size = 20000>(x)");
    for (int row = 0; row < 2; row++)
        for (int label = 0; label < CLASSES; label++) {
            double count = 0, chance = chances[row][label];
            for (int i = 0; i < PER_ROW; i++) count += drawn[row * PER_ROW + i] == (float)label;
            cr_expect_leq(fabs(count - chance * PER_ROW), 4 * sqrt(chance * (1 - chance) * PER_ROW), "%d of row %d",
                          label, row);
        }
}

Test(random_operators, certainties_gradients_and_refusals) {
    static const OperatorRow rows[] = {
        {"float[4] p = {0, 1, 1, 0}", "y = Bernoulli(p)", "[4]", "0 1 1 0"},
        {"float[2,3] x = {-inf, -inf, 0, 0, -inf, -inf}", "y = Multinomial<dtype = 7>(x)", "[2,1]", "2 0"},
        {"float[5] mean, float[5] deviation", "e = RandomNormalLike(mean) s = Mul(e, deviation) y = Add(mean, s)"},
        {"int64[2] i = {1, 2}", "y = RandomNormalLike(i)", .refusal = "give it a float `dtype`"},
        {"int64[2] i = {1, 2}", "y = Bernoulli(i)", .refusal = "not a float"},
        {"float[2] x", "y = RandomUniform()", .refusal = "lacks the attribute shape"},
        {"float[2] x", "y = Multinomial(x)", .refusal = "not [batch, classes]"},
        {"float[1,2] x", "y = Multinomial<sample_size = 0>(x)", .refusal = "sample_size is 0"},
    };
    check_operator_rows(22, rows, COUNT_OF(rows));
}
