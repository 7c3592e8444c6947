// runtime/cpu/kernels/vector.h: float vectors as wide as the instruction set being compiled for.
//
// An array's tail, the last few elements that do not fill a vector, goes through the same arithmetic as a whole vector.
// So an element's bits do not depend on where in the array it lies.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "base/memory.h"

#if defined(__AVX__)
#include <immintrin.h>
#elif defined(__x86_64__)
#include "runtime/cpu/kernels/emulated_fma.h"
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define ALWAYS_INLINE static inline __attribute__((always_inline))

// For a short loop whose count is known once it is inlined, so that the array it indexes can live in registers.
// Given a number, clang would unroll before it knows the count, and leave a loop behind.
#ifdef __clang__
#define UNROLL_FULLY _Pragma("clang loop unroll(full)")
#else
#define UNROLL_FULLY _Pragma("GCC unroll 16")
#endif

enum {
    VECTOR_FLOATS = VECTOR_BYTES / 4,         // the width of a vector in this instruction set
    WIDEST_VECTOR_FLOATS = 16,                // the largest width in any of them
    LINE_FLOATS = CACHE_LINE / sizeof(float), // in a cache line
};

typedef float Vec __attribute__((vector_size(VECTOR_BYTES)));
// The result of a comparison: all ones where it holds, and else zeros. Also used to work on the bits of floats.
typedef int32_t Mask __attribute__((vector_size(VECTOR_BYTES)));
typedef float UnalignedVec __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));

// Starts to load a cache line into the second-level cache, where it pushes nothing out of the first.
ALWAYS_INLINE void prefetch_for_later(const float *address) { __builtin_prefetch(address, 0, 2); }

// x in every element.
ALWAYS_INLINE Vec vec_all(float x) {
#if VECTOR_BYTES == 16
    return (Vec){x, x, x, x};
#elif VECTOR_BYTES == 32
    return (Vec){x, x, x, x, x, x, x, x};
#else
    return (Vec){x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x};
#endif
}

ALWAYS_INLINE Vec vec_load(const float *from) { return *(const UnalignedVec *)from; }
ALWAYS_INLINE void vec_store(float *to, Vec x) { *(UnalignedVec *)to = x; }
ALWAYS_INLINE Vec vec_where(Mask mask, Vec yes, Vec no) { return (Vec)((mask & (Mask)yes) | (~mask & (Mask)no)); }
ALWAYS_INLINE Vec vec_abs(Vec x) { return (Vec)((Mask)x & INT32_MAX); }
// `size`, which must not be negative, with the sign of `sign`.
ALWAYS_INLINE Vec vec_with_sign(Vec size, Vec sign) { return (Vec)((Mask)size | ((Mask)sign & INT32_MIN)); }

// True in the first `count` elements.
ALWAYS_INLINE Mask first_elements(int64_t count) {
    Mask index;
    for (int i = 0; i < VECTOR_FLOATS; i++) index[i] = i;
    return index < (int32_t)(count < VECTOR_FLOATS ? count : VECTOR_FLOATS);
}

// vec_fma is a * b + c, rounded once. vec_larger and vec_smaller give b where the two are equal or either is NaN, and
// like any arithmetic they turn a denormal number into a zero of its sign.
// load_part and store_part touch only the first n floats, where n is less than the width.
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
ALWAYS_INLINE Vec load_part(const float *from, int64_t n) {
    return _mm256_maskload_ps(from, (__m256i)first_elements(n));
}
ALWAYS_INLINE void store_part(float *to, Vec x, int64_t n) { _mm256_maskstore_ps(to, (__m256i)first_elements(n), x); }
#else
ALWAYS_INLINE Vec vec_fma(Vec a, Vec b, Vec c) {
#if defined(__aarch64__) && VECTOR_BYTES == 16
    return vfmaq_f32(c, a, b);
#elif defined(__x86_64__) && VECTOR_BYTES == 16
    return emulated_fma(a, b, c);
#elif defined(__FMA__) && VECTOR_BYTES == 64
    union {
        Vec whole;
        __m256 halves[2];
    } x = {a}, y = {b}, sum = {c};
    sum.halves[0] = _mm256_fmadd_ps(x.halves[0], y.halves[0], sum.halves[0]);
    sum.halves[1] = _mm256_fmadd_ps(x.halves[1], y.halves[1], sum.halves[1]);
    return sum.whole;
#else
    for (int i = 0; i < VECTOR_FLOATS; i++) c[i] = fmaf(a[i], b[i], c[i]);
    return c;
#endif
}

ALWAYS_INLINE Vec without_denormals(Vec x) { return (Vec)((Mask)x & ~((x == 0) & INT32_MAX)); }
ALWAYS_INLINE Vec vec_larger(Vec a, Vec b) { return without_denormals(vec_where(a > b, a, b)); }
ALWAYS_INLINE Vec vec_smaller(Vec a, Vec b) { return without_denormals(vec_where(a < b, a, b)); }
ALWAYS_INLINE void store_part(float *to, Vec x, int64_t n) { memcpy(to, &x, (size_t)n * sizeof *to); }

ALWAYS_INLINE Vec load_part(const float *from, int64_t n) {
    Vec x = {0};
    memcpy(&x, from, (size_t)n * sizeof *from);
    return x;
}

ALWAYS_INLINE Vec vec_sqrt(Vec x) {
    for (int i = 0; i < VECTOR_FLOATS; i++) x[i] = sqrtf(x[i]);
    return x;
}
#endif

// The next four serve loops that may end in a tail. `left` is how many elements of the array remain, and is above 0.

// Elements past the array's end load as zero.
ALWAYS_INLINE Vec vec_load_upto(const float *from, int64_t left) {
    return __builtin_expect(left >= VECTOR_FLOATS, 1) ? vec_load(from) : load_part(from, left);
}

// x, with `filler` in the elements past the array's end.
ALWAYS_INLINE Vec vec_only(Vec x, int64_t left, float filler) {
    return __builtin_expect(left >= VECTOR_FLOATS, 1) ? x : vec_where(first_elements(left), x, vec_all(filler));
}

ALWAYS_INLINE Vec vec_load_or(const float *from, int64_t left, float filler) {
    return vec_only(vec_load_upto(from, left), left, filler);
}

ALWAYS_INLINE void vec_store_upto(float *to, Vec x, int64_t left) {
    if (__builtin_expect(left >= VECTOR_FLOATS, 1))
        vec_store(to, x);
    else
        store_part(to, x, left);
}

// These give NaN where either operand is NaN. Only a NaN fails the comparison with -infinity.
ALWAYS_INLINE Vec vec_max(Vec a, Vec b) { return vec_where(a >= -INFINITY, vec_larger(a, b), a); }
ALWAYS_INLINE Vec vec_min(Vec a, Vec b) { return vec_where(a >= -INFINITY, vec_smaller(a, b), a); }

// A vector as its groups of four floats, the narrowest width of any instruction set.
typedef float Quad __attribute__((vector_size(16)));
enum { VECTOR_QUADS = VECTOR_FLOATS / 4 };
typedef union Quads {
    Vec whole;
    Quad parts[VECTOR_QUADS];
} Quads;

// The sum of the elements: the upper half is added to the lower half until one element is left.
ALWAYS_INLINE float vec_total(Vec x) {
    Quads quads = {x};
    UNROLL_FULLY
    for (int half = VECTOR_QUADS / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++) quads.parts[i] += quads.parts[i + half];
    Quad four = quads.parts[0], two = four + (Quad){four[2], four[3], four[2], four[3]};
    return two[0] + two[1];
}

ALWAYS_INLINE float vec_largest(Vec x) {
    for (int half = VECTOR_FLOATS / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++) x[i] = x[i] > x[i + half] ? x[i] : x[i + half];
    return x[0];
}
