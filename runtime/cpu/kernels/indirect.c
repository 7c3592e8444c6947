#include "runtime/cpu/kernels/indirect.h"

enum { FEW_ROWS = TILE_ROWS / 2 };

// Hides from the compiler how a value came about. Otherwise gcc rewrites the innermost loop's addresses as differences
// from one row's, or keeps what it has loaded until it runs out of registers.
#define HIDE(value) __asm__("" : "+r"(value))

// What must be constant for a tile's sums to stay in registers.
typedef struct TileKind {
    int rows, vectors, group_width;
    bool is_partial; // its one vector is not whole, so loads must stop short
} TileKind;

// spread_channel gives each element that channel of its own group. For channel 1 of groups of four, abcdefgh becomes
// bbbbffff.
#if defined(__AVX512F__)
#define UNROLL_CHANNELS _Pragma("GCC unroll 1")
ALWAYS_INLINE Vec spread_channel(Vec x, int width, int channel) {
    const Mask index = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return _mm512_permutexvar_ps((__m512i)((index & -width) + channel), x);
}
#elif defined(__AVX2__)
// Each half is one group. The fast instruction takes its pattern as a literal, so a loop over channels must unroll.
#define UNROLL_CHANNELS UNROLL_FULLY
ALWAYS_INLINE Vec spread_channel(Vec x, int width, int channel) {
    (void)width;
    if (channel == 0) return _mm256_permute_ps(x, 0x00);
    if (channel == 1) return _mm256_permute_ps(x, 0x55);
    return channel == 2 ? _mm256_permute_ps(x, 0xAA) : _mm256_permute_ps(x, 0xFF);
}
#else
// Only tests have other vectors that are wider than a group. Inlined, this would take a minute to compile.
#define UNROLL_CHANNELS _Pragma("GCC unroll 1")
static __attribute__((noinline)) Vec spread_channel(Vec x, int width, int channel) {
    Vec spread = x;
    for (int i = 0; i < VECTOR_FLOATS; i++) spread[i] = x[i / width * width + channel];
    return spread;
}
#endif

ALWAYS_INLINE bool spreads(TileKind kind) { return kind.group_width > DEPTHWISE && kind.group_width < VECTOR_FLOATS; }

// The factors from a for one vector of a row of the tile. Where they are spread, they lie `channel` floats further.
ALWAYS_INLINE Vec factors(TileKind kind, const float *a, int channel, int vector, int64_t left) {
    const int width = kind.group_width, column = vector * VECTOR_FLOATS;
    if (width == ONE_GROUP) return vec_all(*a);
    if (width == DEPTHWISE) return vec_load_upto(a + column, left);
    if (spreads(kind)) return spread_channel(vec_load_upto(a + column, left), width, channel);
    return vec_all(a[column / width * width]);
}

typedef Vec Sums[TILE_ROWS][TILE_VECTORS];

// Some rows and columns of c, from the first of each up to the end.
typedef struct Area {
    int64_t row, end_row, column, end_column;
} Area;

// Adds one term to each sum.
ALWAYS_INLINE void add_terms(TileKind kind, Sums sums, const float *const *a, int64_t at, int channel, const float *b,
                             int64_t left) {
    Vec b_row[TILE_VECTORS];
    UNROLL_FULLY
    for (int j = 0; j < kind.vectors; j++) b_row[j] = vec_load_upto(b + j * VECTOR_FLOATS, left);
    UNROLL_FULLY
    for (int i = 0; i < kind.rows; i++) {
        UNROLL_FULLY
        for (int j = 0; j < kind.vectors; j++)
            sums[i][j] = add_in_place(sums[i][j], factors(kind, a[i] + at, channel, j, left), b_row[j]);
    }
}

// A turn of the loop takes `channels` terms, which must be a constant.
ALWAYS_INLINE void add_runs(TileKind kind, Sums sums, const IndirectProduct *product, const float *const *a,
                            const float *panel, int channels, int64_t left) {
    const int64_t a_step = product->a_step, b_step = product->b_step;
    for (const Run *run = product->runs, *end = run + product->run_count; run < end; run++) {
        const int64_t stop = run->a + run->terms * a_step;
        const float *b = panel + run->b;
        int64_t at = run->a;
        do {
            UNROLL_CHANNELS
            for (int channel = 0; channel < channels; channel++, b += b_step) {
                HIDE(at);
                add_terms(kind, sums, a, at, channel, b, left);
            }
            at += channels * a_step;
        } while (at != stop);
    }
}

static __attribute__((noinline)) void store_part_of_tile(const IndirectProduct *product, Sums chains, Area area) {
    const int64_t columns = area.end_column - area.column;
    for (int64_t row = area.row; row < area.end_row; row++) {
        float *c = product->c + product->c_rows[row] + area.column;
        for (int64_t j = 0; j < columns; j += VECTOR_FLOATS) {
            const Vec chain = chains[row - area.row][j / VECTOR_FLOATS];
            vec_store_upto(c + j, product->adds ? chain + vec_load_upto(c + j, columns - j) : chain, columns - j);
        }
    }
}

ALWAYS_INLINE void store_tile(TileKind kind, Sums sums, const IndirectProduct *product, int64_t row, int64_t column) {
    const int64_t end_row = row + kind.rows, end_column = column + kind.vectors * VECTOR_FLOATS;
    const bool is_whole = !kind.is_partial && end_row <= product->rows && end_column <= product->columns;
    const int64_t *c_rows = product->c_rows + row;
    float *const c = product->c + column;
    if (is_whole && product->adds) {
        UNROLL_FULLY
        for (int i = 0; i < kind.rows; i++) {
            float *to = c + c_rows[i];
            UNROLL_FULLY
            for (int j = 0; j < kind.vectors; j++, to += VECTOR_FLOATS) vec_store(to, (sums[i][j] + 0) + vec_load(to));
        }
        return;
    }
    Sums chains;
    UNROLL_FULLY
    for (int i = 0; i < kind.rows; i++) {
        float *to = is_whole ? c + c_rows[i] : (float *)chains[i];
        UNROLL_FULLY
        for (int j = 0; j < kind.vectors; j++, to += VECTOR_FLOATS) vec_store(to, sums[i][j] + 0);
    }
    if (is_whole) return;
    store_part_of_tile(product, chains,
                       (Area){row, min64(end_row, product->rows), column, min64(end_column, product->columns)});
}

// A tile that has too few rows repeats its last one, and stores it once.
ALWAYS_INLINE void multiply_tile(TileKind kind, const IndirectProduct *product, int64_t row, int64_t column) {
    const int64_t rows = product->rows - row, columns = product->columns - column;
    const int64_t left = kind.is_partial ? columns : VECTOR_FLOATS;
    const float *panel = product->b + column / TILE_COLUMNS * product->panel_stride + column % TILE_COLUMNS;
    const float *group = product->a + (kind.group_width == ONE_GROUP ? 0 : column), *a[TILE_ROWS];
    const int64_t *a_rows = product->a_rows + row, *c_rows = product->c_rows + row;
    float *const c = product->c + column;
    Sums sums;
    UNROLL_FULLY
    for (int i = 0; i < kind.rows; i++) {
        a[i] = i > 0 && __builtin_expect(i >= rows, 0) ? a[i - 1] : group + a_rows[i];
        HIDE(a[i]);
        if (i < rows) __builtin_prefetch(c + c_rows[i], 1);
        UNROLL_FULLY
        for (int j = 0; j < kind.vectors; j++) sums[i][j] = vec_all(0);
    }
    if (spreads(kind) && product->a_step == 1)
        add_runs(kind, sums, product, a, panel, kind.group_width, left);
    else
        add_runs(kind, sums, product, a, panel, 1, left);
    store_tile(kind, sums, product, row, column);
}

ALWAYS_INLINE void multiply_tiles(TileKind kind, const IndirectProduct *product, Area area) {
    for (int64_t row = area.row; row < area.end_row; row += kind.rows)
        for (int64_t column = area.column; column < area.end_column; column += TILE_COLUMNS)
            multiply_tile(kind, product, row, column);
}

// Whole panels, and then the last columns.
ALWAYS_INLINE void multiply_rows(const IndirectProduct *product, int64_t row, int64_t end_row, int rows, int width) {
    const int64_t columns = width == ONE_GROUP ? round_up(product->columns, VECTOR_FLOATS) : product->columns;
    const int64_t in_panels = columns / TILE_COLUMNS * TILE_COLUMNS,
                  in_vectors = columns / VECTOR_FLOATS * VECTOR_FLOATS;
    if (in_panels > 0)
        multiply_tiles((TileKind){rows, TILE_VECTORS, width}, product, (Area){row, end_row, 0, in_panels});
    const Area rest = {row, end_row, in_panels, in_vectors};
    const int64_t vectors = (in_vectors - in_panels) / VECTOR_FLOATS;
    if (vectors == 1) multiply_tiles((TileKind){rows, 1, width}, product, rest);
    if (vectors == 2 && TILE_VECTORS > 2) multiply_tiles((TileKind){rows, 2, width}, product, rest);
    if (vectors == 3 && TILE_VECTORS > 3) multiply_tiles((TileKind){rows, TILE_VECTORS - 1, width}, product, rest);
    if (width % VECTOR_FLOATS != 0 && in_vectors < columns)
        multiply_tiles((TileKind){rows, 1, width, .is_partial = true}, product,
                       (Area){row, end_row, in_vectors, columns});
}

// These are not inlined, so that each has all the registers to itself.
#define DEFINE_PRODUCT(name, width)                                                                                    \
    static __attribute__((noinline)) void name(const IndirectProduct *product) {                                       \
        const int64_t spare = product->rows % TILE_ROWS, few = spare <= FEW_ROWS ? spare : 0;                          \
        multiply_rows(product, 0, product->rows - few, TILE_ROWS, width);                                              \
        if (few) multiply_rows(product, product->rows - few, product->rows, FEW_ROWS, width);                          \
    }
DEFINE_PRODUCT(multiply_one_group, ONE_GROUP)
DEFINE_PRODUCT(multiply_depthwise, DEPTHWISE)
DEFINE_PRODUCT(multiply_narrow_groups, NARROW_GROUP)
DEFINE_PRODUCT(multiply_wider_groups, WIDER_GROUP)

void indirect_product(const IndirectProduct *product) {
    if (product->group_width == ONE_GROUP) multiply_one_group(product);
    if (product->group_width == DEPTHWISE) multiply_depthwise(product);
    if (product->group_width == NARROW_GROUP) multiply_narrow_groups(product);
    if (product->group_width == WIDER_GROUP) multiply_wider_groups(product);
}
