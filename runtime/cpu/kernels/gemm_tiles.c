// The innermost loops of a product: a few rows of a sweep across a packed b, one tile of the result at a time.
#include "runtime/cpu/kernels/gemm.h"

enum { UNROLLED = 8 };

typedef Vec Sums[TILE_ROWS][TILE_VECTORS];

// vec_fma, in the register of `sum`. Left to choose, gcc moves the sums around in an unrolled loop and spills some.
ALWAYS_INLINE Vec add_in_place(Vec sum, Vec a, Vec b) {
#ifdef __AVX2__
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return vec_fma(a, b, sum);
#endif
}

ALWAYS_INLINE void add_terms(Sums sums, const float *a, int64_t row_stride, const float *b, int rows, int vectors) {
    UNROLL_FULLY
    for (int i = 0; i < rows; i++) {
        Vec factor = vec_all(a[i * row_stride]);
        UNROLL_FULLY
        for (int j = 0; j < vectors; j++) sums[i][j] = add_in_place(sums[i][j], factor, vec_load(b + j * LANES));
    }
}

ALWAYS_INLINE void fetch_tile(const float *c, int64_t c_stride, int rows, int vectors) {
    UNROLL_FULLY
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < vectors * LANES; j += LINE_FLOATS) __builtin_prefetch(c + i * c_stride + j, 1);
}

ALWAYS_INLINE void store_tile(Sums sums, float *c, int64_t c_stride, bool adds, int rows, int vectors,
                              int64_t columns) {
    UNROLL_FULLY
    for (int i = 0; i < rows; i++) {
        UNROLL_FULLY
        for (int j = 0; j < vectors; j++) {
            float *at = c + i * c_stride + j * LANES;
            int64_t left = j + 1 < vectors ? LANES : columns - j * LANES;
            vec_store_upto(at, adds ? sums[i][j] + vec_load_upto(at, left) : sums[i][j], left);
        }
    }
}

ALWAYS_INLINE void multiply_tile(const Product *tile, const float *b, int rows, int vectors) {
    Sums sums = {0};
    const Matrix a = tile->a;
    fetch_tile(tile->c, tile->c_stride, rows, vectors);
#pragma GCC unroll 4
    for (int64_t k = 0; k < tile->depth; k++)
        add_terms(sums, a.data + k * a.column_stride, a.row_stride, b + k * TILE_COLUMNS, rows, vectors);
    store_tile(sums, tile->c, tile->c_stride, tile->adds, rows, vectors, tile->columns);
}

// Each size of tile needs code of its own for its sums to stay in registers.
#define DEFINE_TILES(rows)                                                                                             \
    static void multiply_##rows##_rows(const Product *tile, const float *b) {                                          \
        int64_t vectors = divide_up(tile->columns, LANES);                                                             \
        if (vectors >= TILE_VECTORS) multiply_tile(tile, b, rows, TILE_VECTORS);                                       \
        if (vectors == 1) multiply_tile(tile, b, rows, 1);                                                             \
        if (vectors == 2 && TILE_VECTORS > 2) multiply_tile(tile, b, rows, 2);                                         \
        if (vectors == 3 && TILE_VECTORS > 3) multiply_tile(tile, b, rows, TILE_VECTORS - 1);                          \
    }
DEFINE_TILES(1)
DEFINE_TILES(2)
DEFINE_TILES(3)
DEFINE_TILES(4)
DEFINE_TILES(5)
DEFINE_TILES(6)

// With `fetches`, it asks for two runs of memory a little at a time: in one burst, they would hold up the loads of b.
ALWAYS_INLINE void multiply_whole_tile(const Product *strip, Matrix a, const float *b, float *c, bool fetches,
                                       const float *ahead, int64_t to_second) {
    Sums sums = {0};
    int64_t left = strip->depth;
    fetch_tile(c, strip->c_stride, TILE_ROWS, TILE_VECTORS);
    for (; left >= UNROLLED; left -= UNROLLED) {
        UNROLL_FULLY
        for (int k = 0; k < UNROLLED; k++, a.data += a.column_stride, b += TILE_COLUMNS) {
            if (fetches && k % (UNROLLED / 2) == 0) __builtin_prefetch(ahead + (k ? to_second : 0), 0, 2);
            add_terms(sums, a.data, a.row_stride, b, TILE_ROWS, TILE_VECTORS);
        }
        if (fetches) ahead += UNROLLED;
    }
    for (; left > 0; left--, a.data += a.column_stride, b += TILE_COLUMNS)
        add_terms(sums, a.data, a.row_stride, b, TILE_ROWS, TILE_VECTORS);
    if (strip->adds)
        store_tile(sums, c, strip->c_stride, true, TILE_ROWS, TILE_VECTORS, TILE_COLUMNS);
    else
        store_tile(sums, c, strip->c_stride, false, TILE_ROWS, TILE_VECTORS, TILE_COLUMNS);
}

// The whole tiles of the first rows, where nearly all the time goes. A strip's first tiles fetch the next strip of a.
ALWAYS_INLINE void sweep(const Strips *strips, int64_t rows, int64_t row_stride, int64_t column_stride) {
    const Product whole = strips->product;
    const Packed b = strips->b;
    const int64_t tiles = whole.columns / TILE_COLUMNS, a_stride = strips->a_stride;
    const int64_t fetching = strips->fetches ? min64(tiles, TILE_ROWS / 2) : 0;
    for (int64_t row = 0; row < rows; row += TILE_ROWS) {
        const Matrix a = {whole.a.data + row * a_stride, row_stride, column_stride};
        const float *panel = b.data, *next = a.data + TILE_ROWS * a_stride;
        float *c = whole.c + row * whole.c_stride;
        for (int64_t run = 2 * fetching; strips->fetches && run < TILE_ROWS; run++)
            for (int64_t k = 0; k < whole.depth; k += LINE_FLOATS) __builtin_prefetch(next + run * a_stride + k, 0, 2);
        for (int64_t i = 0; i < fetching; i++, panel += b.panel_stride, c += TILE_COLUMNS)
            multiply_whole_tile(&whole, a, panel, c, true, next + 2 * i * a_stride, a_stride);
        for (int64_t i = fetching; i < tiles; i++, panel += b.panel_stride, c += TILE_COLUMNS)
            multiply_whole_tile(&whole, a, panel, c, false, NULL, 0);
    }
}

// Apart, so that each has all the registers.
static __attribute__((noinline)) void sweep_along_rows(const Strips *strips, int64_t rows) {
    sweep(strips, rows, strips->product.a.row_stride, 1);
}

static __attribute__((noinline)) void sweep_along_columns(const Strips *strips, int64_t rows) {
    sweep(strips, rows, 1, strips->product.a.column_stride);
}

static void multiply_rest(const Strips *strips, int64_t row, int64_t rows, int64_t first_column) {
    static void (*const multiply[TILE_ROWS])(const Product *, const float *) = {
        multiply_1_rows, multiply_2_rows, multiply_3_rows, multiply_4_rows, multiply_5_rows, multiply_6_rows};
    const Product *whole = &strips->product;
    Product tile = *whole;
    tile.a.data += row * strips->a_stride;
    for (int64_t column = first_column; column < whole->columns; column += TILE_COLUMNS) {
        tile.c = whole->c + row * whole->c_stride + column;
        tile.columns = min64(TILE_COLUMNS, whole->columns - column);
        multiply[rows - 1](&tile, strips->b.data + column / TILE_COLUMNS * strips->b.panel_stride);
    }
}

void gemm_strips(const Strips *strips) {
    enum { ENOUGH_ROWS = 4 }; // with fewer, the multipliers wait for each other's sums
    const Product *whole = &strips->product;
    const Matrix a = whole->a;
    const int64_t rest = whole->rows % TILE_ROWS;
    bool lends = rest && rest < ENOUGH_ROWS && whole->rows > TILE_ROWS && strips->a_stride == a.row_stride;
    int64_t row = whole->rows - rest - (lends ? TILE_ROWS : 0);
    int64_t swept = a.row_stride == 1 || a.column_stride == 1 ? whole->columns / TILE_COLUMNS * TILE_COLUMNS : 0;
    if (swept) (a.column_stride == 1 ? sweep_along_rows : sweep_along_columns)(strips, row);
    for (int64_t i = 0; i < row && swept < whole->columns; i += TILE_ROWS) multiply_rest(strips, i, TILE_ROWS, swept);
    if (lends) {
        multiply_rest(strips, row, whole->rows - ENOUGH_ROWS - row, 0);
        row = whole->rows - ENOUGH_ROWS;
    }
    if (row < whole->rows) multiply_rest(strips, row, whole->rows - row, 0);
}
