// runtime/kernels/functions/basics.h: what the functions are built from, in words that three languages share.
#pragma once

// SCALAR starts a function and TABLE an array of constants. CONSTANT starts a pointer into such an array.
#if defined(__OPENCL_VERSION__) || defined(__OPENCL_C_VERSION__)
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL FP_CONTRACT OFF
#define SCALAR static inline
#define CONSTANT __constant
#define TABLE static __constant
#define copysignf copysign
#define fabsf fabs
#define fmaf fma
#define sqrtf sqrt
#elif defined(__CUDACC__)
#define SCALAR static __device__ inline
#define CONSTANT const
#define TABLE static __device__ const
#else
#include <math.h>
#include <stdbool.h>
#define SCALAR static inline
#define CONSTANT const
#define TABLE static const
#endif

// NVRTC has no headers. An `int` has 32 bits and a `long` has 64, on every device.
#ifndef INFINITY
#define INFINITY float_of_bits(0x7F800000)
#define NAN float_of_bits(0x7FC00000)
#endif

typedef union FloatBits {
    float value;
    unsigned bits;
} FloatBits;

SCALAR unsigned bits_of_float(float x) {
    FloatBits both = {x};
    return both.bits;
}

SCALAR float float_of_bits(unsigned bits) {
    FloatBits both;
    both.bits = bits;
    return both.value;
}

// Arithmetic does this by itself. A choice between two numbers does it on some CPUs only, so there it is spelled out.
SCALAR float scalar_flush(float x) { return bits_of_float(x) & 0x7F800000 ? x : copysignf(0, x); }

// These give NaN where either operand is NaN, and b where the two are equal, as 0 and -0 are.
SCALAR float scalar_max(float a, float b) { return scalar_flush(a > b || a != a ? a : b); }
SCALAR float scalar_min(float a, float b) { return scalar_flush(a < b || a != a ? a : b); }

// A float near 1.5 * 2^23 has no fraction. So adding this to a smaller number rounds it to an integer, which the low
// bits of the sum then hold.
#define ROUNDER 0x1.8p23F

// To the nearest integer, and ties to the even one.
SCALAR float scalar_round(float x) { return fabsf(x) < 0x1p23F ? copysignf(fabsf(x) + 0x1p23F - 0x1p23F, x) : x; }

#define TERM_COUNT(terms) ((int)(sizeof(terms) / sizeof *(terms)))

// terms[0] + x * (terms[1] + x * ...)
SCALAR float scalar_horner(float x, CONSTANT float *terms, int count) {
    float sum = terms[count - 1];
    for (int i = count - 2; i >= 0; i--) sum = fmaf(sum, x, terms[i]);
    return sum;
}
#define scalar_polynomial(x, terms) scalar_horner(x, terms, TERM_COUNT(terms))
