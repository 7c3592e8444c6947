// runtime/cpu/kernels/transpose.h: transposes matrices in small squares, so that both reads and writes are contiguous.
#pragma once

#include "runtime/cpu/kernels/vector.h"

enum { SQUARE = 8 }; // floats along the side of a square

// Transposes a square whose source rows are `stride` apart.
ALWAYS_INLINE void transpose_square(float *to, int64_t to_stride, const float *from, int64_t stride) {
#ifdef __AVX2__
    // Four columns at a time. x[i] holds them for rows i and i + 4, and the shuffles transpose each 4 by 4 half.
    for (int half = 0; half < SQUARE; half += 4) {
        __m256 x[4];
        for (int i = 0; i < 4; i++) x[i] = _mm256_loadu2_m128(from + (i + 4) * stride + half, from + i * stride + half);
        __m256 low01 = _mm256_unpacklo_ps(x[0], x[1]), high01 = _mm256_unpackhi_ps(x[0], x[1]);
        __m256 low23 = _mm256_unpacklo_ps(x[2], x[3]), high23 = _mm256_unpackhi_ps(x[2], x[3]);
        _mm256_storeu_ps(to + (half + 0) * to_stride, _mm256_shuffle_ps(low01, low23, 0x44));
        _mm256_storeu_ps(to + (half + 1) * to_stride, _mm256_shuffle_ps(low01, low23, 0xEE));
        _mm256_storeu_ps(to + (half + 2) * to_stride, _mm256_shuffle_ps(high01, high23, 0x44));
        _mm256_storeu_ps(to + (half + 3) * to_stride, _mm256_shuffle_ps(high01, high23, 0xEE));
    }
#else
    for (int i = 0; i < SQUARE; i++)
        for (int j = 0; j < SQUARE; j++) to[i * to_stride + j] = from[j * stride + i];
#endif
}

// `from` is [rows, columns], and `to` becomes [columns, rows].
static inline void transpose_floats(float *to, int64_t to_stride, const float *from, int64_t stride, int64_t rows,
                                    int64_t columns) {
    const int64_t square_rows = rows / SQUARE * SQUARE, square_columns = columns / SQUARE * SQUARE;
    for (int64_t i = 0; i < square_rows; i += SQUARE)
        for (int64_t j = 0; j < square_columns; j += SQUARE)
            transpose_square(to + j * to_stride + i, to_stride, from + i * stride + j, stride);
    // What the squares left out: the last columns beside them, and the whole rows below them.
    for (int64_t i = 0; i < rows; i++) {
        int64_t first_column = i < square_rows ? square_columns : 0;
        for (int64_t j = first_column; j < columns; j++) to[j * to_stride + i] = from[i * stride + j];
    }
}
