// The kernels of a table's sparse gradient, against naive loops.
#include "runtime/kernels/sparse.h"

#include <math.h>

#include "tests/support/hard_values.h"

TestSuite(sparse_kernels, .timeout = 120);

enum { CASES = 12 };

static TestOperand integers(Shape shape) {
    return (TestOperand){view_row_major(DTYPE_I64, shape), ARENA_NEW(test_arena(), double, shape_count(shape))};
}

Test(sparse_kernels, sum_rows) {
    for (int r = 0; r < CASES; r++) {
        int64_t count = test_size(200), width = test_size(100), used = 0;
        TestOperand x[] = {test_input(FLOATS(count, width)), integers(SHAPE(count, 2)), integers(SHAPE(count + 1)),
                           test_output(FLOATS(count, width))};
        for (int64_t sum = 0; sum < count; sum++) {
            int64_t end = min64(used + test_size(DEEPEST_ROW_STACK), count);
            for (int64_t depth = 0; used < end; used++) {
                int64_t value = test_below(count), merges = used + 1 == end ? depth : test_below(depth + 1);
                x[SUM_ROWS_TERMS].values[2 * used] = (double)value;
                x[SUM_ROWS_TERMS].values[2 * used + 1] = (double)merges;
                depth += 1 - merges;
                for (int64_t i = 0; i < width; i++)
                    x[SUM_ROWS_SUMS].expected[sum * width + i] += x[SUM_ROWS_VALUES].values[value * width + i];
            }
            x[SUM_ROWS_STARTS].values[sum + 1] = (double)used;
        }
        expect_kernel_in_hard_cases(&(KernelCase){"SumRows", NULL, 3, 1, x, 1e-5, 1}, "case %d", r);
    }
}

// Rising, and then -1 for the last few.
static TestOperand some_rows(int64_t count, int64_t *table_rows) {
    TestOperand rows = integers(SHAPE(count));
    int64_t used = count - test_below(count / 3 + 1);
    *table_rows = 0;
    for (int64_t i = 0; i < count; i++) {
        *table_rows += test_size(20);
        rows.values[i] = i < used ? (double)(*table_rows - 1) : -1;
    }
    return rows;
}

Test(sparse_kernels, row_squares) {
    for (int r = 0; r < CASES; r++) {
        int64_t count = test_size(300), width = r ? test_size(200) : NORM_BLOCK + 3, table_rows;
        TestOperand x[] = {test_input(FLOATS(count, width)), some_rows(count, &table_rows),
                           test_output(view_row_major(DTYPE_F64, SHAPE(1)))};
        for (int64_t i = 0; i < count * width && x[ROW_SQUARES_ROWS].values[i / width] >= 0; i++)
            x[ROW_SQUARES_TOTAL].expected[0] += pow(x[ROW_SQUARES_SUMS].values[i], 2);
        expect_kernel_in_hard_cases(&(KernelCase){"RowSquares", NULL, 2, 1, x, 1e-6}, "case %d", r);
    }
}

static TestOperand kept_unless_changed(View view) {
    TestOperand operand = test_input(view);
    int64_t count = shape_count(view.shape);
    for (int64_t i = 0; i < count; i++) operand.values[i] = fabs(operand.values[i]);
    operand.expected = arena_copy(test_arena(), operand.values, (size_t)count * sizeof(double));
    return operand;
}

Test(sparse_kernels, update_rows) {
    const double rate = 0.125, clip = 0.75;
    for (int r = 0; r < CASES; r++) {
        bool is_adagrad = r % 2;
        UpdateParams params = {is_adagrad ? OPTIMIZER_ADAGRAD : OPTIMIZER_SGD, .eps = 1e-2, .gradient_scale = 0.5};
        int64_t count = test_size(60), width = test_size(100), table_rows;
        TestOperand rows = some_rows(count, &table_rows);
        TestOperand x[] = {{FLOATS(4), (double[]){rate, clip, 1, 1}},
                           test_input(FLOATS(count, width)),
                           rows,
                           kept_unless_changed(FLOATS(table_rows, width)),
                           kept_unless_changed(FLOATS(is_adagrad ? table_rows : 0, width))};
        for (int64_t i = 0; i < count * width && rows.values[i / width] >= 0; i++) {
            int64_t at = (int64_t)rows.values[i / width] * width + i % width;
            double step = clip * params.gradient_scale * x[UPDATE_ROWS_SUMS].values[i];
            if (is_adagrad) {
                x[UPDATE_ROWS_STATE].expected[at] += step * step;
                step /= sqrt(x[UPDATE_ROWS_STATE].expected[at]) + params.eps;
            }
            x[UPDATE_ROWS_WEIGHT].expected[at] -= rate * step;
        }
        expect_kernel_in_hard_cases(&(KernelCase){"UpdateRows", &params, 3, 2, x, 2e-6, 1}, "case %d", r);
    }
}
