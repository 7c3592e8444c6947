// tests/support/hard_values.h: operands on which a fast kernel is most likely to stray from the reference.
#pragma once

#include "tests/support/kernels.h"

// Seeded values of every magnitude, with many zeros of both signs, denormal numbers, infinities, NaNs, halves and ties.
TestOperand test_hard_input(View view);

// As expect_kernel, and then again with other floats, comparing only with the reference: floats so small that products
// or sums underflow, zeros of both signs, and those of test_hard_input. With `only_finite`, it leaves out the last.
void expect_kernel_in_hard_cases(const KernelCase *test, const char *row, ...) PRINTF_LIKE(2, 3);
