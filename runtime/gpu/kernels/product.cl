// Matrix products. The host defines TILE, A_ALONG_DEPTH, B_ALONG_DEPTH and IS_BFLOAT16.
#include "runtime/gpu/kernels/tile.cl"
#include "runtime/kernels/accumulate.h"

#if IS_BFLOAT16
FUNCTION Four nearest_bfloat16(Four four) {
    UNROLL for (int i = 0; i < 4; i++) {
        unsigned bits = bits_of_float(four.at[i]);
        if (four.at[i] == four.at[i]) four.at[i] = float_of_bits((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000);
    }
    return four;
}
#define ROUNDED nearest_bfloat16
#endif

#include "runtime/gpu/kernels/chains.cl"

#define SHARED_FLOATS TILE_SHARED_FLOATS
#define GROUPS_AT_ONCE (TILE == LARGE_TILE ? 2 : 3)

FUNCTION Sums product_tile(const ProductArguments *p, TilePlace tile, Sums start, LOCAL float *shared,
                           GLOBAL const float *a, GLOBAL const float *b) {
    a += matrix_offset(&p->batch, &p->a, tile.matrix) + tile.row * p->a.down;
    b += matrix_offset(&p->batch, &p->b, tile.matrix) + tile.column * p->b.across;
    Factor left = factor_of(a, p->rows - tile.row, p->a.down, p->depth, p->a.across, A_ALONG_DEPTH);
    Factor right = factor_of(b, p->columns - tile.column, p->b.across, p->depth, p->b.down, B_ALONG_DEPTH);
    return extend_chains(start, &left, &right, shared);
}

FUNCTION void product(const ProductArguments p, LOCAL float *shared, GLOBAL const float *a, GLOBAL const float *b,
                      GLOBAL float *c) {
    TilePlace tile = own_tile(p.tiles);
    Sums sums = product_tile(&p, tile, no_sums(), shared, a, b);
    c += matrix_offset(&p.batch, &p.c, tile.matrix) + tile.row * p.c.down + tile.column;
    store_tile(&sums, c, p.c.down, 1, p.rows - tile.row, p.columns - tile.column);
}

FUNCTION void product_onward(const ProductArguments p, LOCAL float *shared, GLOBAL const float *a,
                             GLOBAL const float *b, GLOBAL float *c) {
    TilePlace tile = own_tile(p.tiles);
    c += matrix_offset(&p.batch, &p.c, tile.matrix) + tile.row * p.c.down + tile.column;
    Sums sums;
    UNROLL for (int i = 0; i < OWN; i++) {
        UNROLL for (int j = 0; j < OWN; j += 4) {
            long count = tile.row + own_row(i) < p.rows ? p.columns - tile.column - own_column(j) : 0;
            Four four = load_four(c + own_row(i) * p.c.down + own_column(j), 1, count);
            UNROLL for (int n = 0; n < 4; n++) sums.at[i][j + n] = four.at[n];
        }
    }
    sums = product_tile(&p, tile, sums, shared, a, b);
    store_tile(&sums, c, p.c.down, 1, p.rows - tile.row, p.columns - tile.column);
}

FUNCTION void accumulate_four(GLOBAL float *target, long buffers, long stride, long count, Four sum) {
    for (long buffer = buffers - 1; buffer >= 0; buffer--) {
        Four term = load_four(target + buffer * stride, 1, count);
        UNROLL for (int i = 0; i < 4; i++) sum.at[i] += term.at[i];
        if (buffer == buffers - 1 && buffer > 0) store_four(target + buffer * stride, 1, count, sum);
    }
    store_four(target, 1, count, sum);
}

FUNCTION void accumulate_product(const ProductArguments p, LOCAL float *shared, GLOBAL const float *a,
                                 GLOBAL const float *b, GLOBAL const long *accumulation, GLOBAL float *stack) {
    TilePlace tile = own_tile(p.tiles);
    Sums sums = product_tile(&p, tile, no_sums(), shared, a, b);
    long buffers = accumulation[ACCUMULATION_COUNT], stride = accumulation[ACCUMULATION_STRIDE];
    GLOBAL float *target = stack + accumulation[ACCUMULATION_TARGET] * stride;
    UNROLL for (int i = 0; i < OWN; i++) {
        UNROLL for (int j = 0; j < OWN; j += 4) {
            long row = tile.row + own_row(i), column = tile.column + own_column(j);
            if (row < p.rows)
                accumulate_four(target + row * p.columns + column, buffers, stride, p.columns - column,
                                own_results(&sums, i, j));
        }
    }
}
