// Kernels that move, pick or order elements, against the reference's bits on random shapes and hard values.
#include <math.h>

#include "runtime/kernels/lookup.h"
#include "runtime/kernels/map.h"
#include "runtime/kernels/ordering.h"
#include "runtime/kernels/random.h"
#include "runtime/kernels/scatter.h"
#include "tests/support/hard_values.h"

TestSuite(indexing_kernels, .timeout = 120);

enum { ROUNDS = 30 };

static int64_t up_to(int64_t most) { return 1 + test_below(most); }
static DType any_number_type(void) { return test_below(3) ? DTYPE_F32 : DTYPE_I64; }
static DType any_type(void) { return test_below(5) ? any_number_type() : DTYPE_BOOL; }
static View any_layout(DType dtype, Shape shape) { return test_view(dtype, shape, (Layout)test_below(LAYOUT_COUNT)); }

static TestOperand indices_between(int64_t first, int64_t end, int64_t count) {
    TestOperand indices = test_input(INTEGERS(count));
    for (int64_t i = 0; i < count; i++) indices.values[i] = (double)(first + test_below(end - first));
    return indices;
}

static void expect_bits(const char *name, const void *params, int inputs, TestOperand *operands, int round) {
    expect_kernel(&(KernelCase){name, params, inputs, 1, operands, .only_bits = true}, "round %d", round);
}

Test(indexing_kernels, copy) {
    for (int round = 0; round < ROUNDS; round++) {
        DType dtype = any_type();
        Shape shape = SHAPE(up_to(4), up_to(50), up_to(50));
        TestOperand operands[] = {test_hard_input(any_layout(dtype, shape)), test_output(any_layout(dtype, shape))};
        expect_bits("Copy", NULL, 1, operands, round);
    }
}

Test(indexing_kernels, assemble) {
    enum { PIECES = 3 };
    AssembleParams *params = arena_allocate(test_arena(), sizeof *params + PIECES * sizeof(int64_t));
    for (int round = 0; round < ROUNDS; round++) {
        DType dtype = any_type();
        Shape shape = SHAPE(up_to(9), up_to(20), up_to(20));
        TestOperand operands[PIECES + 1];
        *params = (AssembleParams){.axis = test_below(shape.rank), .stride = up_to(2)};
        for (int i = 0; i < PIECES; i++) {
            shape.dims[params->axis] = up_to(12);
            operands[i] = test_hard_input(any_layout(dtype, shape));
            params->starts[i] = params->size + test_below(2);
            params->size = params->starts[i] + shape.dims[params->axis] * params->stride;
        }
        shape.dims[params->axis] = params->size;
        operands[PIECES] = test_output(view_row_major(dtype, shape));
        expect_bits("Assemble", params, PIECES, operands, round);
    }
}

Test(indexing_kernels, gather_and_its_gradient) {
    for (int round = 0; round < ROUNDS; round++) {
        DType dtype = any_type();
        int64_t outer = up_to(3), size = up_to(60), inner = up_to(70), count = up_to(90);
        Shape table = SHAPE(outer, size, inner), picked = SHAPE(outer, count, inner);
        TestOperand indices = indices_between(-size, size, count);
        TestOperand forward[] = {test_hard_input(view_row_major(dtype, table)), indices,
                                 test_output(view_row_major(dtype, picked))};
        expect_bits("Gather", &(LookupParams){1, size}, 2, forward, round);
        TestOperand backward[] = {test_hard_input(view_row_major(DTYPE_F32, picked)), indices,
                                  test_output(view_row_major(DTYPE_F32, table))};
        expect_bits("ScatterAdd", &(LookupParams){1, size}, 2, backward, round);
    }
}

Test(indexing_kernels, scatter) {
    for (int round = 0; round < ROUNDS; round++) {
        DType dtype = any_number_type();
        int64_t size = up_to(90), inner = up_to(70), count = up_to(90);
        View table = view_row_major(dtype, SHAPE(size, inner));
        TestOperand operands[] = {test_hard_input(table), indices_between(0, size, count),
                                  test_hard_input(view_row_major(dtype, SHAPE(count, inner))), test_output(table)};
        expect_bits("Scatter", &(ScatterParams){(ScatterKind)(round % (SCATTER_MIN + 1))}, 3, operands, round);
    }
}

Test(indexing_kernels, top_k) {
    for (int round = 0; round < ROUNDS; round++) {
        int64_t rows = up_to(20), length = up_to(200), k = up_to(length);
        TestOperand operands[] = {test_hard_input(view_row_major(any_number_type(), SHAPE(rows, length))),
                                  test_output(INTEGERS(rows, k))};
        expect_bits("TopK", &(TopKParams){k, round % 2}, 1, operands, round);
    }
}

// A long row of hard values would soon sum to NaN, so the long rows have plain ones.
Test(indexing_kernels, cum_sum) {
    for (int round = 0; round < ROUNDS; round++) {
        bool is_long = round % 3 == 0;
        View view = view_row_major(any_number_type(), is_long ? SHAPE(up_to(9), up_to(3000)) : SHAPE(200, up_to(9)));
        TestOperand operands[] = {is_long ? test_input(view) : test_hard_input(view), test_output(view)};
        expect_bits("CumSum", &(CumSumParams){round % 2, round / 2 % 2}, 1, operands, round);
    }
}

Test(indexing_kernels, dropout_mask) {
    for (int round = 0; round < ROUNDS; round++) {
        int64_t per_sample = up_to(3000);
        DropoutMaskParams params = {SHAPE(up_to(9), per_sample), per_sample, fabsf(*test_floats(1))};
        TestOperand operands[] = {test_hard_input(INTEGERS(RANDOM_SETTING_COUNT)), test_hard_input(INTEGERS(1)),
                                  test_output(view_row_major(DTYPE_BOOL, params.shape))};
        expect_bits("Keep", &params, 2, operands, round);
    }
}

Test(indexing_kernels, uniform) {
    for (int round = 0; round < ROUNDS; round++) {
        int64_t per_sample = up_to(3000);
        UniformParams params = {SHAPE(up_to(9), per_sample), round % 4 ? per_sample : 0};
        TestOperand operands[] = {test_hard_input(INTEGERS(RANDOM_SETTING_COUNT)), test_hard_input(INTEGERS(1)),
                                  test_output(view_row_major(DTYPE_F32, params.shape))};
        expect_bits("Uniform", &params, 2, operands, round);
    }
}
