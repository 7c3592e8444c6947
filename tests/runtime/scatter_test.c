// The scatter kernel against a plain loop, on tables large enough to be shared among threads.
#include "runtime/kernels/scatter.h"

#include <math.h>

#include "tests/support/kernels.h"

TestSuite(scatter_kernel, .timeout = 60);

// Rounds to a float, which holds the integers of this test exactly.
static double updated(ScatterKind kind, double old, double update) {
    switch (kind) {
    case SCATTER_ADD: return (float)(old + update);
    case SCATTER_MULTIPLY: return (float)(old * update);
    case SCATTER_MAX: return fmax(old, update);
    case SCATTER_MIN: return fmin(old, update);
    default: return update;
    }
}

static void check_scatter(ScatterKind kind, DType dtype, int64_t size, int64_t inner, int64_t count) {
    View whole = view_row_major(dtype, SHAPE(size, inner));
    TestOperand table = test_input(whole), rows = test_input(INTEGERS(count)), y = test_output(whole);
    TestOperand updates = test_input(view_row_major(dtype, SHAPE(count, inner)));
    for (int64_t i = 0; i < size * inner; i++) y.expected[i] = table.values[i];
    for (int64_t i = 0; i < count; i++) rows.values[i] = (double)test_below(size);
    for (int64_t i = 0; i < count * inner; i++) {
        double *element = &y.expected[(int64_t)rows.values[i / inner] * inner + i % inner];
        *element = updated(kind, *element, updates.values[i]);
    }
    expect_kernel(&(KernelCase){"Scatter", &(ScatterParams){kind}, 3, 1, (TestOperand[]){table, rows, updates, y}},
                  "kind %d of %s%s", kind, dtype_name(dtype), shape_text(whole.shape).chars);
}

Test(scatter_kernel, every_kind_on_floats_and_integers) {
    for (ScatterKind kind = SCATTER_REPLACE; kind <= SCATTER_MIN; kind++) {
        check_scatter(kind, DTYPE_F32, 100, 150, 70);
        check_scatter(kind, DTYPE_I64, 100, 150, 70);
    }
}

Test(scatter_kernel, adds_in_order_on_any_number_of_threads) {
    check_scatter(SCATTER_ADD, DTYPE_F32, 1000, 7, 5000);
    check_scatter(SCATTER_ADD, DTYPE_F32, 2, 1, 40000); // fewer rows than threads
}
