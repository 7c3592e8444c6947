// runtime/cpu/kernels/functions.h: the functions of runtime/kernels/functions.h, on whole vectors.
//
// vec_NAME has the bits of scalar_NAME, which explains the method. Where that one branches, this computes both sides.
#pragma once

#include <stdbool.h>

#include "runtime/cpu/kernels/vector.h"
#include "runtime/kernels/functions.h"

typedef uint32_t Bits __attribute__((vector_size(VECTOR_BYTES)));

ALWAYS_INLINE Vec vec_horner(Vec x, const float *terms, int count) {
    Vec sum = vec_all(terms[count - 1]);
    UNROLL_FULLY
    for (int i = count - 2; i >= 0; i--) sum = vec_fma(sum, x, vec_all(terms[i]));
    return sum;
}
#define vec_polynomial(x, terms) vec_horner(x, terms, TERM_COUNT(terms))

ALWAYS_INLINE Vec vec_copysign(Vec size, Vec sign) { return vec_with_sign(vec_abs(size), sign); }

ALWAYS_INLINE Vec vec_round(Vec x) {
    return vec_where(vec_abs(x) < 0x1p23F, vec_with_sign(vec_abs(x) + 0x1p23F - 0x1p23F, x), x);
}

ALWAYS_INLINE Vec vec_exp_shift(Vec bounded) { return vec_fma(bounded, vec_all(INVERSE_LN2), vec_all(EXP_ROUNDER)); }

ALWAYS_INLINE Vec vec_exp_rest(Vec bounded, Vec shifted) {
    Vec n = shifted - EXP_ROUNDER;
    return vec_fma(n, vec_all(-LN2_LOW), vec_fma(n, vec_all(-LN2_HIGH), bounded));
}

ALWAYS_INLINE Vec vec_exp_power(Vec shifted) { return (Vec)((Bits)shifted << 23); }

ALWAYS_INLINE Vec vec_exp_finish(Vec bounded, Vec shifted) {
    return vec_polynomial(vec_exp_rest(bounded, shifted), EXP_TERMS) * vec_exp_power(shifted);
}

// Where the sign of x is known, one of exp's two bounds can be left out. These take zero and NaN too.
ALWAYS_INLINE Vec vec_exp_of_negative(Vec x) {
    Vec bounded = vec_larger(vec_all(-88), x);
    return vec_exp_finish(bounded, vec_exp_shift(bounded));
}

ALWAYS_INLINE Vec vec_exp_capped_shift(Vec x) { return vec_smaller(vec_all(EXP_ROUNDER + 127), vec_exp_shift(x)); }
ALWAYS_INLINE Vec vec_exp_of_positive(Vec x) { return vec_exp_finish(x, vec_exp_capped_shift(x)); }

ALWAYS_INLINE Vec vec_exp(Vec x) { return vec_exp_of_positive(vec_larger(vec_all(-88), x)); }

ALWAYS_INLINE Vec vec_log1p_near_zero(Vec u) {
    Vec s = u / (u + 2), square = s * s;
    return vec_fma(s, vec_fma(square, vec_polynomial(square, LOG_TERMS), -u), u);
}

ALWAYS_INLINE Mask vec_bits_above_sqrt_half(Vec x) { return (Mask)vec_abs(x) - SQRT_HALF_BITS; }
ALWAYS_INLINE Vec vec_exponent(Vec x) { return __builtin_convertvector(vec_bits_above_sqrt_half(x) >> 23, Vec); }
ALWAYS_INLINE Vec vec_mantissa(Vec x) { return (Vec)((vec_bits_above_sqrt_half(x) & FRACTION_MASK) + SQRT_HALF_BITS); }

ALWAYS_INLINE Vec vec_log(Vec x) {
    Vec n = vec_exponent(x);
    Vec y = vec_fma(n, vec_all(LN2_HIGH), vec_fma(n, vec_all(LN2_LOW), vec_log1p_near_zero(vec_mantissa(x) - 1)));
    y = vec_where(x == 0, vec_all(-INFINITY), vec_where(x == INFINITY, x, y));
    return vec_where(x >= 0, y, vec_all(NAN));
}

// `exponential` is exp(2 |x|).
ALWAYS_INLINE Vec vec_tanh_finish(Vec x, Vec exponential) {
    Vec away_from_zero = vec_with_sign(1 - 2 / (exponential + 1), x);
    return vec_where(vec_abs(x) < TANH_NEAR_ZERO, x * vec_polynomial(x * x, TANH_TERMS), away_from_zero);
}

ALWAYS_INLINE Vec vec_sigmoid(Vec x) { return 1 / (1 + vec_exp(-x)); }
ALWAYS_INLINE Vec vec_softplus(Vec x) {
    return vec_larger(vec_all(0), x) + vec_log1p_near_zero(vec_exp_of_negative(-vec_abs(x)));
}

ALWAYS_INLINE Vec vec_erf(Vec x) {
    Vec size = vec_abs(x),
        away_from_zero = 1 - vec_exp_of_negative(vec_polynomial(size - ERF_NEAR_ZERO, LOG_ERFC_TERMS));
    return vec_where(size < ERF_NEAR_ZERO, x * vec_polynomial(x * x, ERF_TERMS), vec_with_sign(away_from_zero, x));
}

ALWAYS_INLINE Vec vec_bell(Vec x) { return vec_exp_of_negative(-0.5F * x * x); }

ALWAYS_INLINE Vec vec_normal_cdf(Vec x, Vec bell) {
    Vec t = 1 / vec_fma(vec_abs(x), vec_all(TAIL_SCALE), vec_all(1)), tail = bell * (t * vec_polynomial(t, TAIL_TERMS));
    return vec_where(x < 0, tail, 1 - tail);
}

ALWAYS_INLINE Vec vec_gelu(Vec x) { return x * vec_normal_cdf(x, vec_bell(x)); }

ALWAYS_INLINE Vec vec_gelu_slope(Vec x) {
    Vec bell = vec_bell(x);
    return vec_fma(x * bell, vec_all(INVERSE_SQRT_2PI), vec_normal_cdf(x, bell));
}

ALWAYS_INLINE Vec vec_gelu_odds(Vec x) {
    return vec_exp(x * vec_fma(x * x, vec_all(-GELU_CUBIC), vec_all(-GELU_LINEAR)));
}
ALWAYS_INLINE Vec vec_gelu_tanh(Vec x) { return x / (1 + vec_gelu_odds(x)); }

ALWAYS_INLINE Vec vec_gelu_tanh_slope(Vec x) {
    Vec odds = vec_gelu_odds(x), gate = 1 / (1 + odds), bump = x * gate * vec_smaller(odds * gate, vec_all(1));
    return vec_fma(bump * x, 3 * GELU_CUBIC * x, vec_fma(bump, vec_all(GELU_LINEAR), gate));
}

// sin(extra_quarter_turns * pi / 2 + size), for size from 0 up to HUGE_ANGLE.
ALWAYS_INLINE Vec vec_sin_of_size(Vec size, unsigned extra_quarter_turns) {
    Vec shifted = vec_fma(size, vec_all(INVERSE_HALF_PI), vec_all(ROUNDER)), n = shifted - ROUNDER;
    Vec r = vec_fma(n, vec_all(-HALF_PI_HIGH), size);
    r = vec_fma(n, vec_all(-HALF_PI_LOW), vec_fma(n, vec_all(-HALF_PI_MIDDLE), r));
    Bits quarter_turns = (Bits)shifted + extra_quarter_turns;
    Vec square = r * r, sine = vec_fma(r * square, vec_polynomial(square, SIN_TERMS), r);
    Vec y = vec_where((quarter_turns & 1) == 0, sine, vec_polynomial(square, COS_TERMS));
    return (Vec)((Bits)y ^ (quarter_turns & 2) << 30);
}

// These two need |x| below HUGE_ANGLE.
ALWAYS_INLINE Vec vec_sin(Vec x) { return vec_with_sign(vec_all(1), x) * vec_sin_of_size(vec_abs(x), 0); }
ALWAYS_INLINE Vec vec_cos(Vec x) { return vec_sin_of_size(vec_abs(x), 1); }

// As many elements as a Vec, so it takes two registers.
typedef double Doubles __attribute__((vector_size(2 * VECTOR_BYTES)));
typedef uint64_t DoubleBits __attribute__((vector_size(2 * VECTOR_BYTES)));

ALWAYS_INLINE Doubles vec_widen(Vec x) { return __builtin_convertvector(x, Doubles); }
ALWAYS_INLINE Vec vec_narrow(Doubles x) { return __builtin_convertvector(x, Vec); }

ALWAYS_INLINE Doubles vec_horner64(Doubles x, const double *terms, int count) {
    Doubles sum = terms[count - 1] * x + terms[count - 2];
    UNROLL_FULLY
    for (int i = count - 3; i >= 0; i--) sum = sum * x + terms[i];
    return sum;
}

ALWAYS_INLINE Vec vec_pow_of_size(Vec size, Vec y) {
    Vec exponent = vec_where(size == 0, vec_all(-INFINITY), vec_where(size < INFINITY, vec_exponent(size), size));
    Doubles mantissa = vec_widen(vec_mantissa(size)), s = (mantissa - 1) / (mantissa + 1);
    Doubles power = vec_widen(y) * (vec_widen(exponent) + s * vec_horner64(s * s, LOG2_TERMS, TERM_COUNT(LOG2_TERMS)));
    Doubles shifted = power + EXP2_ROUNDER, r = power - (shifted - EXP2_ROUNDER);
    Vec result = vec_narrow(vec_horner64(r, EXP2_TERMS, TERM_COUNT(EXP2_TERMS)) * (Doubles)((DoubleBits)shifted << 52));
    Vec above_least = vec_narrow(power + 126);
    return vec_where(above_least < 0, vec_all(0), vec_where(above_least > 256, vec_all(INFINITY), result));
}

ALWAYS_INLINE Vec vec_pow(Vec x, Vec y) {
    Vec size = vec_abs(x);
    Mask is_whole = vec_round(y) == y, is_odd = is_whole & (vec_round(y * 0.5F) != y * 0.5F);
    Vec result = vec_copysign(vec_pow_of_size(size, y), (Vec)(is_odd & (Mask)x));
    result = vec_where((x < 0) & (size < INFINITY) & ~is_whole, vec_all(NAN), result);
    return vec_where((y == 0) | (x == 1) | ((size == 1) & (vec_abs(y) == INFINITY)), vec_all(1), result);
}
