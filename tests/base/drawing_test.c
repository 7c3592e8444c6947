// Drawn tensors against their distributions.
#include <math.h>

#include "base/tensor_ref.h"
#include "tests/support/support.h"

TestSuite(drawing, .timeout = 60);

enum { COUNT = 100001 };

static float *drawn(Drawing drawing, int64_t first, int64_t count) {
    float *values = ARENA_NEW(test_arena(), float, count);
    assert_ok(
        tensor_ref_read(&(TensorRef){DTYPE_F32, SHAPE(COUNT), .drawing = &drawing}, first, count, DTYPE_F32, values));
    return values;
}

static double share_below(const float *values, double limit) {
    double count = 0;
    for (int i = 0; i < COUNT; i++) count += values[i] < limit;
    return count / COUNT;
}

static double mean_product(const float *a, const float *b, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += (double)a[i] * b[i];
    return sum / count;
}

Test(drawing, follows_its_distribution) {
    const float *normal = drawn((Drawing){DISTRIBUTION_NORMAL, 2, 1}, 0, COUNT);
    const float *uniform = drawn((Drawing){DISTRIBUTION_UNIFORM, 3, 1}, 0, COUNT);
    for (int limit = -7; limit <= 7; limit++) {
        double of_normal = erfc(-limit / (2 * M_SQRT2)) / 2, of_uniform = fmin(fmax((limit + 3) / 6.0, 0), 1);
        cr_expect_leq(fabs(share_below(normal, limit) - of_normal), 4 * sqrt(of_normal * (1 - of_normal) / COUNT));
        cr_expect_leq(fabs(share_below(uniform, limit) - of_uniform), 4 * sqrt(of_uniform * (1 - of_uniform) / COUNT));
    }
    cr_expect_eq(drawn((Drawing){DISTRIBUTION_CONSTANT, -1.5, 1}, 7, 1)[0], -1.5F);
}

Test(drawing, neighbours_and_keys_are_unrelated) {
    const float *one = drawn((Drawing){DISTRIBUTION_NORMAL, 1, 1}, 0, COUNT);
    const float *other = drawn((Drawing){DISTRIBUTION_NORMAL, 1, 2}, 0, COUNT);
    cr_expect_lt(fabs(mean_product(one, other, COUNT)), 4 / sqrt(COUNT));
    for (int gap = 1; gap <= 4; gap++) cr_expect_lt(fabs(mean_product(one, one + gap, COUNT - gap)), 4 / sqrt(COUNT));
}

Test(drawing, a_slice_is_part_of_the_whole) {
    Drawing drawing = {DISTRIBUTION_NORMAL, 1, 9};
    const float *whole = drawn(drawing, 0, COUNT);
    for (int round = 0; round < 20; round++) {
        int64_t first = test_below(COUNT / 2), count = test_size(COUNT / 2);
        cr_expect_arr_eq(drawn(drawing, first, count), whole + first, (size_t)count * sizeof *whole);
    }
}
