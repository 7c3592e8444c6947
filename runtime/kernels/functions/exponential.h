// runtime/kernels/functions/exponential.h: exponentials, logarithms, powers and hyperbolic functions.
#pragma once

#include "runtime/kernels/functions/basics.h"

// ln 2 in two parts, the first so short that its product with an exponent is exact.
#define LN2_HIGH 0.693359375F
#define LN2_LOW (-2.12194440e-4F)
#define LN2 0.693147181F
#define INVERSE_LN2 1.44269504F

// exp(r), for r from -0.35 to 0.7.
TABLE float EXP_TERMS[] = {1, 1, 0.49999994F, 0.166667F, 0.041668206F, 0.008326659F, 0.0013834097F, 0.00023311249F};
// With 127 more than ROUNDER, the low bits of a sum are the exponent field of 2^n.
#define EXP_ROUNDER (ROUNDER + 127)

// exp(x) = 2^n * exp(r), where n is x / ln 2 rounded to an integer, and r is the remainder. At the bottom, n = -127
// gives a field of 0, which is zero. At the top n stops at 127, and r grows until the result overflows.
SCALAR float scalar_exp(float x) {
    float bounded = x < -88 ? -88 : x, shifted = fmaf(bounded, INVERSE_LN2, EXP_ROUNDER);
    if (shifted > EXP_ROUNDER + 127) shifted = EXP_ROUNDER + 127;
    float n = shifted - EXP_ROUNDER, r = fmaf(n, -LN2_LOW, fmaf(n, -LN2_HIGH, bounded));
    return scalar_polynomial(r, EXP_TERMS) * float_of_bits(bits_of_float(shifted) << 23);
}

// (2 atanh(s) - 2s) / s^3, in powers of s^2, for |s| up to 1/3.
TABLE float LOG_TERMS[] = {0.6666642F, 0.40021434F, 0.28003097F, 0.28006372F};

// log(1 + u) = 2 atanh(s) with s = u / (2 + u), for u from -0.3 to 1. Writing 2s as u - su keeps the first term exact.
SCALAR float scalar_log1p_near_zero(float u) {
    float s = u / (u + 2), square = s * s;
    return fmaf(s, fmaf(square, scalar_polynomial(square, LOG_TERMS), -u), u);
}

// |x| = 2^exponent * mantissa, with the mantissa from sqrt(1/2) to sqrt(2).
enum { SQRT_HALF_BITS = 0x3F3504F3, FRACTION_MASK = 0x7FFFFF };
SCALAR int bits_above_sqrt_half(float x) { return (int)bits_of_float(fabsf(x)) - SQRT_HALF_BITS; }
SCALAR float scalar_exponent(float x) { return (float)(bits_above_sqrt_half(x) >> 23); }
SCALAR float scalar_mantissa(float x) {
    return float_of_bits((bits_above_sqrt_half(x) & FRACTION_MASK) + SQRT_HALF_BITS);
}

SCALAR float scalar_log(float x) {
    if (x == 0) return -INFINITY;
    if (x == INFINITY) return x;
    if (!(x > 0)) return NAN;
    float n = scalar_exponent(x);
    return fmaf(n, LN2_HIGH, fmaf(n, LN2_LOW, scalar_log1p_near_zero(scalar_mantissa(x) - 1)));
}

// log(1 + u), for u >= 0.
SCALAR float scalar_log1p(float u) { return u <= 1 ? scalar_log1p_near_zero(u) : scalar_log(1 + u); }

// A power magnifies the error of its logarithm, so it is formed in float64. There nothing is fused.
// 2 atanh(s) / (s ln 2), in powers of s^2, for |s| up to 0.1716.
TABLE double LOG2_TERMS[] = {2.8853900817901006, 0.9617966733235724, 0.5770835886660677, 0.4116724848717135,
                             0.3407346444313101};
// 2^r, for |r| up to 1/2.
TABLE double EXP2_TERMS[] = {1,
                             0.6931471807045376,
                             0.2402265106656766,
                             0.0555041036597651,
                             0.00961803813130695,
                             0.0013333935066402493,
                             0.00015466756518455436,
                             1.5196154227633575e-05};
// As EXP_ROUNDER is for float32.
#define EXP2_ROUNDER (0x1.8p52 + 1023)

SCALAR double scalar_horner64(double x, CONSTANT double *terms, int count) {
    double sum = terms[count - 1];
    for (int i = count - 2; i >= 0; i--) sum = sum * x + terms[i];
    return sum;
}

// size^y = 2^(y * log2(size)), for size >= 0.
SCALAR float scalar_pow_of_size(float size, float y) {
    float exponent = size < INFINITY ? scalar_exponent(size) : size;
    if (size == 0) exponent = -INFINITY;
    double mantissa = scalar_mantissa(size), s = (mantissa - 1) / (mantissa + 1);
    double power = y * (exponent + s * scalar_horner64(s * s, LOG2_TERMS, TERM_COUNT(LOG2_TERMS)));
    float above_least = (float)(power + 126);
    if (above_least < 0) return 0;
    if (above_least > 256) return INFINITY;
    union {
        double value;
        unsigned long bits;
    } scale = {power + EXP2_ROUNDER};
    double r = power - (scale.value - EXP2_ROUNDER);
    scale.bits <<= 52;
    return (float)(scalar_horner64(r, EXP2_TERMS, TERM_COUNT(EXP2_TERMS)) * scale.value);
}

SCALAR float scalar_pow(float x, float y) {
    float size = fabsf(x);
    if (y == 0 || x == 1 || (size == 1 && fabsf(y) == INFINITY)) return 1;
    bool is_whole = scalar_round(y) == y, is_odd = is_whole && scalar_round(y * 0.5F) != y * 0.5F;
    if (x < 0 && size < INFINITY && !is_whole) return NAN;
    return copysignf(scalar_pow_of_size(size, y), is_odd ? x : 1);
}

// Near zero, the formulas with exp lose their digits to cancellation. There these take over: sinh(x) / x for |x| up to
// 1, and tanh(x) / x up to TANH_NEAR_ZERO, in powers of x^2.
TABLE float SINH_TERMS[] = {1, 0.16666667F, 0.0083333105F, 0.00019842896F, 2.7822132e-06F};
TABLE float TANH_TERMS[] = {1, -0.3333328F, 0.1333141F, -0.05373714F, 0.020630825F, -0.005695813F};
#define TANH_NEAR_ZERO 0.625F

// exp(x) / 2, which is finite a little further than exp(x) is.
SCALAR float scalar_half_exp(float x) {
    if (x < 88) return 0.5F * scalar_exp(x);
    float root = scalar_exp(0.5F * x);
    return 0.5F * root * root;
}

SCALAR float scalar_sinh(float x) {
    if (fabsf(x) < 1) return x * scalar_polynomial(x * x, SINH_TERMS);
    float rising = scalar_half_exp(fabsf(x));
    return copysignf(rising - 0.25F / rising, x);
}

SCALAR float scalar_cosh(float x) {
    float rising = scalar_half_exp(fabsf(x));
    return rising + 0.25F / rising;
}

SCALAR float scalar_tanh(float x) {
    float size = fabsf(x);
    if (size < TANH_NEAR_ZERO) return x * scalar_polynomial(x * x, TANH_TERMS);
    return copysignf(1 - 2 / (scalar_exp(size + size) + 1), x);
}

// From here on, x^2 + 1 and x^2 - 1 are as good as x^2, which may overflow.
#define HYPERBOLA_IS_STRAIGHT 4096

SCALAR float scalar_asinh(float x) {
    float size = fabsf(x);
    if (size > HYPERBOLA_IS_STRAIGHT) return copysignf(scalar_log(size) + LN2, x);
    return copysignf(scalar_log1p(fmaf(size, size / (1 + sqrtf(fmaf(size, size, 1))), size)), x);
}

SCALAR float scalar_acosh(float x) {
    if (x < 1) return NAN;
    if (x > HYPERBOLA_IS_STRAIGHT) return scalar_log(x) + LN2;
    float excess = x - 1;
    return scalar_log1p(excess + sqrtf(fmaf(excess, excess, excess + excess)));
}

SCALAR float scalar_atanh(float x) {
    float size = fabsf(x);
    if (size > 1) return NAN;
    return copysignf(0.5F * scalar_log1p((size + size) / (1 - size)), x);
}
