#include "tests/support/hard_values.h"

#include <float.h>
#include <math.h>

#include "base/text.h"
#include "runtime/kernels/functions.h"

static double hard_float(float uniform) {
    static const float edges[] = {0, 1, FLT_TRUE_MIN, FLT_MIN / 2, FLT_MIN, FLT_MAX, INFINITY, NAN, 0x1p23F, 0x1p63F};
    switch (test_below(6)) {
    case 0: return copysignf(edges[test_below(COUNT_OF(edges))], uniform);
    case 1: return float_of_bits((unsigned)test_random());
    case 2: return rintf(8 * uniform) / 2;
    case 3: return 100 * uniform;
    default: return 4 * uniform;
    }
}

static double hard_integer(double small) {
    static const double edges[] = {-1, 0, 1, -0x1p63, 0x1p62, 0x1p32};
    switch (test_below(4)) {
    case 0: return edges[test_below(COUNT_OF(edges))];
    case 1: return (double)(test_below(1L << 53) - (1L << 52));
    default: return small;
    }
}

TestOperand test_hard_input(View view) {
    TestOperand input = test_input(view);
    for (int64_t i = 0; i < shape_count(view.shape); i++) {
        if (view.dtype == DTYPE_F32) input.values[i] = hard_float((float)input.values[i]);
        if (view.dtype == DTYPE_I64) input.values[i] = hard_integer(input.values[i]);
    }
    return input;
}

// A long sum of hard floats is nearly always NaN, so most kinds of case have few or none.
typedef enum Hardship { TINY_PRODUCTS, TINY_SUMS, MOSTLY_ZEROS, A_FEW_HARD, ALL_HARD, HARDSHIP_COUNT } Hardship;

static double *harder_values(const TestOperand *operand, Hardship hardship) {
    int64_t count = shape_count(operand->view.shape);
    double *values = ARENA_NEW(test_arena(), double, count);
    const float *uniform = test_floats(count);
    for (int64_t i = 0; i < count; i++) {
        values[i] = operand->values[i];
        if (hardship == TINY_PRODUCTS) values[i] = ldexp(uniform[i], -62);
        if (hardship == TINY_SUMS) values[i] = ldexp(uniform[i], -124);
        if (hardship == MOSTLY_ZEROS && test_below(8)) values[i] = copysign(0, uniform[i] - 0.8);
        if (hardship == ALL_HARD || (hardship == A_FEW_HARD && test_below(count) < 8))
            values[i] = hard_float(uniform[i]);
    }
    return values;
}

void expect_kernel_in_hard_cases(const KernelCase *test, const char *row, ...) {
    Text label = {0};
    va_list arguments;
    va_start(arguments, row);
    text_add_list(&label, row, arguments);
    va_end(arguments);
    expect_kernel(test, "%s", label.chars);
    int count = test->input_count + test->output_count;
    KernelCase harder = *test;
    harder.only_bits = true;
    harder.operands = arena_copy(test_arena(), test->operands, (size_t)count * sizeof(TestOperand));
    Hardship end = test->only_finite ? A_FEW_HARD : HARDSHIP_COUNT;
    for (Hardship hardship = 0; hardship < end; hardship++) {
        for (int i = 0; i < count; i++) {
            const TestOperand *given = &test->operands[i];
            if (given->lies_on) harder.operands[i].lies_on = harder.operands + (given->lies_on - test->operands);
            if (given->values && given->view.dtype == DTYPE_F32)
                harder.operands[i].values = harder_values(given, hardship);
        }
        expect_kernel(&harder, "%s, hardship %d", label.chars, hardship);
    }
    text_free(&label);
}
