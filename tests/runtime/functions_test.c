// The scalar float32 functions, against the C library's float64 ones. map_test.c holds the vector ones to their bits.
#include "runtime/kernels/functions.h"

#include <float.h>

#include "tests/support/support.h"

TestSuite(functions, .timeout = 120);

enum { MOST_ULP = 4 };

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double softplus(double x) { return x > 50 ? x : log1p(exp(x)); }
static double normal_cdf(double x) { return erfc(-x * M_SQRT1_2) / 2; }
static double gelu(double x) { return x * normal_cdf(x); }
static double gelu_slope(double x) { return normal_cdf(x) + x * exp(-x * x / 2) / sqrt(2 * M_PI); }
static double gelu_gate(double x) { return (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2; }
static double gelu_tanh(double x) { return x * gelu_gate(x); }

static double gelu_tanh_slope(double x) {
    return gelu_gate(x) * (1 + x * (1 - gelu_gate(x)) * 2 * sqrt(2 / M_PI) * (1 + 3 * 0.044715 * x * x));
}

// Whose last place counts, where the result's is smaller.
typedef enum Unit { OF_RESULT, OF_ARGUMENT, OF_ONE } Unit;

typedef struct Function {
    const char *name;
    float (*ours)(float);
    double (*truth)(double);
    Unit unit;
} Function;

#define NAMED(name) #name, scalar_##name, name
static const Function functions[] = {
    {NAMED(exp)},
    {NAMED(log)},
    {NAMED(sin)},
    {NAMED(cos)},
    {NAMED(tan)},
    {NAMED(asin)},
    {NAMED(acos)},
    {NAMED(atan)},
    {NAMED(sinh)},
    {NAMED(cosh)},
    {NAMED(tanh)},
    {NAMED(asinh)},
    {NAMED(acosh)},
    {NAMED(atanh)},
    {NAMED(erf)},
    {NAMED(sigmoid)},
    {NAMED(softplus)},
    {NAMED(gelu), OF_ARGUMENT},
    {NAMED(gelu_slope), OF_ONE},
    {NAMED(gelu_tanh), OF_ARGUMENT},
    {NAMED(gelu_tanh_slope), OF_ONE},
};

// A device flushes denormal results to zero, and this process does not. So here any such result is as good as another.
static bool is_close(float got, double truth, double least_scale) {
    if (isnan(truth) || isnan(got)) return isnan(truth) && isnan(got);
    if (least_scale == 0 && !signbit(got) != !signbit(truth)) return false;
    if (got == (float)truth) return true;
    if (truth == 0 && least_scale == 0) return false;
    if (fabs(truth) < FLT_MIN && fabsf(got) < FLT_MIN) return true;
    return isfinite(truth) && fabs(got - truth) <= ldexp(MOST_ULP, ilogb(fmax(fabs(truth), least_scale)) - 23);
}

static void check_both_signs(float size) {
    for (const Function *f = functions; f < functions + COUNT_OF(functions); f++) {
        for (int sign = -1; sign <= 1; sign += 2) {
            float x = copysignf(size, (float)sign);
            double least_scale = f->unit == OF_ARGUMENT ? size : f->unit == OF_ONE;
            if (!is_close(f->ours(x), f->truth(x), least_scale))
                cr_assert_fail("%s(%.9g) is %.9g, not %.9g", f->name, x, f->ours(x), f->truth(x));
        }
    }
}

static void check_sizes(float least, float end, unsigned count) {
    unsigned step = (bits_of_float(end) - bits_of_float(least)) / count;
    for (unsigned i = 0; i < count; i++)
        check_both_signs(float_of_bits(bits_of_float(least) + i * step + (unsigned)test_below(step)));
}

Test(functions, are_accurate_at_every_magnitude) {
    check_sizes(FLT_MIN, INFINITY, 20000);
    check_sizes(0.01F, 100, 40000);
    check_sizes(86, 90, 2000); // where exponentials overflow and vanish
}

Test(functions, are_accurate_where_their_formulas_change) {
    static const float edges[] = {0.5F,       TANH_NEAR_ZERO, ERF_NEAR_ZERO,         1,         87.336544F, 88,
                                  88.722839F, 89.415985F,     HYPERBOLA_IS_STRAIGHT, HUGE_ANGLE};
    for (int i = 0; i < COUNT_OF(edges); i++)
        for (int offset = -50; offset <= 50; offset++)
            check_both_signs(float_of_bits(bits_of_float(edges[i]) + offset));
}

// There, nearly all the digits of an angle cancel.
Test(functions, are_accurate_near_quarter_turns) {
    for (int turns = 1; turns < 3000; turns++) check_both_signs((float)(turns * M_PI_2));
    for (int i = 0; i < 3000; i++) check_both_signs((float)((double)test_below(1 << 21) * M_PI_2));
    check_both_signs(16367173 * 0x1p72F); // the float that is nearest to one
}

Test(functions, follow_the_c_standard_on_special_values) {
    static const float sizes[] = {0, FLT_MIN, FLT_MAX, INFINITY, NAN};
    for (int i = 0; i < COUNT_OF(sizes); i++) check_both_signs(sizes[i]);
}

static void check_power(float x, float y) {
    double truth = pow((double)x, (double)y);
    if (!is_close(scalar_pow(x, y), truth, 0))
        cr_assert_fail("pow(%.9g, %.9g) is %.9g, not %.9g", x, y, scalar_pow(x, y), truth);
}

Test(functions, pow_follows_the_c_standard_on_special_values) {
    static const float sizes[] = {0, FLT_MIN, 0.5F, 1, 1.5F, 2, 3, 0x1p23F + 1, 0x1p24F + 2, FLT_MAX, INFINITY, NAN};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        for (int j = 0; j < COUNT_OF(sizes); j++) {
            check_power(sizes[i], sizes[j]);
            check_power(sizes[i], -sizes[j]);
            check_power(-sizes[i], sizes[j]);
            check_power(-sizes[i], -sizes[j]);
        }
    }
}

// Half of the bases are near 1, where the exponent can be largest. The results cover the whole range, and a bit more.
Test(functions, pow_is_accurate) {
    for (int i = 0; i < 50000; i++) {
        const float *uniform = test_floats(2);
        float x = i % 2 ? exp2f(126 * uniform[0]) : 1 + ldexpf(uniform[0], -1 - (int)test_below(23));
        float y = 135 * uniform[1] / log2f(x);
        check_power(x, y);
        check_power(-x, rintf(y));
    }
}

Test(functions, whole_powers_of_small_integers_are_exact) {
    for (int base = -40; base <= 40; base++) {
        int64_t power = 1;
        for (int exponent = 0; exponent < 25 && labs(power) <= 1 << 24; exponent++) {
            cr_assert_eq(scalar_pow((float)base, (float)exponent), (float)power, "%d^%d", base, exponent);
            power *= base;
        }
    }
}
