// The transforms of runtime/kernels/winograd.h, whose letters these are. A thread transforms one square in registers.
// Between them, the chains are plain matrix products, one for each of the 36 points.
#include "runtime/kernels/winograd.h"

#define FILTER WINOGRAD_FILTER_SIDE
#define SIDE WINOGRAD_TILE_SIDE
#define SPAN (SIDE + FILTER - 1)

#define P WINOGRAD_P
#define Q WINOGRAD_Q
#define PP (P * P)
#define QQ (Q * Q)
#define S (PP + QQ)
#define T (PP * QQ)
#define Z (1 / T)
#define U (1 / (2 * PP * (PP - QQ)))
#define V (1 / (2 * QQ * (QQ - PP)))

typedef enum Transform { B_TRANSPOSED, G_PLAIN, A_TRANSPOSED, A_PLAIN, G_TRANSPOSED } Transform;

// Values at the points P, -P, Q and -Q, from a polynomial's even and odd parts there.
FUNCTION void at_four_points(float *out, float even_at_p, float odd_at_p, float even_at_q, float odd_at_q) {
    out[1] = fmaf(P, odd_at_p, even_at_p);
    out[2] = fmaf(-P, odd_at_p, even_at_p);
    out[3] = fmaf(Q, odd_at_q, even_at_q);
    out[4] = fmaf(-Q, odd_at_q, even_at_q);
}

FUNCTION void transform_line(Transform transform, const float *in, float *out) {
    float sum_p = in[1] + in[2], difference_p = in[1] - in[2], sum_q = in[3] + in[4], difference_q = in[3] - in[4];
    switch (transform) {
    case B_TRANSPOSED:
        out[0] = fmaf(T, in[0], fmaf(-S, in[2], in[4]));
        at_four_points(out, fmaf(-QQ, in[2], in[4]), fmaf(-QQ, in[1], in[3]), fmaf(-PP, in[2], in[4]),
                       fmaf(-PP, in[1], in[3]));
        out[5] = fmaf(T, in[1], fmaf(-S, in[3], in[5]));
        break;
    case G_PLAIN:
        out[0] = in[0] * Z;
        at_four_points(out, fmaf(PP, in[2], in[0]), in[1], fmaf(QQ, in[2], in[0]), in[1]);
        UNROLL for (int i = 1; i <= 4; i++) out[i] *= i <= 2 ? U : V;
        out[5] = in[2];
        break;
    case A_PLAIN:
        out[0] = in[0];
        at_four_points(out, fmaf(PP, in[2], in[0]), fmaf(PP, in[3], in[1]), fmaf(QQ, in[2], in[0]),
                       fmaf(QQ, in[3], in[1]));
        out[5] = in[3];
        break;
    case A_TRANSPOSED:
        out[0] = in[0] + sum_p + sum_q;
        out[1] = difference_p * P + difference_q * Q;
        out[2] = fmaf(QQ, sum_q, sum_p * PP);
        out[3] = fmaf(QQ, difference_q * Q, fmaf(PP, difference_p * P, in[5]));
        break;
    case G_TRANSPOSED:
        out[0] = fmaf(Z, in[0], sum_p * U + sum_q * V);
        out[1] = fmaf(Q, difference_q * V, difference_p * U * P);
        out[2] = fmaf(QQ, sum_q * V, fmaf(PP, sum_p * U, in[5]));
        break;
    }
}

// A smaller square is the top left corner of one, and the compiler drops the work on the rest.
typedef struct Square {
    float at[SPAN][SPAN];
} Square;

#define FOR_SQUARE(i, j, side) UNROLL for (int i = 0; i < (side); i++) UNROLL for (int j = 0; j < (side); j++)

FUNCTION Square empty_square(void) {
    Square square;
    FOR_SQUARE (i, j, SPAN) square.at[i][j] = 0;
    return square;
}

// Transforms each row, and transposes. So twice is along the rows and then down the columns.
FUNCTION Square transform_rows(Transform transform, Square square) {
    Square result;
    UNROLL for (int i = 0; i < SPAN; i++) {
        float line[SPAN] = {0, 0, 0, 0, 0, 0};
        transform_line(transform, square.at[i], line);
        UNROLL for (int j = 0; j < SPAN; j++) result.at[j][i] = line[j];
    }
    return result;
}

FUNCTION Square transformed(Transform transform, Square square) {
    return transform_rows(transform, transform_rows(transform, square));
}

// Each point has a matrix of its own, `stride` floats after the one before.
FUNCTION void store_points(GLOBAL float *points, long stride, Square square) {
    FOR_SQUARE (i, j, SPAN) points[(i * SPAN + j) * stride] = square.at[i][j];
}

FUNCTION Square load_points(GLOBAL const float *points, long stride) {
    Square square;
    FOR_SQUARE (i, j, SPAN) square.at[i][j] = points[(i * SPAN + j) * stride];
    return square;
}

// A thread has one square of taps of w, which is [filter, channel, layer, taps]. At each point, the squares are
// [filter, layer, channel], or rotated [layer, filter, channel], so that the axes which a product sums over are
// adjacent.
FUNCTION long count_squares(const WinogradFilterArguments *a) {
    return a->filters * a->channels.value * a->layers.value;
}

FUNCTION long own_square(const WinogradFilterArguments *a) {
    long filter = thread_number(), layers = a->layers.value;
    long layer = take_digit(&filter, a->layers);
    long channel = take_digit(&filter, a->channels);
    long row = a->is_rotated ? (layers - 1 - layer) * a->filters + filter : filter * layers + layer;
    return row * a->channels.value + channel;
}

// `points` is [point, square].
FUNCTION void transform_filters(const WinogradFilterArguments a, LOCAL float *shared, GLOBAL const float *w,
                                GLOBAL float *points) {
    long squares = count_squares(&a);
    if (thread_number() >= squares) return;
    Square square = empty_square();
    FOR_SQUARE (i, j, FILTER) {
        int tap = i * FILTER + j;
        square.at[i][j] = w[thread_number() * FILTER * FILTER + (a.is_rotated ? FILTER * FILTER - 1 - tap : tap)];
    }
    store_points(points + own_square(&a), squares, transformed(G_PLAIN, square));
}

// `points` is [part, point, square].
FUNCTION void add_filter_parts(const WinogradFilterArguments a, LOCAL float *shared, GLOBAL const float *points,
                               GLOBAL float *dw) {
    long squares = count_squares(&a);
    if (thread_number() >= squares) return;
    dw += thread_number() * FILTER * FILTER;
    points += own_square(&a);
    Square sum = empty_square();
    FOR_SQUARE (i, j, FILTER) {
        if (a.holds_earlier) sum.at[i][j] = dw[i * FILTER + j];
    }
    for (long part = 0; part < a.parts; part++) {
        Square term = transformed(G_TRANSPOSED, load_points(points + part * SPAN * SPAN * squares, squares));
        bool is_first = part == 0 && !a.holds_earlier;
        FOR_SQUARE (i, j, FILTER) sum.at[i][j] = is_first ? term.at[i][j] : sum.at[i][j] + term.at[i][j];
    }
    FOR_SQUARE (i, j, FILTER) dw[i * FILTER + j] = sum.at[i][j];
}

// One channel of one tile. Here `points` is [point, tile, channel].
typedef struct Corner {
    long tile, plane, row, column, offset;
} Corner;

FUNCTION Corner own_corner(const WinogradArguments *a) {
    Corner corner;
    corner.tile = thread_number();
    long channel = take_digit(&corner.tile, a->channels), image = a->first_tile + corner.tile;
    corner.plane = take_digit(&image, a->stack) - a->padding_ahead;
    corner.column = take_digit(&image, a->tiles_across) * SIDE - a->padding_before;
    corner.row = take_digit(&image, a->tiles_down) * SIDE - a->padding_above;
    long plane = image * a->planes + corner.plane;
    corner.offset = ((plane * a->height + corner.row) * a->width + corner.column) * a->channels.value + channel;
    return corner;
}

FUNCTION bool is_inside(const WinogradArguments *a, Corner corner, int i, int j) {
    return corner.tile < a->tiles && (uint64_t)corner.plane < (uint64_t)a->planes &&
           (uint64_t)(corner.row + i) < (uint64_t)a->height && (uint64_t)(corner.column + j) < (uint64_t)a->width;
}

FUNCTION long pixel_offset(const WinogradArguments *a, Corner corner, int i, int j) {
    return corner.offset + (i * a->width + j) * a->channels.value;
}

FUNCTION void read_tile(const WinogradArguments *a, Transform transform, GLOBAL const float *image,
                        GLOBAL float *points) {
    Corner corner = own_corner(a);
    if (corner.tile >= a->room) return;
    Square square = empty_square();
    FOR_SQUARE (i, j, transform == A_PLAIN ? SIDE : SPAN) {
        if (is_inside(a, corner, i, j)) square.at[i][j] = image[pixel_offset(a, corner, i, j)];
    }
    store_points(points + thread_number(), a->room * a->channels.value, transformed(transform, square));
}

FUNCTION void transform_inputs(const WinogradArguments a, LOCAL float *shared, GLOBAL const float *image,
                               GLOBAL float *points) {
    read_tile(&a, B_TRANSPOSED, image, points);
}

FUNCTION void transform_gradients(const WinogradArguments a, LOCAL float *shared, GLOBAL const float *image,
                                  GLOBAL float *points) {
    read_tile(&a, A_PLAIN, image, points);
}

FUNCTION void write_tiles(const WinogradArguments a, LOCAL float *shared, GLOBAL const float *points,
                          GLOBAL float *image) {
    Corner corner = own_corner(&a);
    if (corner.tile >= a.tiles) return;
    Square tile = transformed(A_TRANSPOSED, load_points(points + thread_number(), a.room * a.channels.value));
    FOR_SQUARE (i, j, SIDE) {
        if (is_inside(&a, corner, i, j)) image[pixel_offset(&a, corner, i, j)] = tile.at[i][j];
    }
}
