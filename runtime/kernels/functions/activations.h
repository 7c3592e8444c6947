// runtime/kernels/functions/activations.h: sigmoid, softplus, erf and GELU.
#pragma once

#include "runtime/kernels/functions/exponential.h"

SCALAR float scalar_sigmoid(float x) { return 1 / (1 + scalar_exp(-x)); }
SCALAR float scalar_softplus(float x) { return (x < 0 ? 0 : x) + scalar_log1p_near_zero(scalar_exp(-fabsf(x))); }

// erf(x) / x, in powers of x^2, for |x| up to ERF_NEAR_ZERO. From there on, log(1 - erf(x)), in powers of the excess.
TABLE float ERF_TERMS[] = {1.1283791F, -0.37612113F, 0.112763144F, -0.026487164F, 0.004414337F, -0.00018036645F};
TABLE float LOG_ERFC_TERMS[] = {-1.2418674F, -2.225859F, -0.80803186F, -0.05216791F, 0.0114717195F, -0.0014113762F};
#define ERF_NEAR_ZERO 0.75F

SCALAR float scalar_erf(float x) {
    float size = fabsf(x);
    if (size < ERF_NEAR_ZERO) return x * scalar_polynomial(x * x, ERF_TERMS);
    return copysignf(1 - scalar_exp(scalar_polynomial(size - ERF_NEAR_ZERO, LOG_ERFC_TERMS)), x);
}

// GELU is x times a gate that rises from 0 to 1. The 4 ulp of its four functions are those of the open gate: of x for
// GELU itself, and of 1 for its slope. Where the gate is nearly shut, the small result has fewer good digits.

// The area of the standard normal's tail beyond |x|, divided by t * exp(-x^2 / 2), in powers of
// t = 1 / (1 + TAIL_SCALE * |x|).
TABLE float TAIL_TERMS[] = {0.11492605F, 0.07745524F, 0.24421784F, -0.20659639F, 0.3712904F, -0.10129309F};
#define TAIL_SCALE 0.28F
#define INVERSE_SQRT_2PI 0.39894228F

SCALAR float scalar_bell(float x) { return scalar_exp(-0.5F * x * x); }

// The cumulative distribution function of the standard normal.
SCALAR float scalar_normal_cdf(float x, float bell) {
    float t = 1 / fmaf(fabsf(x), TAIL_SCALE, 1), tail = bell * (t * scalar_polynomial(t, TAIL_TERMS));
    return x < 0 ? tail : 1 - tail;
}

SCALAR float scalar_gelu(float x) { return x * scalar_normal_cdf(x, scalar_bell(x)); }

SCALAR float scalar_gelu_slope(float x) {
    float bell = scalar_bell(x);
    return fmaf(x * bell, INVERSE_SQRT_2PI, scalar_normal_cdf(x, bell));
}

// In GELU's tanh approximation the gate is (1 + tanh(u)) / 2, with u = sqrt(2 / pi) * (x + 0.044715 x^3). That equals
// 1 / (1 + odds), with odds = exp(-2u) and 2u = x * (GELU_LINEAR + GELU_CUBIC * x^2).
#define GELU_LINEAR 1.59576912F
#define GELU_CUBIC 0.0713548163F

SCALAR float scalar_gelu_odds(float x) { return scalar_exp(x * fmaf(x * x, -GELU_CUBIC, -GELU_LINEAR)); }
SCALAR float scalar_gelu_tanh(float x) { return x / (1 + scalar_gelu_odds(x)); }

// `shut` is 1 - gate, without the cancellation. Where the odds overflow, it is NaN until it is capped.
SCALAR float scalar_gelu_tanh_slope(float x) {
    float odds = scalar_gelu_odds(x), gate = 1 / (1 + odds), shut = odds * gate;
    float bump = x * gate * (shut < 1 ? shut : 1);
    return fmaf(bump * x, 3 * GELU_CUBIC * x, fmaf(bump, GELU_LINEAR, gate));
}
