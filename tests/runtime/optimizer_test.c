// The optimizers' kernels against the textbook formulas.
#include "runtime/kernels/optimizer.h"

#include <math.h>

#include "tests/support/hard_values.h"

TestSuite(optimizer_kernels, .timeout = 120);

static const double RATE = 0.125, CLIP = 0.75, GRADIENT_SCALE = 0.5, STEP = 3;

enum { SETTINGS, GRADIENT, WEIGHT, FIRST, SECOND, OPERANDS };

enum { LENGTHS = 8 };

// A few chosen lengths, and then random ones.
static int64_t length_of_row(int row) {
    static const int64_t chosen[] = {1, 37, 4 * NORM_BLOCK + 21};
    return row < COUNT_OF(chosen) ? chosen[row] : test_size(2 * NORM_BLOCK);
}

// Moves the states, and returns what the weight descends along.
static double direction(const UpdateParams *p, double weight, double g, double *first, double *second) {
    bool decoupled = p->kind == OPTIMIZER_ADAMW || p->kind == OPTIMIZER_LAMB;
    if (p->kind == OPTIMIZER_MUON) {
        *first = p->beta1 * *first + (1 - p->beta1) * g;
        return (1 - p->beta1) * g + p->beta1 * *first;
    }
    if (!decoupled) g += p->weight_decay * weight;
    if (p->kind == OPTIMIZER_SGD) {
        *first = p->momentum * *first + g;
        return p->nesterov ? g + p->momentum * *first : *first;
    }
    if (p->kind == OPTIMIZER_RMSPROP || p->kind == OPTIMIZER_ADAGRAD) {
        *first = p->kind == OPTIMIZER_ADAGRAD ? *first + g * g : p->beta2 * *first + (1 - p->beta2) * g * g;
        return g / (sqrt(*first) + p->eps);
    }
    *first = p->beta1 * *first + (1 - p->beta1) * g;
    *second = p->beta2 * *second + (1 - p->beta2) * g * g;
    double mean = *first / (1 - pow(p->beta1, STEP)), square = *second / (1 - pow(p->beta2, STEP));
    return mean / (sqrt(square) + p->eps) + (decoupled ? p->weight_decay * weight : 0);
}

static void check_update(const UpdateParams *params, int states, int64_t length) {
    double settings[] = {RATE, CLIP, 1 - pow(params->beta1, STEP), 1 - pow(params->beta2, STEP)};
    TestOperand x[OPERANDS] = {{FLOATS(4), settings}};
    for (int i = GRADIENT; i < OPERANDS; i++) {
        int64_t count = i < FIRST + states ? length : 0;
        x[i] = test_input(FLOATS(count));
        for (int64_t j = 0; j < count && i == WEIGHT + states; j++) x[i].values[j] = fabs(x[i].values[j]);
        x[i].expected = arena_copy(test_arena(), x[i].values, (size_t)count * sizeof(double));
    }
    for (int64_t i = 0; i < length; i++) {
        double step = direction(params, x[WEIGHT].values[i], CLIP * GRADIENT_SCALE * x[GRADIENT].values[i],
                                states > 0 ? &x[FIRST].expected[i] : &(double){0},
                                states > 1 ? &x[SECOND].expected[i] : &(double){0});
        if (params->kind == OPTIMIZER_MUON) x[WEIGHT].expected[i] *= 1 - RATE * params->weight_decay;
        if (params->kind == OPTIMIZER_LAMB || params->kind == OPTIMIZER_MUON)
            x[GRADIENT].expected[i] = step;
        else
            x[WEIGHT].expected[i] -= RATE * step;
    }
    expect_kernel_in_hard_cases(&(KernelCase){"Update", params, 2, 3, x, 2e-6, 1}, "kind %d, length %ld", params->kind,
                                (long)length);
}

Test(optimizer_kernels, update) {
    static const struct {
        UpdateParams params;
        int states;
    } rows[] = {
        {{OPTIMIZER_SGD, .weight_decay = 0.1}, 0},
        {{OPTIMIZER_SGD, .momentum = 0.9}, 1},
        {{OPTIMIZER_SGD, .nesterov = true, .weight_decay = 0.1, .momentum = 0.8}, 1},
        {{OPTIMIZER_ADAM, .weight_decay = 0.1, .beta1 = 0.9, .beta2 = 0.999, .eps = 1e-2}, 2},
        {{OPTIMIZER_ADAMW, .weight_decay = 0.1, .beta1 = 0.8, .beta2 = 0.9, .eps = 1e-8}, 2},
        {{OPTIMIZER_LAMB, .weight_decay = 0.1, .beta1 = 0.9, .beta2 = 0.99, .eps = 1e-3}, 2},
        {{OPTIMIZER_RMSPROP, .weight_decay = 0.1, .beta2 = 0.9, .eps = 1e-2}, 1},
        {{OPTIMIZER_ADAGRAD, .weight_decay = 0.1, .eps = 1e-2}, 1},
        {{OPTIMIZER_MUON, .weight_decay = 0.1, .beta1 = 0.95}, 1},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        UpdateParams params = rows[i].params;
        params.gradient_scale = GRADIENT_SCALE;
        for (int j = 0; j < LENGTHS; j++) check_update(&params, rows[i].states, length_of_row(j));
    }
}

Test(optimizer_kernels, descend) {
    for (int r = 0; r < LENGTHS; r++) {
        int64_t length = length_of_row(r);
        TestOperand x[] = {{FLOATS(1), (double[]){RATE}}, test_input(FLOATS(length)), test_input(FLOATS(length))};
        x[2].expected = ARENA_NEW(test_arena(), double, length);
        for (int64_t i = 0; i < length; i++) x[2].expected[i] = (float)(x[2].values[i] - RATE * x[1].values[i]);
        expect_kernel_in_hard_cases(&(KernelCase){"Descend", NULL, 2, 1, x}, "length %ld", (long)length);
    }
}

Test(optimizer_kernels, block_squares) {
    for (int r = 0; r < LENGTHS; r++) {
        int64_t length = length_of_row(r);
        TestOperand x[] = {test_input(FLOATS(length)),
                           test_output(view_row_major(DTYPE_F64, SHAPE(divide_up(length, NORM_BLOCK))))};
        for (int64_t i = 0; i < length; i++) x[1].expected[i / NORM_BLOCK] += x->values[i] * x->values[i];
        expect_kernel_in_hard_cases(&(KernelCase){"BlockSquares", NULL, 1, 1, x, 1e-6}, "length %ld", (long)length);
    }
}
