// runtime/cpu/kernels/gemm.h: matrix products on one thread, which idle ones may help.
//
// In c = a b, the depth is the length of each sum: the number of columns of a, and of rows of b. The innermost loop
// (BLIS's micro-kernel) multiplies a strip of a by a panel of b, and keeps the resulting tile of c in registers:
//
//              c                     a                  b
//     +------+-------+       +---------------+     +-------+------+
//     | tile |       |       |     strip     |     |       |      |
//     +------+       |   =   +---------------+     | panel |      |
//     |              |       |               |     |       |      |
//     +--------------+       +---------------+     +-------+------+
//
// A strip has TILE_ROWS rows, and a panel TILE_COLUMNS columns. To pack a matrix is to copy it into the order in which
// that loop reads it.
//
// Each element is one chain (see runtime/kernels/arithmetic.h) over the whole depth. So callers may cut c into any
// pieces, and with `continues` the depth too.
#pragma once

#include <stdbool.h>

#include "runtime/cpu/cpu.h"
#include "runtime/cpu/kernels/vector.h"

#define gemm FOR_THIS_SET(gemm)
#define gemm_scratch_bytes FOR_THIS_SET(gemm_scratch_bytes)
#define gemm_is_narrow FOR_THIS_SET(gemm_is_narrow)
#define gemm_pack FOR_THIS_SET(gemm_pack)
#define gemm_packed FOR_THIS_SET(gemm_packed)
#define gemm_prepacked FOR_THIS_SET(gemm_prepacked)
#define gemm_one_row FOR_THIS_SET(gemm_one_row)
#define gemm_strips FOR_THIS_SET(gemm_strips)

// A tile takes as many registers as can be spared: 24 where there are 32, and 12 where there are 16.
#if VECTOR_BYTES == 64 || defined(__aarch64__)
enum { TILE_VECTORS = 4 };
#else
enum { TILE_VECTORS = 2 };
#endif
enum { TILE_ROWS = 6, TILE_COLUMNS = TILE_VECTORS * VECTOR_FLOATS };
enum { BLOCK_DEPTH = 384 }; // the most terms that `gemm` takes before it sets a running sum down in c

// vec_fma, in the register of `sum`. Left to choose, gcc moves the sums around in an unrolled loop and spills some.
ALWAYS_INLINE Vec add_in_place(Vec sum, Vec a, Vec b) {
#ifdef __AVX2__
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return vec_fma(a, b, sum);
#endif
}

typedef struct Matrix {
    const float *data;
    int64_t row_stride, column_stride;
} Matrix;

// The part of m whose first element is at that row and column.
static inline Matrix matrix_from(Matrix m, int64_t row, int64_t column) {
    return (Matrix){m.data + row * m.row_stride + column * m.column_stride, m.row_stride, m.column_stride};
}

static inline Matrix matrix_transposed(Matrix m) { return (Matrix){m.data, m.column_stride, m.row_stride}; }

// Matrix number `index` of a view [..., rows, columns], counting its leading axes in row-major order.
static inline Matrix matrix_of(const View *view, const float *data, int64_t index) {
    int64_t rank = view->shape.rank;
    for (int64_t axis = rank - 3; axis >= 0; axis--) {
        data += index % view->shape.dims[axis] * view->strides[axis];
        index /= view->shape.dims[axis];
    }
    return (Matrix){data, view->strides[rank - 2], view->strides[rank - 1]};
}

// Memory that the caller will need soon. A product leaves the memory bus idle, so it can prefetch this as it goes.
typedef struct Upcoming {
    const float *data;
    int64_t count;
} Upcoming;

// One of `parts` about equal parts.
static inline Upcoming upcoming_part(Upcoming all, int64_t part, int64_t parts) {
    const int64_t first = all.count * part / parts;
    return all.count ? (Upcoming){all.data + first, all.count * (part + 1) / parts - first} : all;
}

// c [rows, columns] = a [rows, depth] b [depth, columns]. b is passed separately, since it may be packed.
typedef struct Product {
    int64_t rows, columns, depth;
    Matrix a;
    float *c;
    int64_t c_stride;  // from row to row; each row is contiguous
    bool adds;         // each finished chain is added to c
    bool continues;    // each chain starts from what is in c, not from 0; never together with `adds`
    Upcoming upcoming; // it prefetches as much of this as it has time for
} Product;

int64_t gemm_scratch_bytes(void);
// Any product. `scratch` is the calling thread's own, and has gemm_scratch_bytes().
void gemm(const Product *product, Matrix b, float *scratch);
// Whether `gemm` has a faster way for so few columns, in which b is not packed.
bool gemm_is_narrow(const Product *product);

// A packed b, for callers that reuse it or keep everything in cache. Each panel is row-major [depth, TILE_COLUMNS], and
// the last vector of a row is padded with zeros. A product may use just the first rows and columns of a packed matrix.
typedef struct Packed {
    const float *data;
    int64_t panel_stride;
    int64_t row_stride; // TILE_COLUMNS; but the rows of a lone panel may be just as many vectors as they need
} Packed;

static inline int64_t narrowest_panel(int64_t columns) { return min64(round_up(columns, VECTOR_FLOATS), TILE_COLUMNS); }
// Whether b can serve as a lone panel where it lies.
static inline bool is_as_if_packed(Matrix b, int64_t columns) {
    return b.column_stride == 1 && b.row_stride == columns && columns == narrowest_panel(columns);
}

static inline int64_t packed_floats(int64_t depth, int64_t columns) { return depth * round_up(columns, TILE_COLUMNS); }
// `memory` has room for packed_floats(depth, columns).
Packed gemm_pack(Matrix b, int64_t depth, int64_t columns, float *memory);
// Sums the whole depth in registers, with no cutting into blocks.
void gemm_packed(const Product *product, Packed b);
// Cuts the product into blocks as `gemm` does, for a b of any size. Its depth is above 0, and it does not `add`.
void gemm_prepacked(const Product *product, Packed b);

// The part of b from that row on, and from that column, which must begin a panel.
static inline Packed packed_from(Packed b, int64_t row, int64_t column) {
    return (Packed){b.data + column / TILE_COLUMNS * b.panel_stride + row * b.row_stride, b.panel_stride, b.row_stride};
}

// What gemm.c hands to the inner loops in gemm_tiles.c.
typedef struct Strips {
    Product product;
    Packed b;
    int64_t a_stride; // the strip that begins with row r is at a.data + r * a_stride, whether a is packed or not
    bool prefetches;  // whether to prefetch the next strip, as TILE_ROWS runs of `depth` floats, a_stride apart
} Strips;

void gemm_strips(const Strips *strips);
// For a product of one row, which neither adds nor continues, and a b from gemm_pack.
void gemm_one_row(const Product *product, Packed b);
