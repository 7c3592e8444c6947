#include "tests/support/hard_values.h"

#include <float.h>
#include <math.h>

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
