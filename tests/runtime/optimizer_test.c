// The optimizers' kernels against the textbook formulas.
#include "runtime/kernels/optimizer.h"

#include <math.h>

#include "tests/support/kernels.h"

TestSuite(optimizer_kernels, .timeout = 120);

static const int64_t lengths[] = {1, 37, 4 * NORM_BLOCK + 21};
static const double RATE = 0.125, CLIP = 0.75, GRADIENT_SCALE = 0.5, STEP = 3;

enum { SETTINGS, GRADIENT, WEIGHT, FIRST, SECOND, OPERANDS };

// Moves the states, and returns what the weight descends along.
static double direction(const UpdateParams *p, double weight, double g, double *first, double *second) {
    bool decoupled = p->kind == OPTIMIZER_ADAMW || p->kind == OPTIMIZER_LAMB;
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
        if (params->kind == OPTIMIZER_LAMB)
            x[GRADIENT].expected[i] = step;
        else
            x[WEIGHT].expected[i] -= RATE * step;
    }
    expect_kernel(&(KernelCase){"Update", params, 2, 3, x, 2e-6, 1}, "kind %d, length %ld", params->kind, (long)length);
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
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        UpdateParams params = rows[i].params;
        params.gradient_scale = GRADIENT_SCALE;
        for (int j = 0; j < COUNT_OF(lengths); j++) check_update(&params, rows[i].states, lengths[j]);
    }
}

Test(optimizer_kernels, descend) {
    for (int r = 0; r < COUNT_OF(lengths); r++) {
        TestOperand x[] = {
            {FLOATS(1), (double[]){RATE}}, test_input(FLOATS(lengths[r])), test_input(FLOATS(lengths[r]))};
        x[2].expected = ARENA_NEW(test_arena(), double, lengths[r]);
        for (int64_t i = 0; i < lengths[r]; i++) x[2].expected[i] = (float)(x[2].values[i] - RATE * x[1].values[i]);
        expect_kernel(&(KernelCase){"Descend", NULL, 2, 1, x}, "length %ld", (long)lengths[r]);
    }
}

Test(optimizer_kernels, block_squares) {
    for (int r = 0; r < COUNT_OF(lengths); r++) {
        TestOperand x[] = {test_input(FLOATS(lengths[r])),
                           test_output(view_row_major(DTYPE_F64, SHAPE(divide_up(lengths[r], NORM_BLOCK))))};
        for (int64_t i = 0; i < lengths[r]; i++) x[1].expected[i / NORM_BLOCK] += x->values[i] * x->values[i];
        expect_kernel(&(KernelCase){"BlockSquares", NULL, 1, 1, x, 1e-6}, "length %ld", (long)lengths[r]);
    }
}
