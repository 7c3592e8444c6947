// runtime/cpu/kernels/functions.h: elementary functions of vectors, good to a few units in the last place, and the
// passes over a row that kernels share.
#pragma once

#include <stdbool.h>

#include "runtime/cpu/kernels/vector.h"

// terms[0] + x * (terms[1] + x * ...)
ALWAYS_INLINE Vec vec_polynomial(Vec x, const float *terms, int count) {
    Vec sum = vec_all(terms[count - 1]);
    UNROLL_FULLY
    for (int i = count - 2; i >= 0; i--) sum = vec_fma(sum, x, vec_all(terms[i]));
    return sum;
}

// ln 2 in two parts, the first so short that its product with an exponent is exact.
static const float LN2_HIGH = 0.693359375F, LN2_LOW = -2.12194440e-4F;

// exp(x) = 2^n * exp(r), where n is x / ln(2) rounded to an integer, and r is the small remainder. Results below 3e-38
// are zero. The largest n is 128, and 2^128 is no float, so the result is formed as 2^(n - 1) * (2 exp(r)).
ALWAYS_INLINE Vec vec_exp(Vec x) {
    static const float twice_taylor[] = {2, 2, 1, 1 / 3.F, 1 / 12.F, 1 / 60.F, 1 / 360.F, 1 / 2520.F};
    // A float near 1.5 * 2^23 has no fraction, so adding this rounds to n. The sum's low byte is n + 126, which is the
    // exponent field of 2^(n - 1).
    const Vec rounder = vec_all(0x1.8p23F + 126);
    Vec bounded = vec_smaller(vec_all(89), vec_larger(vec_all(-87.5F), x));
    Vec shifted = vec_fma(bounded, vec_all((float)M_LOG2E), rounder), n = shifted - rounder;
    Vec r = vec_fma(n, vec_all(-LN2_LOW), vec_fma(n, vec_all(-LN2_HIGH), bounded));
    return vec_polynomial(r, twice_taylor, 8) * (Vec)(((Mask)shifted & 0xFF) << 23);
}

// log(1 + u) = 2 atanh(u / (2 + u)), for u from -0.3 to 1.
ALWAYS_INLINE Vec vec_log1p_near_zero(Vec u) {
    static const float terms[] = {2, 2 / 3.F, 2 / 5.F, 2 / 7.F, 2 / 9.F, 2 / 11.F, 2 / 13.F};
    Vec s = u / (u + 2);
    return s * vec_polynomial(s * s, terms, 7);
}

// log(x) = n ln(2) + log(m), where the bits of x give x = 2^n * m with m from sqrt(1/2) to sqrt(2).
ALWAYS_INLINE Vec vec_log(Vec x) {
    enum { SQRT_HALF_BITS = 0x3F3504F3, FRACTION = 0x7FFFFF };
    Mask from_sqrt_half = (Mask)vec_abs(x) - SQRT_HALF_BITS;
    Vec n = __builtin_convertvector(from_sqrt_half >> 23, Vec), m = (Vec)((from_sqrt_half & FRACTION) + SQRT_HALF_BITS);
    Vec y = vec_fma(n, vec_all(LN2_HIGH), vec_fma(n, vec_all(LN2_LOW), vec_log1p_near_zero(m - 1)));
    y = vec_where(x == 0, vec_all(-INFINITY), vec_where(x == INFINITY, x, y));
    return vec_where(x >= 0, y, vec_all(NAN));
}

ALWAYS_INLINE Vec vec_sigmoid(Vec x) { return 1 / (1 + vec_exp(-x)); }
ALWAYS_INLINE Vec vec_softplus(Vec x) { return vec_larger(vec_all(0), x) + vec_log1p_near_zero(vec_exp(-vec_abs(x))); }

// Near zero the formula with exp loses its digits to cancellation, so a Taylor series takes over. Likewise in vec_erf.
ALWAYS_INLINE Vec vec_tanh(Vec x) {
    static const float taylor[] = {1, -1 / 3.F, 2 / 15.F, -17 / 315.F, 62 / 2835.F, -1382 / 155925.F};
    Vec size = vec_abs(x), away_from_zero = 1 - 2 / (vec_exp(size + size) + 1);
    return vec_where(size < 0.35F, x * vec_polynomial(x * x, taylor, 6), vec_with_sign(away_from_zero, x));
}

// erfc(x) / exp(-x^2) for x >= 0: Abramowitz and Stegun's formula 7.1.26, whose erfc is off by at most 1.5e-7.
ALWAYS_INLINE Vec vec_scaled_erfc(Vec x) {
    static const float terms[] = {0.254829592F, -0.284496736F, 1.421413741F, -1.453152027F, 1.061405429F};
    Vec t = 1 / vec_fma(x, vec_all(0.3275911F), vec_all(1));
    return t * vec_polynomial(t, terms, 5);
}

ALWAYS_INLINE Vec vec_erf(Vec x) {
    static const float taylor[] = {1, -1 / 3.F, 1 / 10.F, -1 / 42.F, 1 / 216.F, -1 / 1320.F};
    Vec size = vec_abs(x), away_from_zero = 1 - vec_scaled_erfc(size) * vec_exp(-x * x);
    return vec_where(size < 0.5F, x * (float)M_2_SQRTPI * vec_polynomial(x * x, taylor, 6),
                     vec_with_sign(away_from_zero, x));
}

// The cumulative distribution function of the standard normal, given bell = exp(-x^2 / 2).
ALWAYS_INLINE Vec vec_normal_cdf(Vec x, Vec bell) {
    Vec tail = 0.5F * bell * vec_scaled_erfc(vec_abs(x) * (float)M_SQRT1_2);
    return vec_where(x < 0, tail, 1 - tail);
}

ALWAYS_INLINE Vec vec_gelu(Vec x) { return x * vec_normal_cdf(x, vec_exp(-0.5F * x * x)); }

// The derivative of vec_gelu.
ALWAYS_INLINE Vec vec_gelu_slope(Vec x) {
    Vec bell = vec_exp(-0.5F * x * x);
    return vec_fma(x * bell, vec_all((float)(M_2_SQRTPI * M_SQRT1_2 / 2)), vec_normal_cdf(x, bell));
}

// GELU's tanh approximation is x times a gate, (1 + tanh(u)) / 2. The gate equals sigmoid(2u), with
// 2u = x * (GELU_LINEAR + GELU_CUBIC * x^2).
static const float GELU_LINEAR = (float)(M_2_SQRTPI * M_SQRT2), GELU_CUBIC = (float)(M_2_SQRTPI * M_SQRT2 * 0.044715);

ALWAYS_INLINE Vec vec_gelu_gate(Vec x) { return vec_sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x)); }

ALWAYS_INLINE Vec vec_gelu_tanh_slope(Vec x) {
    Vec gate = vec_gelu_gate(x);
    return vec_fma(x * gate * (1 - gate), GELU_LINEAR + 3 * GELU_CUBIC * x * x, gate);
}

// The largest of a row, ignoring NaN.
static inline float row_largest(const float *x, int64_t count) {
    Vec largest = vec_all(-INFINITY);
    for (int64_t i = 0; i < count; i += VECTOR_FLOATS)
        largest = vec_larger(vec_load_or(x + i, count - i, -INFINITY), largest);
    return vec_largest(largest);
}

// The sum of exp(x - shift). With `stores_terms`, the terms go to y, which may be x.
ALWAYS_INLINE float row_exponentials(float *y, const float *x, int64_t count, float shift, bool stores_terms) {
    Vec total = {0};
    for (int64_t i = 0; i < count; i += VECTOR_FLOATS) {
        Vec term = vec_only(vec_exp(vec_load_upto(x + i, count - i) - shift), count - i, 0);
        if (stores_terms) vec_store_upto(y + i, term, count - i);
        total += term;
    }
    return vec_total(total);
}

static inline float row_total(const float *x, int64_t count) {
    Vec total = {0};
    for (int64_t i = 0; i < count; i += VECTOR_FLOATS) total += vec_load_upto(x + i, count - i);
    return vec_total(total);
}

// y = x * factor + addend; y may be x.
static inline void row_affine(float *y, const float *x, int64_t count, float factor, float addend) {
    for (int64_t i = 0; i < count; i += VECTOR_FLOATS)
        vec_store_upto(y + i, vec_fma(vec_load_upto(x + i, count - i), vec_all(factor), vec_all(addend)), count - i);
}
