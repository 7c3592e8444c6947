// tests/support/kernels.h: runs one kernel on every instruction set that this CPU has, on 1, 2 and 3 threads, and on
// the GPU of tests/support/gpu.h.
#pragma once

#include "runtime/device.h"
#include "tests/support/support.h"

// Values are listed in row-major order, whatever the view's type and strides.
typedef struct TestOperand {
    View view;
    double *values;                    // before the kernel runs; NULL for NaN
    double *expected;                  // after it; NULL where it must not change
    const struct TestOperand *lies_on; // an earlier operand of the same view, for an output written in place
} TestOperand;

typedef struct KernelCase {
    const char *name;
    const void *params;
    int input_count, output_count;
    TestOperand *operands; // inputs, then outputs
    double tolerance;      // times the larger of the expected magnitude and `scale`
    double scale;
    const char *fault; // words of the error that the launch must give, if any
    // Optional: sees what the device has prepared, which is NULL where the kernel has no work.
    void (*inspect)(const struct KernelCase *test, const void *prepared, const char *row);
    const void *context; // for that function
    bool only_bits;      // the outputs are compared with the reference's alone, and not with `expected`
    bool only_finite;    // the kernel promises its bits only where no infinity or NaN arises
    bool is_one_of_many; // each needs a GPU program of its own, so only some get one unless TUTTI_TEST_GPU is set
} KernelCase;

// Seeded values: floats in [-1, 1), integers in [-9, 9], or bools.
TestOperand test_input(View view);
// Expects zeros, until the caller fills in `expected`.
TestOperand test_output(View view);
// The largest finite magnitude that it expects, as a `scale` for sums that may cancel.
double test_largest(const TestOperand *output);
#define FLOATS(...) view_row_major(DTYPE_F32, SHAPE(__VA_ARGS__))
#define INTEGERS(...) view_row_major(DTYPE_I64, SHAPE(__VA_ARGS__))

typedef enum Layout { LAYOUT_ROW_MAJOR, LAYOUT_LAST_TWO_SWAPPED, LAYOUT_GAPS, LAYOUT_BACKWARD, LAYOUT_COUNT } Layout;
View test_view(DType dtype, Shape shape, Layout layout);

// All must give the reference kernel's bits, and nothing but the expected outputs may change. `row` names the case.
void expect_kernel(const KernelCase *test, const char *row, ...) PRINTF_LIKE(2, 3);
