// Softmax, cross-entropy and layer normalisation against their formulas.
#include "runtime/kernels/rows.h"

#include <math.h>

#include "tests/support/hard_values.h"

TestSuite(rows, .timeout = 120);

typedef struct Sizes {
    int64_t rows, length;
} Sizes;

static const Sizes sizes[] = {{1, 1}, {3, 7}, {2, 16}, {4, 1031}, {517, 37}};

// Far from zero, so that a missing shift would overflow.
static TestOperand any_logits(Sizes n) {
    TestOperand logits = test_input(FLOATS(n.rows, n.length));
    for (int64_t i = 0; i < n.rows * n.length; i++) logits.values[i] = 100 + rint(16 * logits.values[i]) / 4;
    return logits;
}

static double log_total(const double *x, int64_t length) {
    double total = 0;
    for (int64_t i = 0; i < length; i++) total += exp(x[i]);
    return log(total);
}

static void check_softmax(Sizes n, bool logarithm, bool in_place) {
    TestOperand operands[] = {any_logits(n), test_output(FLOATS(n.rows, n.length))};
    double *x = operands[0].values;
    if (in_place) operands[1].lies_on = operands;
    if (n.length > 1) x[1] = -INFINITY;
    if (n.rows > 1) x[n.length] = NAN;
    for (int64_t at = 0; at < n.rows * n.length; at += n.length) {
        double total = log_total(x + at, n.length);
        for (int64_t i = at; i < at + n.length; i++)
            operands[1].expected[i] = logarithm ? x[i] - total : exp(x[i] - total);
    }
    expect_kernel_in_hard_cases(&(KernelCase){"Softmax", &(SoftmaxParams){logarithm}, 1, 1, operands, 2e-6, logarithm},
                                "length %ld, logarithm %d", (long)n.length, logarithm);
}

Test(rows, softmax) {
    for (int i = 0; i < COUNT_OF(sizes); i++)
        for (int variant = 0; variant < 4; variant++) check_softmax(sizes[i], variant / 2, variant % 2);
}

// In the order of the forward kernel's operands, and then the gradients.
enum { LOGITS, LABELS, LOSS, LOG_TOTAL, HITS, DLOSS, DLOGITS, LOSS_OPERANDS };

static void expect_loss_of_row(const TestOperand *x, int64_t row, int64_t classes, double smoothing) {
    const double *logits = x[LOGITS].values + row * classes;
    int64_t label = (int64_t)x[LABELS].values[row], best = 0;
    if (label < 0 || label >= classes) return;
    double total = x[LOG_TOTAL].expected[row] = log_total(logits, classes);
    for (int64_t i = 0; i < classes; i++) {
        double target = smoothing / (double)classes + (i == label ? 1 - smoothing : 0);
        x[LOSS].expected[row] += target * (total - logits[i]);
        x[DLOGITS].expected[row * classes + i] = (exp(logits[i] - total) - target) * x[DLOSS].values[row];
        if (logits[i] > logits[best]) best = i;
    }
    x[HITS].expected[row] = best == label;
}

static void check_cross_entropy(Sizes n, float smoothing, const char *fault) {
    CrossEntropyParams params = {-100, smoothing, true};
    TestOperand x[LOSS_OPERANDS] = {any_logits(n), test_input(INTEGERS(n.rows)), [DLOSS] = test_input(FLOATS(n.rows)),
                                    test_output(FLOATS(n.rows, n.length))};
    for (int i = LOSS; i <= HITS; i++) x[i] = test_output(FLOATS(n.rows));
    for (int64_t row = 0; row < n.rows; row++) {
        x[LABELS].values[row] = (double)(row != 1 ? test_below(n.length) : fault ? n.length : params.ignore_index);
        expect_loss_of_row(x, row, n.length, smoothing);
    }
    expect_kernel_in_hard_cases(&(KernelCase){"CrossEntropy", &params, 2, 3, x, 1e-5, 1, fault}, "%ld classes",
                                (long)n.length);
    TestOperand backward[] = {x[DLOSS], x[LOGITS], x[LABELS], {FLOATS(n.rows), x[LOG_TOTAL].expected}, x[DLOGITS]};
    if (smoothing > 0) backward[4].lies_on = &backward[1];
    expect_kernel_in_hard_cases(&(KernelCase){"CrossEntropyGradient", &params, 4, 1, backward, 1e-5, 1, fault},
                                "%ld classes", (long)n.length);
}

Test(rows, cross_entropy) {
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        check_cross_entropy(sizes[i], 0, NULL);
        check_cross_entropy(sizes[i], 0.1F, NULL);
    }
    check_cross_entropy((Sizes){3, 7}, 0, "label 7 is not one of 7 classes");
}

enum { X, SCALE, BIAS, Y, MEAN, INVERSE, DY, DX, DSCALE, DBIAS, NORM_OPERANDS };

static void expect_norm_of_row(const TestOperand *t, int64_t row, int64_t length, double epsilon) {
    const double *x = t[X].values + row * length, *dy = t[DY].values + row * length, *scale = t[SCALE].values;
    double n = (double)length, mean = 0, variance = 0, shift = 0, tilt = 0;
    for (int64_t i = 0; i < length; i++) mean += x[i] / n;
    for (int64_t i = 0; i < length; i++) variance += (x[i] - mean) * (x[i] - mean) / n;
    double inverse = t[INVERSE].expected[row] = 1 / sqrt(variance + epsilon);
    t[MEAN].expected[row] = mean;
    for (int64_t i = 0; i < length; i++) {
        double unit = (x[i] - mean) * inverse;
        t[Y].expected[row * length + i] = unit * scale[i] + t[BIAS].values[i];
        t[DSCALE].expected[i] += dy[i] * unit;
        t[DBIAS].expected[i] += dy[i];
        shift += dy[i] * scale[i] / n;
        tilt += dy[i] * scale[i] * unit / n;
    }
    for (int64_t i = 0; i < length; i++)
        t[DX].expected[row * length + i] = (dy[i] * scale[i] - shift - (x[i] - mean) * inverse * tilt) * inverse;
}

static void check_layer_norm(Sizes n, bool in_place) {
    LayerNormParams params = {0.01F};
    View all = FLOATS(n.rows, n.length), row = FLOATS(n.length), column = FLOATS(n.rows, 1);
    TestOperand t[NORM_OPERANDS] = {test_input(all),     test_input(row),     test_input(row), test_output(all),
                                    test_output(column), test_output(column), test_input(all), test_output(all),
                                    test_output(row),    test_output(row)};
    for (int64_t i = 0; i < n.rows; i++) expect_norm_of_row(t, i, n.length, params.epsilon);
    expect_kernel_in_hard_cases(&(KernelCase){"LayerNorm", &params, 3, 3, t, 1e-5, 1}, "length %ld", (long)n.length);
    TestOperand backward[] = {t[DY], t[X],      t[SCALE], {column, t[MEAN].expected}, {column, t[INVERSE].expected},
                              t[DX], t[DSCALE], t[DBIAS]};
    if (in_place) backward[5].lies_on = backward;
    expect_kernel_in_hard_cases(&(KernelCase){"LayerNormGradient", NULL, 5, 3, backward, 2e-5, 1}, "length %ld",
                                (long)n.length);
}

Test(rows, layer_norm) {
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        check_layer_norm(sizes[i], false);
        check_layer_norm(sizes[i], true);
    }
    check_layer_norm((Sizes){0, 5}, false);
}

Test(rows, of_random_shapes) {
    for (int i = 0; i < 40; i++) {
        // Several blocks of rows, or several blocks in a row.
        Sizes n = i % 2 ? (Sizes){test_size(400), test_size(150)} : (Sizes){test_size(8), test_size(8000)};
        bool in_place = test_below(2);
        check_softmax(n, test_below(2), in_place);
        check_cross_entropy(n, in_place ? 0.2F : 0, NULL);
        check_layer_norm(n, in_place);
    }
}
