// MatMul and attention against their defining sums.
#include "runtime/kernels/product.h"

#include <math.h>
#include <string.h>

#include "runtime/kernels/accumulate.h"
#include "tests/support/hard_values.h"

TestSuite(product, .timeout = 120);

typedef struct Sizes {
    int64_t batch, rows, depth, columns;
} Sizes;

// Repeats the first entry of an axis, as a broadcast does.
static void spread(TestOperand *operand, int axis) {
    Shape shape = operand->view.shape;
    int64_t inner = shape_span(shape, axis + 1, shape.rank);
    operand->view.strides[axis] = 0;
    for (int64_t i = 0; i < shape_count(shape); i++)
        operand->values[i] = operand->values[i - i / inner % shape.dims[axis] * inner];
}

static void multiply(Sizes n, const double *a, const double *b, double *c) {
    for (int64_t row = 0; row < n.batch * n.rows; row++)
        for (int64_t k = 0; k < n.depth; k++)
            for (int64_t j = 0; j < n.columns; j++)
                c[row * n.columns + j] += a[row * n.depth + k] * b[(row / n.rows * n.depth + k) * n.columns + j];
}

// `spread_axis` is broadcast in both inputs, unless it is negative.
static void check_matmul(Sizes n, Layout of_a, Layout of_b, int spread_axis) {
    TestOperand operands[] = {test_input(test_view(DTYPE_F32, SHAPE(n.batch, n.rows, n.depth), of_a)),
                              test_input(test_view(DTYPE_F32, SHAPE(n.batch, n.depth, n.columns), of_b)),
                              test_output(FLOATS(n.batch, n.rows, n.columns))};
    for (int i = 0; i < 2 && spread_axis >= 0; i++) spread(&operands[i], spread_axis);
    multiply(n, operands[0].values, operands[1].values, operands[2].expected);
    enum { QUICK = 1 << 18 }; // multiplications
    bool is_quick = n.batch * n.rows * n.depth * n.columns <= QUICK;
    (is_quick ? expect_kernel_in_hard_cases
              : expect_kernel)(&(KernelCase){"MatMul", NULL, 2, 1, operands, 1e-5, sqrt((double)n.depth)},
                               "%ld x [%ld,%ld,%ld], layouts %d and %d, spread %d", (long)n.batch, (long)n.rows,
                               (long)n.depth, (long)n.columns, of_a, of_b, spread_axis);
}

Test(product, matmul_reads_any_strides) {
    static const Sizes rows[] = {{1, 1, 1, 1},   {2, 3, 0, 5},    {3, 7, 5, 17}, {1, 1, 33, 70},
                                 {1, 29, 19, 1}, {2, 13, 16, 64}, {1, 5, 531, 9}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        for (Layout a = 0; a < LAYOUT_COUNT; a++)
            for (Layout b = 0; b < LAYOUT_COUNT; b++) check_matmul(rows[i], a, b, -1);
        for (int axis = 0; axis < 3; axis++) check_matmul(rows[i], LAYOUT_ROW_MAJOR, LAYOUT_ROW_MAJOR, axis);
    }
}

Test(product, matmul_in_parts) {
    static const Sizes rows[] = {{1, 131, 67, 65}, {1, 7, 270, 301}, {1, 278, 390, 140}};
    for (int i = 0; i < COUNT_OF(rows); i++)
        for (Layout a = 0; a <= LAYOUT_LAST_TWO_SWAPPED; a++)
            for (Layout b = 0; b <= LAYOUT_LAST_TWO_SWAPPED; b++) check_matmul(rows[i], a, b, -1);
}

Test(product, matmul_with_any_rows_left_over) {
    for (int rows = 1; rows <= 18; rows++)
        for (Layout a = 0; a <= LAYOUT_LAST_TWO_SWAPPED; a++) check_matmul((Sizes){1, rows, 21, 71}, a, 0, -1);
}

Test(product, few_rows_by_a_transposed_matrix) {
    static const Sizes rows[] = {{1, 8, 25, 27}, {1, 16, 401, 53}, {1, 48, 150, 299}, {1, 16, 48, 2403}};
    for (int i = 0; i < COUNT_OF(rows); i++)
        for (Layout a = 0; a < LAYOUT_COUNT; a++) check_matmul(rows[i], a, LAYOUT_LAST_TWO_SWAPPED, -1);
}

Test(product, many_rows_by_a_few_columns) {
    static const Sizes rows[] = {{1, 32, 16, 1}, {1, 131, 21, 1}, {2, 70, 40, 2}, {1, 65, 401, 4}};
    for (int i = 0; i < COUNT_OF(rows); i++)
        for (Layout b = 0; b < LAYOUT_COUNT; b++) check_matmul(rows[i], LAYOUT_ROW_MAJOR, b, -1);
}

Test(product, matmul_of_random_shapes) {
    for (int i = 0; i < 120; i++) {
        // One axis in turn is long enough for several cache blocks.
        Sizes n = {test_size(4), test_size(i % 3 == 0 ? 3000 : 40), test_size(i % 3 == 1 ? 3000 : 40),
                   test_size(i % 3 == 2 ? 3000 : 150)};
        Layout of_a = test_below(LAYOUT_COUNT), of_b = test_below(LAYOUT_COUNT);
        check_matmul(n, of_a, of_b, -1);
    }
    check_matmul((Sizes){1, 1543, 390, 3}, LAYOUT_LAST_TWO_SWAPPED, LAYOUT_ROW_MAJOR, -1);
}

Test(product, carries_chains_on_from_given_sums) {
    static const Sizes rows[] = {{1, 1, 1, 1}, {2, 3, 0, 5}, {3, 7, 5, 17}, {1, 131, 67, 65}, {1, 9, 800, 70}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        for (Layout layout = 0; layout <= LAYOUT_LAST_TWO_SWAPPED; layout++) {
            const Sizes n = rows[i];
            TestOperand x[] = {test_input(test_view(DTYPE_F32, SHAPE(n.batch, n.rows, n.depth), layout)),
                               test_input(test_view(DTYPE_F32, SHAPE(n.batch, n.depth, n.columns), layout)),
                               test_input(FLOATS(n.batch, n.rows, n.columns)),
                               test_input(FLOATS(n.batch, n.rows, n.columns))};
            size_t bytes = (size_t)(n.batch * n.rows * n.columns) * sizeof(double);
            x[MATMUL_ONWARD_C].values = x[MATMUL_ONWARD_SUMS].values;
            x[MATMUL_ONWARD_C].expected = arena_copy(test_arena(), x[MATMUL_ONWARD_SUMS].values, bytes);
            multiply(n, x[MATMUL_ONWARD_A].values, x[MATMUL_ONWARD_B].values, x[MATMUL_ONWARD_C].expected);
            expect_kernel(&(KernelCase){"MatMulOnward", NULL, 3, 1, x, 1e-5, sqrt((double)n.depth + 1)},
                          "row %d, layout %d", i, layout);
        }
    }
}

// Clears the rows of a matrix that would pad samples of these lengths to 100.
static void pad_samples(TestOperand *matrix, bool is_transposed) {
    static const int64_t lengths[] = {0, 90, 41, 100, 13};
    const int64_t columns = matrix->view.shape.dims[1];
    for (int64_t i = 0; i < shape_count(matrix->view.shape); i++) {
        const int64_t row = is_transposed ? i % columns : i / columns;
        if (row % 100 >= lengths[row / 100]) matrix->values[i] = i % 7 ? 0.0 : -0.0;
    }
}

// With `poison` above 0, that element of the operand without the zeros is infinite, and must spread as it would anyway.
static void check_padded(const char *kernel, Sizes n, bool sums_rows, int padded, int64_t poison) {
    const bool accumulates = !strcmp(kernel, "MatMulAccumulate"), has_sums = strcmp(kernel, "MatMul") != 0;
    TestOperand x[] = {
        test_input(test_view(DTYPE_F32, SHAPE(n.rows, n.depth), sums_rows ? LAYOUT_LAST_TWO_SWAPPED : 0)),
        test_input(FLOATS(n.depth, n.columns)), test_input(FLOATS(n.rows, n.columns)),
        test_input(FLOATS(n.rows, n.columns))};
    pad_samples(&x[padded], sums_rows && padded == MATMUL_A);
    if (poison) x[1 - padded].values[poison] = INFINITY;
    TestOperand *c = &x[has_sums ? 3 : 2];
    c->expected = test_output(c->view).expected;
    if (has_sums) c->values = x[2].values;
    if (has_sums) memcpy(c->expected, c->values, (size_t)(n.rows * n.columns) * sizeof(double));
    double accumulation[ACCUMULATION_STRIDE + 1] = {[ACCUMULATION_COUNT] = 1};
    if (accumulates) x[2] = (TestOperand){INTEGERS(3), accumulation};
    multiply(n, x[0].values, x[1].values, c->expected);
    expect_kernel(&(KernelCase){kernel, NULL, has_sums ? 3 : 2, 1, x, 1e-5, sqrt((double)n.depth), .only_bits = poison},
                  "%s, with zeros in operand %d and infinity at %ld", sums_rows ? "dw" : "dx", padded, (long)poison);
}

Test(product, passes_over_the_zeros_of_a_padded_batch) {
    const Sizes dx = {1, 497, 260, 131}, dw = {1, 257, 497, 133}, shallow = {1, 343, 380, 129};
    check_padded("MatMul", dx, false, MATMUL_A, 0);
    check_padded("MatMul", dx, false, MATMUL_A, 77);
    check_padded("MatMul", dw, true, MATMUL_A, 0);
    check_padded("MatMul", dw, true, MATMUL_A, 50 * dw.columns + 132);
    check_padded("MatMul", dw, true, MATMUL_B, 256 * dw.depth + 270);
    check_padded("MatMulOnward", dw, true, MATMUL_B, 0);
    check_padded("MatMulAccumulate", shallow, true, MATMUL_A, 0);
}

static void check_accumulated(Sizes n, Layout of_a, int64_t target, int64_t count) {
    enum { BUFFERS = 4 };
    int64_t length = n.rows * n.columns, stride = length + 3;
    double accumulation[] = {[ACCUMULATION_TARGET] = (double)target,
                             [ACCUMULATION_COUNT] = (double)count,
                             [ACCUMULATION_STRIDE] = (double)stride};
    TestOperand x[] = {test_input(test_view(DTYPE_F32, SHAPE(n.rows, n.depth), of_a)),
                       test_input(FLOATS(n.depth, n.columns)),
                       {INTEGERS(3), accumulation},
                       test_input(FLOATS(BUFFERS, stride))};
    double *stack = x[3].expected = arena_copy(test_arena(), x[3].values, BUFFERS * (size_t)stride * sizeof *stack);
    double *sum = stack + target * stride, *last = sum + max64(count - 1, 0) * stride;
    if (!count) memset(sum, 0, (size_t)length * sizeof *sum);
    multiply(n, x[0].values, x[1].values, last);
    for (int64_t buffer = 1; buffer < count; buffer++)
        for (int64_t i = 0; i < length; i++) sum[i] += sum[buffer * stride + i];
    expect_kernel_in_hard_cases(&(KernelCase){"MatMulAccumulate", NULL, 3, 1, x, 1e-5, sqrt((double)n.depth)},
                                "[%ld,%ld,%ld] and %ld buffers", (long)n.rows, (long)n.depth, (long)n.columns,
                                (long)count);
}

Test(product, is_added_to_a_stack_of_sums) {
    static const Sizes rows[] = {
        {1, 1, 1, 1}, {1, 13, 5, 21}, {1, 70, DEEPEST_ACCUMULATED_PRODUCT, 45}, {1, 130, 9, 67}};
    for (int i = 0; i < COUNT_OF(rows); i++)
        for (int count = 0; count < 4; count++)
            check_accumulated(rows[i], count % 2 ? LAYOUT_LAST_TWO_SWAPPED : 0, 1, count);
}

Test(product, of_random_shape_is_added_to_a_stack_of_sums) {
    for (int i = 0; i < 24; i++) {
        Sizes n = {1, test_size(40), test_size(1500), test_size(100)};
        check_accumulated(n, test_below(LAYOUT_COUNT), i % 2, i / 2 % 4);
    }
    // Deeper than a cache block, and taller or wider than the sums that can wait.
    check_accumulated((Sizes){1, 391, 400, 2}, LAYOUT_ROW_MAJOR, 0, 1);
    check_accumulated((Sizes){1, 2, 400, 391}, LAYOUT_ROW_MAJOR, 0, 2);
}

// To eight significant bits, ties to even.
static double *as_bfloat16(const TestOperand *x) {
    double *rounded = ARENA_NEW(test_arena(), double, shape_count(x->view.shape));
    for (int64_t i = 0; i < shape_count(x->view.shape); i++) {
        int exponent;
        double fraction = frexp(x->values[i], &exponent);
        rounded[i] = ldexp(nearbyint(256 * fraction), exponent - 8);
    }
    return rounded;
}

Test(product, bfloat16_rounds_the_inputs_and_not_the_sums) {
    static const Sizes rows[] = {{1, 1, 1, 1}, {1, 7, 33, 5}, {1, 301, 9, 263}, {1, 3, 70, 530}};
    for (int i = 0; i < COUNT_OF(rows) * LAYOUT_COUNT; i++) {
        Sizes n = rows[i / LAYOUT_COUNT];
        TestOperand x[] = {
            test_input(test_view(DTYPE_F32, SHAPE(n.rows, n.depth), i % LAYOUT_COUNT)),
            test_input(test_view(DTYPE_F32, SHAPE(n.depth, n.columns), (i + i / LAYOUT_COUNT) % LAYOUT_COUNT)),
            test_output(FLOATS(n.rows, n.columns))};
        multiply(n, as_bfloat16(&x[0]), as_bfloat16(&x[1]), x[2].expected);
        expect_kernel_in_hard_cases(&(KernelCase){"MatMulBf16", NULL, 2, 1, x, 1e-5, sqrt((double)n.depth)}, "row %d",
                                    i);
    }
}

typedef struct Attention {
    int64_t heads, queries, keys, width, value_width;
    AttentionParams params;
    Layout layout; // of q, k and v
} Attention;

// In the order of the gradient's operands.
enum { DY, Y, STATISTICS, Q, K, V, MASK, KEEP, DQ, DK, DV, OPERANDS };

// The query's weights on the keys, and its statistics: the largest score, and 1 over the sum of exponentials.
static void weigh(const Attention *n, const TestOperand *x, int64_t query, double *p) {
    const double *q = x[Q].values + query * n->width, *k = x[K].values + query / n->queries * n->keys * n->width;
    double largest = -INFINITY, total = 0;
    for (int64_t key = 0; key < n->keys; key++) {
        p[key] = n->params.masked ? x[MASK].values[query * n->keys + key] : 0;
        for (int64_t i = 0; i < n->width; i++) p[key] += n->params.scale * q[i] * k[key * n->width + i];
        if (n->params.causal && key > query % n->queries) p[key] = -INFINITY;
        largest = fmax(largest, p[key]);
    }
    if (isinf(largest)) largest = 0;
    for (int64_t key = 0; key < n->keys; key++) total += p[key] = exp(p[key] - largest);
    double inverse = total > 0 ? 1 / total : 0;
    for (int64_t key = 0; key < n->keys; key++) p[key] *= inverse;
    x[STATISTICS].expected[2 * query] = largest;
    x[STATISTICS].expected[2 * query + 1] = inverse;
}

static bool has_dropout(const Attention *n) { return n->params.dropout_scale != 0; }

static void attend(const Attention *n, const TestOperand *x, int64_t query, const double *p) {
    int64_t first = query / n->queries * n->keys, width = n->width, value_width = n->value_width;
    const double *dy = x[DY].values + query * value_width;
    double *y = x[Y].expected + query * value_width;
    double *factors = ARENA_NEW(test_arena(), double, n->keys), *kept = ARENA_NEW(test_arena(), double, n->keys);
    for (int64_t key = 0; key < n->keys; key++) {
        factors[key] = has_dropout(n) ? x[KEEP].values[query * n->keys + key] * n->params.dropout_scale : 1;
        kept[key] = p[key] * factors[key];
    }
    multiply((Sizes){1, 1, n->keys, value_width}, kept, x[V].values + first * value_width, y);
    for (int64_t key = first; key < first + n->keys; key++, p++) {
        double slope = 0, factor = factors[key - first];
        for (int64_t i = 0; i < value_width; i++) {
            slope += *p * n->params.scale * dy[i] * (factor * x[V].values[key * value_width + i] - y[i]);
            x[DV].expected[key * value_width + i] += *p * factor * dy[i];
        }
        for (int64_t i = 0; i < width; i++) {
            x[DQ].expected[query * width + i] += slope * x[K].values[key * width + i];
            x[DK].expected[key * width + i] += slope * x[Q].values[query * width + i];
        }
    }
}

// Rows are contiguous, but the heads interleave.
static View interleaved(Shape shape) { return view_dense(DTYPE_F32, shape, (AxisOrder){{1, 0, 2, 3, 4, 5, 6, 7}}); }

static void make_operands(const Attention *n, TestOperand *x) {
    const Shape shapes[] = {SHAPE(n->heads, n->queries, n->width), SHAPE(n->heads, n->keys, n->width),
                            SHAPE(n->heads, n->keys, n->value_width)};
    for (int i = 0; i < 3; i++) {
        x[Q + i] = test_input(test_view(DTYPE_F32, shapes[i], n->layout));
        x[DQ + i] = test_output(interleaved(shapes[i]));
    }
    x[DY] = test_input(interleaved(SHAPE(n->heads, n->queries, n->value_width)));
    x[Y] = test_output(x[DY].view);
    x[STATISTICS] = test_output(FLOATS(n->heads, n->queries, 2));
    x[MASK] = test_input(FLOATS(n->heads, n->queries, n->keys));
    for (int64_t i = 0; i < shape_count(x[MASK].view.shape); i++)
        if (i / n->keys == 1 || !test_below(4)) x[MASK].values[i] = -INFINITY; // the second query sees nothing
    spread(&x[MASK], 0);
    x[KEEP] = test_input(view_row_major(DTYPE_BOOL, x[MASK].view.shape));
}

static bool is_given(const Attention *n, int operand) {
    if (operand == MASK) return n->params.masked;
    return operand != KEEP || has_dropout(n);
}

static void check_attention(const Attention *n, int row) {
    TestOperand x[OPERANDS], operands[OPERANDS];
    make_operands(n, x);
    double *p = ARENA_NEW(test_arena(), double, n->keys);
    for (int64_t query = 0; query < n->heads * n->queries; query++) {
        weigh(n, x, query, p);
        attend(n, x, query, p);
    }
    int inputs = 0, count = 0;
    for (int i = Q; i <= KEEP; i++)
        if (is_given(n, i)) operands[inputs++] = x[i];
    for (int i = 0; i < 2; i++) operands[inputs + i] = x[Y + i];
    expect_kernel_in_hard_cases(
        &(KernelCase){"Attention", &n->params, inputs, 2, operands, 1e-5, 1, .only_finite = n->params.causal}, "row %d",
        row);
    for (int i = Y; i <= STATISTICS; i++) x[i] = (TestOperand){x[i].view, x[i].expected};
    for (int i = 0; i < OPERANDS; i++)
        if (is_given(n, i)) operands[count++] = x[i];
    expect_kernel_in_hard_cases(&(KernelCase){"AttentionGradient", &n->params, count - 3, 3, operands, 1e-5, 1,
                                              .only_finite = n->params.causal},
                                "row %d", row);
}

Test(product, attention_and_its_gradient) {
    static const Attention rows[] = {
        {1, 1, 1, 1, 1, {1}},
        {3, 5, 7, 3, 9, {0.5F}, LAYOUT_GAPS},
        {2, 53, 17, 17, 5, {0.3F, .masked = true}, LAYOUT_LAST_TWO_SWAPPED},
        {2, 101, 101, 8, 8, {0.4F, .causal = true}},
        {2, 7, 70, 5, 66, {1, .causal = true, .masked = true}, LAYOUT_BACKWARD},
        {1, 97, 9, 67, 3, {0.2F, .causal = true}, LAYOUT_LAST_TWO_SWAPPED},
        {1, 3, 530, 4, 2, {2, .masked = true}},
        {2, 3, 0, 4, 2, {1}},
        {3, 5, 7, 3, 9, {0.5F, .dropout_scale = 2}, LAYOUT_GAPS},
        {2, 101, 101, 8, 8, {0.4F, .causal = true, .dropout_scale = 1.25F}},
        {2, 53, 70, 17, 5, {0.3F, .masked = true, .dropout_scale = 1.5F}, LAYOUT_LAST_TWO_SWAPPED},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) check_attention(&rows[i], i);
}

Test(product, attention_of_random_shapes) {
    for (int i = 0; i < 40; i++) {
        Attention n = {test_size(3), test_size(200), test_size(200), test_size(70), test_size(70)};
        n.params = (AttentionParams){0.3F, .causal = i % 2, .masked = i / 2 % 2, .dropout_scale = i / 4 % 2 ? 1.1F : 0};
        n.layout = test_below(LAYOUT_COUNT);
        check_attention(&n, i);
    }
    // Sums of more than one block: over the keys, and over a value.
    check_attention(&(Attention){1, 4, 2100, 3, 5, {1, .masked = true}}, -1);
    check_attention(&(Attention){1, 3, 4, 2, 1100, {0.05F}}, -2);
}
