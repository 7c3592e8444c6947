// Attention and its gradient, which store no scores: a group computes them again, a tile at a time, as it needs them.
//
// A group owns 64 rows of a result, and CHUNKS times 64 of its columns. For y and dq the rows are queries, and it walks
// over the keys. For dk and dv the rows are keys, and it walks over the queries.
#define TILE 64
#include "runtime/gpu/kernels/tile.cl"
#include "runtime/kernels/functions/exponential.h"
#include "runtime/kernels/product.h"

#include "runtime/gpu/kernels/chains.cl"

// The slabs, a tile of weights as [column][row], and a float for each row.
#define WEIGHTS_AT TILE_SHARED_FLOATS
#define ROW_VALUES_AT (WEIGHTS_AT + TILE * SLAB_WIDTH)
#define SHARED_FLOATS (ROW_VALUES_AT + TILE)

typedef struct Head {
    long index;
    GLOBAL const float *q, *k, *v, *mask;
    GLOBAL const uint8_t *dropout_mask;
} Head;

FUNCTION Head head_of(const AttentionArguments *a, long index, GLOBAL const float *q, GLOBAL const float *k,
                      GLOBAL const float *v, GLOBAL const float *mask, GLOBAL const uint8_t *dropout_mask) {
    Head head = {index,
                 q + matrix_offset(&a->heads, &a->q, index),
                 k + matrix_offset(&a->heads, &a->k, index),
                 v + matrix_offset(&a->heads, &a->v, index),
                 mask + matrix_offset(&a->heads, &a->mask, index),
                 dropout_mask + index * a->queries * a->keys};
    return head;
}

// The rows of a matrix from `first` on, as a factor whose depth runs along them.
FUNCTION Factor rows_from(GLOBAL const float *x, const MatrixStrides *strides, long first, long rows, long width) {
    return factor_of(x + first * strides->down, rows - first, strides->down, width, strides->across, true);
}

FUNCTION bool sees(const AttentionArguments *a, long t, long s) {
    return t < a->queries && s < a->keys && (!a->causal || s <= t);
}

FUNCTION float score_of(const AttentionArguments *a, const Head *head, long t, long s, float chain) {
    float scaled = finish_sum(chain) * a->scale;
    return a->masked ? scaled + head->mask[t * a->mask.down + s] : scaled;
}

FUNCTION float after_dropout(const AttentionArguments *a, const Head *head, long t, long s, float x) {
    if (a->dropout_scale == 0 || !sees(a, t, s)) return x;
    return x * ((float)head->dropout_mask[t * a->keys + s] * a->dropout_scale);
}

// Ends with a barrier.
FUNCTION void share_weights(const Sums *weights, LOCAL float *shared) {
    UNROLL for (int j = 0; j < OWN; j++) {
        float4 column = {weights->at[0][j], weights->at[1][j], weights->at[2][j], weights->at[3][j]};
        *(LOCAL float4 *)(shared + WEIGHTS_AT + own_column(j) * SLAB_WIDTH + own_row(0)) = column;
    }
    BARRIER();
}

// Extends the chains of a result by the shared weights times rows of x, from row `first` on. The result has `width`
// columns from `column` on.
FUNCTION void add_weighted_rows(Sums *results, LOCAL float *shared, GLOBAL const float *x, const MatrixStrides *strides,
                                long first, long rows, long column, long width) {
    UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
        long start = column + chunk * TILE;
        Factor factor = factor_of(x + first * strides->down + start * strides->across, width - start, strides->across,
                                  rows - first, strides->down, false);
        UNROLL for (int slab = 0; slab < TILE / SLAB_DEPTH; slab++) {
            put_in_slab(shared + slab * SLAB_FLOATS, false, fetch(&factor, slab * SLAB_DEPTH));
        }
        BARRIER();
        for (int slab = 0; slab < TILE / SLAB_DEPTH; slab++)
            multiply_slabs(&results[chunk], shared + WEIGHTS_AT + slab * SLAB_FLOATS, shared + slab * SLAB_FLOATS);
        BARRIER();
    }
}

FUNCTION TilePlace own_result_tile(const AttentionArguments *a) {
    TilePlace tile = own_tile(a->tiles);
    tile.column *= CHUNKS;
    return tile;
}

FUNCTION void store_result(const AttentionArguments *a, const Sums *results, GLOBAL float *y,
                           const MatrixStrides *strides, TilePlace tile, long rows, long width) {
    y += matrix_offset(&a->heads, strides, tile.matrix) + tile.row * strides->down;
    UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
        long start = tile.column + chunk * TILE;
        store_tile(&results[chunk], y + start * strides->across, strides->down, strides->across, rows - tile.row,
                   width - start);
    }
}

FUNCTION long keys_seen(const AttentionArguments *a, long first_query) {
    return a->causal ? least(first_query + TILE, a->keys) : a->keys;
}
