// runtime/cpu/kernels/emulated_fma.h: a fused multiply-add for x86 CPUs that have none.
//
// The product of two floats is exact in float64. Adding the third rounds once, and going back to float32 rounds again.
// Rounding twice goes wrong only where the first lands exactly halfway between two floats. There the error of the
// addition says which way the exact sum lies. The conversions treat denormal numbers just as the instruction would.
#pragma once

#include <emmintrin.h>

// product + addend, moved one step towards the exact sum if it is inexact and its last bit is 0 ("rounding to odd").
// An inexact sum is then never halfway between two floats.
static inline __m128d sum_rounded_to_odd(__m128d product, __m128d addend) {
    __m128d sum = product + addend, addend_part = sum - product;
    __m128d error = (product - (sum - addend_part)) + (addend - addend_part); // Knuth's two-sum; NaN if sum is infinite
    __m128i rounded_up = (__m128i)_mm_cmplt_pd(error * sum, _mm_setzero_pd()); // -1 where the sum is too large in size
    __m128i rounded_down = (__m128i)_mm_cmpgt_pd(error * sum, _mm_setzero_pd());
    return (__m128d)(((__m128i)sum + rounded_up) | ((rounded_up | rounded_down) & 1));
}

// Not inlined, since unrolled loops would hold hundreds of copies.
static __attribute__((noinline, unused)) __m128 emulated_fma(__m128 a, __m128 b, __m128 c) {
    enum { DROPPED_BITS = (1 << 29) - 1, HALFWAY = 1 << 28 }; // float64 has 29 more bits than float32
    __m128d low_product = _mm_cvtps_pd(a) * _mm_cvtps_pd(b), low_addend = _mm_cvtps_pd(c);
    __m128d high_product = _mm_cvtps_pd(_mm_movehl_ps(a, a)) * _mm_cvtps_pd(_mm_movehl_ps(b, b));
    __m128d high_addend = _mm_cvtps_pd(_mm_movehl_ps(c, c));
    __m128d low = low_product + low_addend, high = high_product + high_addend;
    __m128i last_words = (__m128i)_mm_shuffle_ps((__m128)low, (__m128)high, _MM_SHUFFLE(2, 0, 2, 0));
    if (_mm_movemask_epi8(_mm_cmpeq_epi32(last_words & _mm_set1_epi32(DROPPED_BITS), _mm_set1_epi32(HALFWAY)))) {
        low = sum_rounded_to_odd(low_product, low_addend);
        high = sum_rounded_to_odd(high_product, high_addend);
    }
    return _mm_movelh_ps(_mm_cvtpd_ps(low), _mm_cvtpd_ps(high));
}
