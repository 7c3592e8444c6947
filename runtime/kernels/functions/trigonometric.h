// runtime/kernels/functions/trigonometric.h: sin, cos, tan and their inverses.
#pragma once

#include "runtime/kernels/functions/basics.h"

// pi / 2, in three parts.
#define HALF_PI_HIGH 0x1.921fb6p+0F
#define HALF_PI_MIDDLE (-0x1.777a5cp-25F)
#define HALF_PI_LOW (-0x1.ee59dap-50F)
#define INVERSE_HALF_PI 0.636619772F

// An angle as quarter_turns * pi / 2 + rest, with |rest| below 0.85. Only the last two bits of the count matter.
typedef struct Angle {
    unsigned quarter_turns;
    float rest;
} Angle;

// From here on, three parts of pi / 2 are too few.
#define HUGE_ANGLE 0x1p20F

// The binary digits of 2 / pi, from 32 places before the point.
TABLE unsigned INVERSE_HALF_PI_DIGITS[] = {0,          0xA2F9836E, 0x4E441529, 0xFC2757D1,
                                           0xF534DDC0, 0xDB629599, 0x3C439041, 0xFE5163AB};

// 32 of those digits, from number `first` on.
SCALAR unsigned long inverse_half_pi_digits(unsigned first) {
    unsigned long high = INVERSE_HALF_PI_DIGITS[first / 32], low = INVERSE_HALF_PI_DIGITS[first / 32 + 1];
    return (high << 32 | low) << first % 32 >> 32;
}

// Payne and Hanek's method. The angle is an integer times a power of two. In its product with 2 / pi, the early digits
// of 2 / pi give only whole turns and the late ones are too small to matter, so 96 digits are enough.
SCALAR Angle scalar_reduce_huge_angle(float size) {
    unsigned long integer = (bits_of_float(size) & 0x7FFFFF) | 0x800000;
    unsigned first = (bits_of_float(size) >> 23) - 120;
    unsigned long turn = (integer * inverse_half_pi_digits(first) << 32) +
                         integer * inverse_half_pi_digits(first + 32) +
                         (integer * inverse_half_pi_digits(first + 64) >> 32); // a whole turn is 2^64
    Angle angle = {(unsigned)((turn + (1UL << 61)) >> 62), (float)((double)(long)(turn << 2) * 0x1.921fb54442d18p-64)};
    return angle;
}

// For size >= 0.
SCALAR Angle scalar_reduce_angle(float size) {
    if (size >= HUGE_ANGLE && size < INFINITY) return scalar_reduce_huge_angle(size);
    float shifted = fmaf(size, INVERSE_HALF_PI, ROUNDER), n = shifted - ROUNDER;
    Angle angle = {bits_of_float(shifted),
                   fmaf(n, -HALF_PI_LOW, fmaf(n, -HALF_PI_MIDDLE, fmaf(n, -HALF_PI_HIGH, size)))};
    return angle;
}

// (sin(r) - r) / r^3 and cos(r), in powers of r^2, for |r| up to 0.85.
TABLE float SIN_TERMS[] = {-0.16666648F, 0.008331745F, -0.00019461509F};
TABLE float COS_TERMS[] = {1, -0.5F, 0.041666634F, -0.0013886781F, 2.4374356e-05F};

// sin(quarter_turns * pi / 2 + r)
SCALAR float scalar_sin_after(unsigned quarter_turns, float r) {
    float square = r * r;
    float y = quarter_turns & 1 ? scalar_polynomial(square, COS_TERMS)
                                : fmaf(r * square, scalar_polynomial(square, SIN_TERMS), r);
    return quarter_turns & 2 ? -y : y;
}

SCALAR float scalar_sin(float x) {
    Angle angle = scalar_reduce_angle(fabsf(x));
    return copysignf(1, x) * scalar_sin_after(angle.quarter_turns, angle.rest);
}

SCALAR float scalar_cos(float x) {
    Angle angle = scalar_reduce_angle(fabsf(x));
    return scalar_sin_after(angle.quarter_turns + 1, angle.rest);
}

SCALAR float scalar_tan(float x) { return scalar_sin(x) / scalar_cos(x); }

// asin(x) / x for |x| up to 1/2, and atan(x) / x up to 1, in powers of x^2.
TABLE float ASIN_TERMS[] = {1, 0.16666752F, 0.074953094F, 0.04546915F, 0.024184778F, 0.042158306F};
TABLE float ATAN_TERMS[] = {
    1, -0.33333153F, 0.19993769F, -0.14211024F, 0.10665893F, -0.075519934F, 0.043209426F, -0.01636652F, 0.0029203598F};

// pi / 2 - a * b
SCALAR float scalar_complement(float a, float b) { return fmaf(-a, b, HALF_PI_HIGH) + HALF_PI_MIDDLE; }

// acos(size) = 2 asin(sqrt((1 - size) / 2)), which serves from 1/2 on.
SCALAR float scalar_acos_near_one(float size) {
    float square = 0.5F * (1 - size);
    return 2 * sqrtf(square) * scalar_polynomial(square, ASIN_TERMS);
}

SCALAR float scalar_asin(float x) {
    if (fabsf(x) <= 0.5F) return x * scalar_polynomial(x * x, ASIN_TERMS);
    return copysignf(scalar_complement(scalar_acos_near_one(fabsf(x)), 1), x);
}

SCALAR float scalar_acos(float x) {
    if (fabsf(x) <= 0.5F) return scalar_complement(x, scalar_polynomial(x * x, ASIN_TERMS));
    return x > 0 ? scalar_acos_near_one(x) : 2 * scalar_complement(scalar_acos_near_one(-x), 0.5F);
}

SCALAR float scalar_atan(float x) {
    if (fabsf(x) <= 1) return x * scalar_polynomial(x * x, ATAN_TERMS);
    float inverse = 1 / fabsf(x);
    return copysignf(scalar_complement(inverse, scalar_polynomial(inverse * inverse, ATAN_TERMS)), x);
}
