// runtime/cpu/kernels/winograd_transforms.h: the transforms of runtime/kernels/winograd.h, on a vector of channels.
#pragma once

#include <stdbool.h>

#include "runtime/cpu/kernels/vector.h"
#include "runtime/kernels/winograd.h"

enum { FILTER_SIDE = WINOGRAD_FILTER_SIDE, TILE_SIDE = WINOGRAD_TILE_SIDE };
enum { SPAN = TILE_SIDE + FILTER_SIDE - 1 }; // of the inputs under a tile
enum { TAPS = FILTER_SIDE * FILTER_SIDE, POINTS = SPAN * SPAN };

static const float P = WINOGRAD_P, Q = WINOGRAD_Q;

// One axis's transform, from `in` to `out`.
typedef void Transform(const Vec *in, Vec *out);

ALWAYS_INLINE Vec add_scaled(Vec sum, float factor, Vec x) { return vec_fma(vec_all(factor), x, sum); }

// A polynomial at `point` and at `-point`, given that it is even + point * odd.
ALWAYS_INLINE void plus_and_minus(Vec even, float point, Vec odd, Vec *out) {
    out[0] = add_scaled(even, point, odd);
    out[1] = add_scaled(even, -point, odd);
}

// B' d
ALWAYS_INLINE void inputs_to_points(const Vec *d, Vec *out) {
    out[0] = add_scaled(add_scaled(d[4], -(P * P + Q * Q), d[2]), P * P * Q * Q, d[0]);
    plus_and_minus(add_scaled(d[4], -Q * Q, d[2]), P, add_scaled(d[3], -Q * Q, d[1]), out + 1);
    plus_and_minus(add_scaled(d[4], -P * P, d[2]), Q, add_scaled(d[3], -P * P, d[1]), out + 3);
    out[5] = add_scaled(add_scaled(d[5], -(P * P + Q * Q), d[3]), P * P * Q * Q, d[1]);
}

// A y, for the weight gradient
ALWAYS_INLINE void outputs_to_points(const Vec *y, Vec *out) {
    out[0] = y[0];
    plus_and_minus(add_scaled(y[0], P * P, y[2]), P, add_scaled(y[1], P * P, y[3]), out + 1);
    plus_and_minus(add_scaled(y[0], Q * Q, y[2]), Q, add_scaled(y[1], Q * Q, y[3]), out + 3);
    out[5] = y[3];
}

// A' m
ALWAYS_INLINE void points_to_outputs(const Vec *m, Vec *y) {
    Vec even_p = m[1] + m[2], odd_p = (m[1] - m[2]) * P, even_q = m[3] + m[4], odd_q = (m[3] - m[4]) * Q;
    y[0] = m[0] + even_p + even_q;
    y[1] = odd_p + odd_q;
    y[2] = add_scaled(even_p * (P * P), Q * Q, even_q);
    y[3] = add_scaled(add_scaled(m[5], P * P, odd_p), Q * Q, odd_q);
}

// G also divides by the product of a point's distances to the other finite points.
ALWAYS_INLINE float weight_of_zero(void) { return 1 / (P * P * Q * Q); }
ALWAYS_INLINE float weight_of(float point, float other) {
    return 1 / (2 * point * point * (point * point - other * other));
}

// G g
ALWAYS_INLINE void taps_to_points(const Vec *g, Vec *out) {
    out[0] = g[0] * weight_of_zero();
    plus_and_minus(add_scaled(g[0], P * P, g[2]), P, g[1], out + 1);
    plus_and_minus(add_scaled(g[0], Q * Q, g[2]), Q, g[1], out + 3);
    for (int i = 1; i <= 4; i++) out[i] *= i <= 2 ? weight_of(P, Q) : weight_of(Q, P);
    out[5] = g[2];
}

// G' m, for the weight gradient
ALWAYS_INLINE void points_to_taps(const Vec *m, Vec *g) {
    Vec even_p = (m[1] + m[2]) * weight_of(P, Q), odd_p = (m[1] - m[2]) * weight_of(P, Q);
    Vec even_q = (m[3] + m[4]) * weight_of(Q, P), odd_q = (m[3] - m[4]) * weight_of(Q, P);
    g[0] = add_scaled(even_p + even_q, weight_of_zero(), m[0]);
    g[1] = add_scaled(odd_p * P, Q, odd_q);
    g[2] = add_scaled(add_scaled(m[5], P * P, even_p), Q * Q, even_q);
}

// Where the side * side vectors of a square are, in row-major order. Those of a strided square are `stride` apart, from
// `first` on. Those of a scattered square are `offset` floats into each of `places`.
typedef struct Square {
    int side;
    float *first;
    int64_t stride;
    float *const *places;
    int64_t offset;
    bool is_scattered;
    bool prefetches;
    int64_t ahead; // from each vector to the one that is prefetched
} Square;

ALWAYS_INLINE Square strided_square(int side, float *first, int64_t stride) {
    return (Square){.side = side, .first = first, .stride = stride};
}

ALWAYS_INLINE Square scattered_square(int side, float *const *places, int64_t offset) {
    return (Square){.side = side, .places = places, .offset = offset, .is_scattered = true};
}

ALWAYS_INLINE float *square_at(Square square, int row, int column) {
    int index = row * square.side + column;
    return square.is_scattered ? square.places[index] + square.offset : square.first + index * square.stride;
}

// A square touches more separate cache lines than the CPU can follow, so it prefetches those of a later one.
ALWAYS_INLINE Square with_prefetch(Square square, int64_t ahead) {
    square.prefetches = true;
    square.ahead = ahead;
    return square;
}

// Applies the transform along the rows, and then down the columns. It reads at most `left` elements of each vector.
ALWAYS_INLINE void transform_square(Transform *transform, Square from, Square to, int64_t left) {
    Vec halfway[SPAN][SPAN], in[SPAN], out[SPAN];
    UNROLL_FULLY
    for (int row = 0; row < from.side; row++) {
        UNROLL_FULLY
        for (int i = 0; i < from.side; i++) {
            in[i] = vec_load_upto(square_at(from, row, i), left);
            if (from.prefetches) __builtin_prefetch(square_at(from, row, i) + from.ahead);
        }
        transform(in, halfway[row]);
    }
    UNROLL_FULLY
    for (int column = 0; column < to.side; column++) {
        UNROLL_FULLY
        for (int i = 0; i < from.side; i++) in[i] = halfway[i][column];
        transform(in, out);
        UNROLL_FULLY
        for (int i = 0; i < to.side; i++) {
            vec_store(square_at(to, i, column), out[i]);
            if (to.prefetches) __builtin_prefetch(square_at(to, i, column) + to.ahead);
        }
    }
}
