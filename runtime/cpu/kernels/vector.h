// runtime/cpu/kernels/vector.h: float vectors as wide as the instruction set being compiled for.
//
// A tail goes through the same arithmetic as a whole vector, so an element's bits do not depend on where it lies.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "base/memory.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define ALWAYS_INLINE static inline __attribute__((always_inline))

// For a short loop whose count is known once it is inlined, so that the array it indexes can live in registers.
// Given a number, clang would unroll before it knows the count, and leave a loop behind.
#ifdef __clang__
#define UNROLL_FULLY _Pragma("clang loop unroll(full)")
#else
#define UNROLL_FULLY _Pragma("GCC unroll 16")
#endif

enum { LANES = VECTOR_BYTES / 4, MOST_LANES = 16 }; // of this instruction set, and of any
enum { LINE_FLOATS = CACHE_LINE / sizeof(float) };
typedef float Vec __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t Mask __attribute__((vector_size(VECTOR_BYTES))); // also plain integers
typedef float LooseVec __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));

ALWAYS_INLINE Vec vec_all(float x) { return x - (Vec){0}; }
ALWAYS_INLINE Vec vec_load(const float *from) { return *(const LooseVec *)from; }
ALWAYS_INLINE void vec_store(float *to, Vec x) { *(LooseVec *)to = x; }
ALWAYS_INLINE Vec vec_where(Mask mask, Vec yes, Vec no) { return (Vec)((mask & (Mask)yes) | (~mask & (Mask)no)); }
ALWAYS_INLINE Vec vec_abs(Vec x) { return (Vec)((Mask)x & INT32_MAX); }
ALWAYS_INLINE Vec vec_with_sign(Vec size, Vec sign) { return (Vec)((Mask)size | ((Mask)sign & INT32_MIN)); }

ALWAYS_INLINE Mask lanes_below(int64_t count) {
    Mask lane;
    for (int i = 0; i < LANES; i++) lane[i] = i;
    return lane < (int32_t)(count < LANES ? count : LANES);
}

// vec_fma is a * b + c, rounded once where the CPU can. vec_larger and vec_smaller give b where either is NaN.
#if defined(__AVX512F__)
ALWAYS_INLINE Vec vec_fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
ALWAYS_INLINE Vec vec_sqrt(Vec x) { return _mm512_sqrt_ps(x); }
ALWAYS_INLINE Vec vec_larger(Vec a, Vec b) { return _mm512_max_ps(a, b); }
ALWAYS_INLINE Vec vec_smaller(Vec a, Vec b) { return _mm512_min_ps(a, b); }
ALWAYS_INLINE Vec load_part(const float *from, int64_t n) { return _mm512_maskz_loadu_ps((1U << n) - 1, from); }
ALWAYS_INLINE void store_part(float *to, Vec x, int64_t n) { _mm512_mask_storeu_ps(to, (1U << n) - 1, x); }
#elif defined(__AVX2__)
ALWAYS_INLINE Vec vec_fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
ALWAYS_INLINE Vec vec_sqrt(Vec x) { return _mm256_sqrt_ps(x); }
ALWAYS_INLINE Vec vec_larger(Vec a, Vec b) { return _mm256_max_ps(a, b); }
ALWAYS_INLINE Vec vec_smaller(Vec a, Vec b) { return _mm256_min_ps(a, b); }
ALWAYS_INLINE Vec load_part(const float *from, int64_t n) { return _mm256_maskload_ps(from, (__m256i)lanes_below(n)); }
ALWAYS_INLINE void store_part(float *to, Vec x, int64_t n) { _mm256_maskstore_ps(to, (__m256i)lanes_below(n), x); }
#else
ALWAYS_INLINE Vec vec_fma(Vec a, Vec b, Vec c) { return a * b + c; }
ALWAYS_INLINE Vec vec_larger(Vec a, Vec b) { return vec_where(a > b, a, b); }
ALWAYS_INLINE Vec vec_smaller(Vec a, Vec b) { return vec_where(a < b, a, b); }
ALWAYS_INLINE void store_part(float *to, Vec x, int64_t n) { memcpy(to, &x, (size_t)n * sizeof *to); }

ALWAYS_INLINE Vec load_part(const float *from, int64_t n) {
    Vec x = {0};
    memcpy(&x, from, (size_t)n * sizeof *from);
    return x;
}

ALWAYS_INLINE Vec vec_sqrt(Vec x) {
    for (int i = 0; i < LANES; i++) x[i] = sqrtf(x[i]);
    return x;
}
#endif

// These touch min(left, LANES) elements, where left is above 0. Lanes beyond load as zero, or as `filler`.
ALWAYS_INLINE Vec vec_load_upto(const float *from, int64_t left) {
    return __builtin_expect(left >= LANES, 1) ? vec_load(from) : load_part(from, left);
}

ALWAYS_INLINE Vec vec_only(Vec x, int64_t left, float filler) {
    return __builtin_expect(left >= LANES, 1) ? x : vec_where(lanes_below(left), x, vec_all(filler));
}

ALWAYS_INLINE Vec vec_load_or(const float *from, int64_t left, float filler) {
    return vec_only(vec_load_upto(from, left), left, filler);
}

ALWAYS_INLINE void vec_store_upto(float *to, Vec x, int64_t left) {
    if (__builtin_expect(left >= LANES, 1))
        vec_store(to, x);
    else
        store_part(to, x, left);
}

// These let NaN through from either side.
ALWAYS_INLINE Vec vec_max(Vec a, Vec b) { return vec_where(a >= -INFINITY, vec_larger(a, b), a); }
ALWAYS_INLINE Vec vec_min(Vec a, Vec b) { return vec_where(a >= -INFINITY, vec_smaller(a, b), a); }

ALWAYS_INLINE float vec_total(Vec x) {
    for (int width = LANES / 2; width; width /= 2)
        for (int i = 0; i < width; i++) x[i] += x[i + width];
    return x[0];
}

ALWAYS_INLINE float vec_largest(Vec x) {
    for (int width = LANES / 2; width; width /= 2)
        for (int i = 0; i < width; i++) x[i] = x[i] > x[i + width] ? x[i] : x[i + width];
    return x[0];
}
