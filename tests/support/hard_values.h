// tests/support/hard_values.h: operands on which a fast kernel is most likely to stray from the reference.
#pragma once

#include "tests/support/kernels.h"

// Seeded values of every magnitude, with many zeros of both signs, denormal numbers, infinities, NaNs, halves and ties.
TestOperand test_hard_input(View view);
