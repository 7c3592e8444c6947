// The innermost loops of a product: each strip of a is multiplied by each panel of a packed b, to give a tile of c.
// gemm.h has a picture. Whole tiles have the fastest code, and the partial tiles at the edges of c have their own.
#include "runtime/cpu/kernels/gemm.h"

enum { UNROLLED = 8 }; // terms of a sum in one turn of the innermost loop

typedef Vec Sums[TILE_ROWS][TILE_VECTORS];

// Goes through the upcoming memory, by at most a cache line for every few terms. In one burst, the prefetches would
// hold up the loads of b.
typedef struct Scout {
    const char *next;
    int64_t step; // in bytes
} Scout;

enum { WHOLE_TILE_TERMS = 2, EDGE_TILE_TERMS = 4 }; // for each step of the scout

ALWAYS_INLINE void scout_step(Scout *scout) {
    prefetch_for_later((const void *)scout->next);
    scout->next += scout->step;
}

// With nothing to find, it stays on a line that is in the cache anyway.
static Scout scout_for(const Strips *strips) {
    const Product *product = &strips->product;
    if (!product->upcoming.count) {
        enum { FLOATS_AHEAD = 1024 };
        const bool streams_a =
            strips->prefetches && strips->a_stride == product->depth && product->columns < TILE_COLUMNS;
        if (streams_a)
            return (Scout){(const char *)(product->a.data + FLOATS_AHEAD), sizeof(float[TILE_ROWS][EDGE_TILE_TERMS])};
        return (Scout){.next = (const char *)strips->b.data};
    }
    const int64_t tiles = divide_up(product->rows, TILE_ROWS) * divide_up(product->columns, TILE_COLUMNS);
    const int64_t terms = product->columns < TILE_COLUMNS ? EDGE_TILE_TERMS : WHOLE_TILE_TERMS;
    const int64_t steps = max64(tiles * (product->depth / terms), 1);
    return (Scout){(const char *)product->upcoming.data,
                   min64(divide_up(float_bytes(product->upcoming.count), steps), CACHE_LINE)};
}

// Adds one term to each sum of the tile: a column of the strip times a row of the panel.
ALWAYS_INLINE void add_terms(Sums sums, const float *a, int64_t row_stride, const float *b, int rows, int vectors) {
    UNROLL_FULLY
    for (int i = 0; i < rows; i++) {
        Vec factor = vec_all(a[i * row_stride]);
        UNROLL_FULLY
        for (int j = 0; j < vectors; j++)
            sums[i][j] = add_in_place(sums[i][j], factor, vec_load(b + j * VECTOR_FLOATS));
    }
}

ALWAYS_INLINE void prefetch_tile(const float *c, int64_t c_stride, int rows, int vectors) {
    UNROLL_FULLY
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < vectors * VECTOR_FLOATS; j += LINE_FLOATS) __builtin_prefetch(c + i * c_stride + j, 1);
}

// The running sums that the chains start from.
ALWAYS_INLINE void start_tile(Sums sums, const float *c, int64_t c_stride, bool continues, int rows, int vectors,
                              int64_t columns) {
    UNROLL_FULLY
    for (int i = 0; i < rows; i++) {
        UNROLL_FULLY
        for (int j = 0; j < vectors; j++) {
            int64_t left = j + 1 < vectors ? VECTOR_FLOATS : columns - j * VECTOR_FLOATS;
            sums[i][j] = continues ? vec_load_upto(c + i * c_stride + j * VECTOR_FLOATS, left) : vec_all(0);
        }
    }
}

// Adding 0 ends a chain. It does no harm to one that goes on, where it can only change the sign of a zero.
ALWAYS_INLINE void store_tile(Sums sums, float *c, int64_t c_stride, bool adds, int rows, int vectors,
                              int64_t columns) {
    UNROLL_FULLY
    for (int i = 0; i < rows; i++) {
        UNROLL_FULLY
        for (int j = 0; j < vectors; j++) {
            float *at = c + i * c_stride + j * VECTOR_FLOATS;
            int64_t left = j + 1 < vectors ? VECTOR_FLOATS : columns - j * VECTOR_FLOATS;
            Vec chain = sums[i][j] + 0;
            vec_store_upto(at, adds ? chain + vec_load_upto(at, left) : chain, left);
        }
    }
}

// Tiles of one size that lie below each other, in one panel.
typedef struct Pile {
    Product tile; // the first
    Packed b;
    int64_t count, a_stride; // as in Strips
    Scout *scout;
} Pile;

// Tiles of any size. `rows` and `vectors` must be constants, so that the loops over them unroll.
ALWAYS_INLINE void multiply_pile(const Pile *pile, int rows, int vectors) {
    const Product tile = pile->tile;
    const int64_t a_step = rows * pile->a_stride, b_stride = pile->b.row_stride;
    const bool is_plain = !tile.adds && tile.columns == vectors * VECTOR_FLOATS;
    Scout scout = *pile->scout;
    for (int64_t i = 0; i < pile->count; i++) {
        const float *a = tile.a.data + i * a_step, *b = pile->b.data;
        float *c = tile.c + i * rows * tile.c_stride;
        Sums sums;
        start_tile(sums, c, tile.c_stride, tile.continues, rows, vectors, tile.columns);
        prefetch_tile(c + rows * tile.c_stride, tile.c_stride, rows, vectors);
        int64_t left = tile.depth;
        for (; left >= EDGE_TILE_TERMS; left -= EDGE_TILE_TERMS) {
            scout_step(&scout);
            UNROLL_FULLY
            for (int k = 0; k < EDGE_TILE_TERMS; k++, a += tile.a.column_stride, b += b_stride)
                add_terms(sums, a, tile.a.row_stride, b, rows, vectors);
        }
        for (; left > 0; left--, a += tile.a.column_stride, b += b_stride)
            add_terms(sums, a, tile.a.row_stride, b, rows, vectors);
        if (is_plain) // tested once here, and not for every vector
            store_tile(sums, c, tile.c_stride, false, rows, vectors, vectors * VECTOR_FLOATS);
        else
            store_tile(sums, c, tile.c_stride, tile.adds, rows, vectors, tile.columns);
    }
    pile->scout->next = scout.next;
}

// Each size of tile needs code of its own for its sums to stay in registers.
#define DEFINE_EDGE_TILES(rows)                                                                                        \
    static void multiply_##rows##_rows(const Pile *pile) {                                                             \
        int64_t vectors = divide_up(pile->tile.columns, VECTOR_FLOATS);                                                \
        if (vectors >= TILE_VECTORS) multiply_pile(pile, rows, TILE_VECTORS);                                          \
        if (vectors == 1) multiply_pile(pile, rows, 1);                                                                \
        if (vectors == 2 && TILE_VECTORS > 2) multiply_pile(pile, rows, 2);                                            \
        if (vectors == 3 && TILE_VECTORS > 3) multiply_pile(pile, rows, TILE_VECTORS - 1);                             \
    }
DEFINE_EDGE_TILES(1)
DEFINE_EDGE_TILES(2)
DEFINE_EDGE_TILES(3)
DEFINE_EDGE_TILES(4)
DEFINE_EDGE_TILES(5)
DEFINE_EDGE_TILES(6)

// What a whole tile prefetches, a little at a time. Its kind must be a constant.
typedef struct Prefetch {
    enum { OF_NOTHING, OF_TWO_ROWS, BY_SCOUT } kind;
    const float *rows; // of the next strip
    int64_t row_stride;
    Scout *scout;
} Prefetch;

ALWAYS_INLINE void multiply_whole_tile(const Product *strip, Matrix a, const float *b, float *c, Prefetch prefetch) {
    Sums sums;
    int64_t left = strip->depth;
    if (strip->continues) { // c is needed at once, so each tile prefetches the one below it
        start_tile(sums, c, strip->c_stride, true, TILE_ROWS, TILE_VECTORS, TILE_COLUMNS);
        for (int i = TILE_ROWS; i < 2 * TILE_ROWS; i++)
            for (int j = 0; j < TILE_COLUMNS; j += LINE_FLOATS) prefetch_for_later(c + i * strip->c_stride + j);
    } else {
        start_tile(sums, c, strip->c_stride, false, TILE_ROWS, TILE_VECTORS, TILE_COLUMNS);
        prefetch_tile(c, strip->c_stride, TILE_ROWS, TILE_VECTORS);
    }
    for (; left >= UNROLLED; left -= UNROLLED) {
        UNROLL_FULLY
        for (int k = 0; k < UNROLLED; k++, a.data += a.column_stride, b += TILE_COLUMNS) {
            if (prefetch.kind == OF_TWO_ROWS && k == 0) prefetch_for_later(prefetch.rows);
            if (prefetch.kind == OF_TWO_ROWS && k == UNROLLED / 2)
                prefetch_for_later(prefetch.rows + prefetch.row_stride);
            if (prefetch.kind == BY_SCOUT && k % WHOLE_TILE_TERMS == 0) scout_step(prefetch.scout);
            add_terms(sums, a.data, a.row_stride, b, TILE_ROWS, TILE_VECTORS);
        }
        if (prefetch.kind == OF_TWO_ROWS) prefetch.rows += UNROLLED;
    }
    for (; left > 0; left--, a.data += a.column_stride, b += TILE_COLUMNS)
        add_terms(sums, a.data, a.row_stride, b, TILE_ROWS, TILE_VECTORS);
    if (strip->adds) // tested once here, and not for every vector
        store_tile(sums, c, strip->c_stride, true, TILE_ROWS, TILE_VECTORS, TILE_COLUMNS);
    else
        store_tile(sums, c, strip->c_stride, false, TILE_ROWS, TILE_VECTORS, TILE_COLUMNS);
}

// The whole tiles in the first `rows` rows of c, where nearly all the time goes. A strip's first tiles each prefetch
// two rows of the next strip. Where c has too few tiles for that, the other rows are prefetched in one burst.
ALWAYS_INLINE void multiply_whole_tiles(const Strips *strips, int64_t rows, int64_t row_stride, int64_t column_stride) {
    const Product whole = strips->product;
    const Packed b = strips->b;
    const int64_t tiles = whole.columns / TILE_COLUMNS, a_stride = strips->a_stride;
    const int64_t prefetching_tiles = strips->prefetches ? min64(tiles, TILE_ROWS / 2) : 0;
    for (int64_t row = 0; row < rows; row += TILE_ROWS) {
        const Matrix a = {whole.a.data + row * a_stride, row_stride, column_stride};
        const float *panel = b.data, *next = a.data + TILE_ROWS * a_stride;
        float *c = whole.c + row * whole.c_stride;
        if (strips->prefetches) {
            for (int64_t i = 2 * prefetching_tiles; i < TILE_ROWS; i++)
                for (int64_t k = 0; k < whole.depth; k += LINE_FLOATS) prefetch_for_later(next + i * a_stride + k);
        }
        for (int64_t i = 0; i < prefetching_tiles; i++, panel += b.panel_stride, c += TILE_COLUMNS)
            multiply_whole_tile(&whole, a, panel, c, (Prefetch){OF_TWO_ROWS, next + 2 * i * a_stride, a_stride});
        for (int64_t i = prefetching_tiles; i < tiles; i++, panel += b.panel_stride, c += TILE_COLUMNS)
            multiply_whole_tile(&whole, a, panel, c, (Prefetch){OF_NOTHING});
    }
}

// One function for each layout of a. They are not inlined, so that each has all the registers to itself.
static __attribute__((noinline)) void multiply_row_major(const Strips *strips, int64_t rows) {
    multiply_whole_tiles(strips, rows, strips->product.a.row_stride, 1);
}

static __attribute__((noinline)) void multiply_column_major(const Strips *strips, int64_t rows) {
    multiply_whole_tiles(strips, rows, 1, strips->product.a.column_stride);
}

static __attribute__((noinline)) void multiply_with_scout(const Strips *strips, int64_t rows, Scout *shared_scout) {
    const Product whole = strips->product;
    Scout scout = *shared_scout;
    for (int64_t row = 0; row < rows; row += TILE_ROWS) {
        const float *a = whole.a.data + row * strips->a_stride, *panel = strips->b.data;
        float *c = whole.c + row * whole.c_stride;
        const Prefetch prefetch = {BY_SCOUT, .scout = &scout};
        for (int64_t i = 0; i < whole.columns / TILE_COLUMNS; i++, panel += strips->b.panel_stride, c += TILE_COLUMNS) {
            if (whole.a.column_stride == 1)
                multiply_whole_tile(&whole, (Matrix){a, whole.a.row_stride, 1}, panel, c, prefetch);
            else
                multiply_whole_tile(&whole, (Matrix){a, 1, whole.a.column_stride}, panel, c, prefetch);
        }
    }
    shared_scout->next = scout.next;
}

// The tiles of c in those rows, from `first_column` to the last column. The rows are whole strips, or less than one.
static void multiply_edge(const Strips *strips, Span rows, int64_t first_column, Scout *scout) {
    static void (*const multiply[TILE_ROWS])(const Pile *) = {multiply_1_rows, multiply_2_rows, multiply_3_rows,
                                                              multiply_4_rows, multiply_5_rows, multiply_6_rows};
    const Product *whole = &strips->product;
    Pile pile = {*whole, .count = divide_up(rows.count, TILE_ROWS), .a_stride = strips->a_stride, .scout = scout};
    pile.tile.a.data += rows.first * strips->a_stride;
    for (int64_t column = first_column; column < whole->columns && rows.count; column += TILE_COLUMNS) {
        pile.tile.c = whole->c + rows.first * whole->c_stride + column;
        pile.tile.columns = min64(TILE_COLUMNS, whole->columns - column);
        pile.b = packed_from(strips->b, 0, column);
        multiply[min64(rows.count, TILE_ROWS) - 1](&pile);
    }
}

void gemm_strips(const Strips *strips) {
    enum { ENOUGH_ROWS = 4 }; // a tile with fewer has too few independent sums to keep the multipliers busy
    const Product *whole = &strips->product;
    const Matrix a = whole->a;
    // Too short a last strip borrows rows from the one before it. Only an unpacked a allows that.
    const int64_t last_rows = whole->rows % TILE_ROWS;
    bool borrows = last_rows && last_rows < ENOUGH_ROWS && whole->rows > TILE_ROWS && strips->a_stride == a.row_stride;

    // Whole tiles cover c up to this row and column. They have code only for a row-major or column-major a.
    int64_t row = whole->rows - last_rows - (borrows ? TILE_ROWS : 0);
    int64_t column = a.row_stride == 1 || a.column_stride == 1 ? whole->columns / TILE_COLUMNS * TILE_COLUMNS : 0;
    Scout scout = scout_for(strips);
    if (column > 0) {
        if (whole->upcoming.count)
            multiply_with_scout(strips, row, &scout);
        else if (a.column_stride == 1)
            multiply_row_major(strips, row);
        else
            multiply_column_major(strips, row);
    }

    // The right edge, and then the bottom edge.
    if (column < whole->columns) multiply_edge(strips, (Span){0, row}, column, &scout);
    if (borrows) {
        multiply_edge(strips, (Span){row, whole->rows - ENOUGH_ROWS - row}, 0, &scout);
        row = whole->rows - ENOUGH_ROWS;
    }
    if (row < whole->rows) multiply_edge(strips, (Span){row, whole->rows - row}, 0, &scout);
}

// Each sum waits for its last term, so one row needs several panels at once to keep the multipliers busy.
enum { ROW_PANELS = 8 / TILE_VECTORS };

// `panels` must be a constant. Only the last may be short of columns.
ALWAYS_INLINE void multiply_row_by_panels(const Product *row, Packed b, int64_t column, int panels) {
    Vec sums[ROW_PANELS * TILE_VECTORS];
    const float *a = row->a.data, *terms = packed_from(b, 0, column).data;
    UNROLL_FULLY
    for (int j = 0; j < panels * TILE_VECTORS; j++) sums[j] = vec_all(0);
    for (int64_t k = 0; k < row->depth; k++, a += row->a.column_stride, terms += TILE_COLUMNS) {
        Vec factor = vec_all(*a);
        UNROLL_FULLY
        for (int j = 0; j < panels * TILE_VECTORS; j++) {
            const float *vector = terms + j / TILE_VECTORS * b.panel_stride + j % TILE_VECTORS * VECTOR_FLOATS;
            sums[j] = vec_fma(factor, vec_load(vector), sums[j]);
        }
    }
    UNROLL_FULLY
    for (int j = 0; j < panels * TILE_VECTORS; j++) {
        int64_t first = column + j * VECTOR_FLOATS;
        if (first < row->columns) vec_store_upto(row->c + first, sums[j] + 0, row->columns - first);
    }
}

void gemm_one_row(const Product *product, Packed b) {
    for (int64_t column = 0; column < product->columns;) {
        int64_t left = divide_up(product->columns - column, TILE_COLUMNS);
        int64_t panels = left >= ROW_PANELS ? ROW_PANELS : min64(left, 2);
        if (panels == ROW_PANELS)
            multiply_row_by_panels(product, b, column, ROW_PANELS);
        else if (panels == 2)
            multiply_row_by_panels(product, b, column, 2);
        else
            multiply_row_by_panels(product, b, column, 1);
        column += panels * TILE_COLUMNS;
    }
}
