// The host's float64 functions, against the C library's more precise ones.
#include "base/elementary.h"

#include <math.h>
#include <stdlib.h>

#include "tests/support/support.h"

TestSuite(elementary, .timeout = 60);

static double uniform(void) { return (double)test_below(1L << 53) * 0x1p-52 - 1; }
static double ulps_from(double got, long double truth) {
    return (double)ldexpl(fabsl(got - truth), 52 - ilogbl(truth));
}

Test(elementary, sin_and_cos) {
    for (int i = 0; i < 30000; i++) {
        double x = i % 4 ? ldexp(uniform(), 20 - (int)test_below(30)) : (i + 1) * M_PI_2;
        if (ulps_from(elementary_sin(x), sinl(x)) > 2) cr_assert_fail("sin(%a)", x);
        if (ulps_from(elementary_cos(x), cosl(x)) > 2) cr_assert_fail("cos(%a)", x);
    }
    cr_expect(elementary_cos(0) == 1 && elementary_cos(M_PI) == -1 && signbit(elementary_sin(-0.0)));
    cr_expect(isnan(elementary_sin(INFINITY)) && isnan(elementary_cos(NAN)) && isnan(elementary_sin(0x1p20)));
}

Test(elementary, power) {
    for (int i = 0; i < 30000; i++) {
        double x = 1 + ldexp(uniform(), -(int)test_below(30));
        int64_t n = (int64_t)(600 * uniform() / log(x));
        if (ulps_from(elementary_power(x, n), powl(x, (long double)n)) > 1) cr_assert_fail("%a^%ld", x, (long)n);
    }
    static const struct {
        double x;
        int64_t n;
        double power;
    } rows[] = {{0, 0, 1},      {0, 5, 0},           {0, -1, INFINITY},     {-3, 3, -27},      {2, -10, 0x1p-10},
                {10, 22, 1e22}, {10, 400, INFINITY}, {0.999, INT64_MAX, 0}, {2, INT64_MIN, 0}, {1, INT64_MAX, 1}};
    for (int i = 0; i < COUNT_OF(rows); i++)
        cr_expect_eq(elementary_power(rows[i].x, rows[i].n), rows[i].power, "row %d", i);
}

Test(elementary, real_power) {
    for (int i = 0; i < 10000; i++) {
        double x = ldexp(1.5 + uniform() / 2, (int)test_below(40) - 20), y = 4 * uniform();
        if (fabsl(elementary_real_power(x, y) / powl(x, y) - 1) > 1e-13) cr_assert_fail("%a to the %a", x, y);
    }
}

Test(elementary, log10) {
    for (int i = 0; i < 30000; i++) {
        double x = ldexp(1.5 + uniform() / 2, i % 2 ? (int)test_below(2090) - 1070 : (int)test_below(4) - 2);
        if (ulps_from(elementary_log10(x), log10l(x)) > 4) cr_assert_fail("log10(%a)", x);
    }
    cr_expect(elementary_log10(0) == -INFINITY && elementary_log10(INFINITY) == INFINITY &&
              isnan(elementary_log10(-1)));
}

Test(elementary, powers_of_ten) {
    for (int n = -100; n <= 100; n++) {
        double power = strtod(arena_format(test_arena(), "1e%d", n), NULL);
        cr_expect_eq(elementary_log10(power), n);
        cr_expect_eq(elementary_power_of_ten(power), power, "1e%d", n);
        cr_expect_eq(elementary_power_of_ten(9.99 * power), power, "9.99e%d", n);
    }
}
