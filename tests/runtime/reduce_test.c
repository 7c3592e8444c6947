// Reductions against one loop in float64.
#include "runtime/kernels/reduce.h"

#include <math.h>

#include "tests/support/hard_values.h"

TestSuite(reduce, .timeout = 120);

// Narrow and wide rows, in one block and in several.
static const int64_t sizes[][3] = {{1, 1, 1},    {2, 0, 3},    {3, 5, 1},    {2, 37, 3},    {1, 131, 7},
                                   {2, 9, 64},   {3, 4, 65},   {1, 70, 515}, {2, 16411, 1}, {1, 3301, 5},
                                   {900, 19, 1}, {1, 3, 1030}, {1, 70, 1027}};

static double reduced(ReduceKind kind, const double *x, int64_t count, int64_t stride) {
    double result = kind == REDUCE_MAX ? -INFINITY : kind == REDUCE_MIN ? INFINITY : kind == REDUCE_PRODUCT ? 1.F : 0.F;
    for (int64_t i = 0; i < count; i++, x += stride) {
        if (isnan(*x)) return NAN;
        if (kind == REDUCE_MAX || kind == REDUCE_MIN)
            result = kind == REDUCE_MAX ? fmax(result, *x) : fmin(result, *x);
        else
            result = kind == REDUCE_PRODUCT ? result * *x : result + *x;
    }
    return result;
}

// `operands` are the inputs, then the outputs.
static void expect_column(const ReduceParams *p, const TestOperand *operands, int64_t column) {
    int64_t first = column / p->inner * p->reduced * p->inner + column % p->inner;
    const double *x = operands[0].values + first;
    double result = reduced(p->kind, x, p->reduced, p->inner), n = (double)p->reduced;
    if (p->kind == REDUCE_MOMENTS) {
        double mean = operands[1].expected[column] = result / n, squares = 0;
        for (int64_t i = 0; i < p->reduced; i++) squares += pow(x[i * p->inner] - mean, 2);
        operands[2].expected[column] = squares / n;
    } else if (p->kind == REDUCE_CENTERED_DOT) {
        operands[3].expected[column] = result;
        for (int64_t at = 0; at < p->reduced * p->inner; at += p->inner)
            operands[4].expected[column] += x[at] * (operands[1].values[first + at] - operands[2].values[column]);
    } else {
        operands[1].expected[column] = result;
    }
}

static void check_reduce(ReduceKind kind, DType dtype, const int64_t size[3]) {
    ReduceParams params = {kind, 1U << 1, size[0], size[1], size[2]};
    View whole = view_row_major(dtype, SHAPE(size[0], size[1], size[2]));
    View result = view_row_major(dtype, SHAPE(size[0], 1, size[2]));
    int inputs = kind == REDUCE_CENTERED_DOT ? 3 : 1, outputs = kind >= REDUCE_MOMENTS ? 2 : 1;
    TestOperand operands[5];
    for (int i = 0; i < inputs + outputs; i++)
        operands[i] = i >= inputs ? test_output(result) : test_input(i < 2 ? whole : result);
    int64_t count = shape_count(whole.shape);
    for (int64_t i = 0; i < count && dtype == DTYPE_F32; i++) {
        double *x = &operands->values[i];
        if (kind == REDUCE_PRODUCT) *x = (float)copysign(1 + *x / 64, *x + 0.9);
        if (kind == REDUCE_MOMENTS) *x = (float)(*x + 30); // a variance from raw squares would lose its digits
    }
    if (dtype == DTYPE_F32 && count && size[0] * size[2] > 1) operands->values[test_below(count)] = NAN;
    for (int64_t column = 0; column < size[0] * size[2]; column++) expect_column(&params, operands, column);
    double scale = kind == REDUCE_SUM || kind == REDUCE_CENTERED_DOT ? sqrt((double)size[1]) : 0;
    bool exact = dtype == DTYPE_I64 || kind == REDUCE_MAX || kind == REDUCE_MIN;
    expect_kernel_in_hard_cases(&(KernelCase){"Reduce", &params, inputs, outputs, operands, exact ? 0 : 3e-5, scale},
                                "kind %d of %s", kind, shape_text(whole.shape).chars);
}

Test(reduce, floats) {
    for (ReduceKind kind = REDUCE_SUM; kind <= REDUCE_CENTERED_DOT; kind++)
        for (int i = 0; i < COUNT_OF(sizes); i++) check_reduce(kind, DTYPE_F32, sizes[i]);
}

Test(reduce, floats_of_random_shapes) {
    for (int i = 0; i < 30; i++) {
        // Many narrow rows, a few wide ones, and in between.
        static const int64_t most_rows[] = {8000, 150, 600}, most_columns[] = {20, 2000, 200};
        int64_t size[] = {test_size(4), 3 + test_size(most_rows[i % 3]), test_size(most_columns[i % 3])};
        for (ReduceKind kind = REDUCE_SUM; kind <= REDUCE_CENTERED_DOT; kind++) check_reduce(kind, DTYPE_F32, size);
    }
}

Test(reduce, strips_that_depend_on_the_threads) {
    for (ReduceKind kind = REDUCE_SUM; kind <= REDUCE_CENTERED_DOT; kind++)
        check_reduce(kind, DTYPE_F32, (int64_t[]){1, 1030, 197});
}

Test(reduce, integers) {
    for (ReduceKind kind = REDUCE_SUM; kind <= REDUCE_MIN; kind++) check_reduce(kind, DTYPE_I64, (int64_t[]){3, 7, 5});
    check_reduce(REDUCE_SUM, DTYPE_I64, (int64_t[]){2, 1100, 3});
    check_reduce(REDUCE_MIN, DTYPE_I64, (int64_t[]){2, 1100, 1});
}
