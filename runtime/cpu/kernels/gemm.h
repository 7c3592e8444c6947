// runtime/cpu/kernels/gemm.h: matrix products on one thread, which idle ones may help.
//
// An element's sum runs in an order that depends on the depth alone, so callers may cut the result into any tiles.
#pragma once

#include <stdbool.h>

#include "runtime/cpu/cpu.h"
#include "runtime/cpu/kernels/vector.h"

#define gemm FOR_THIS_SET(gemm)
#define gemm_scratch_bytes FOR_THIS_SET(gemm_scratch_bytes)
#define gemm_pack FOR_THIS_SET(gemm_pack)
#define gemm_packed FOR_THIS_SET(gemm_packed)
#define gemm_strips FOR_THIS_SET(gemm_strips)

// The part of the result that stays in registers.
enum { TILE_ROWS = 6, TILE_VECTORS = LANES == 16 ? 4 : 2, TILE_COLUMNS = TILE_VECTORS * LANES };
enum { BLOCK_DEPTH = 384 }; // the longest run of a sum that stays in a register

typedef struct Matrix {
    const float *data;
    int64_t row_stride, column_stride;
} Matrix;

static inline Matrix matrix_from(Matrix m, int64_t row, int64_t column) {
    return (Matrix){m.data + row * m.row_stride + column * m.column_stride, m.row_stride, m.column_stride};
}

static inline Matrix matrix_transposed(Matrix m) { return (Matrix){m.data, m.column_stride, m.row_stride}; }

// Matrix number `index` of a view [..., rows, columns], counting its leading axes in row-major order.
static inline Matrix matrix_of(const View *view, const float *data, int64_t index) {
    int64_t rank = view->shape.rank;
    for (int64_t axis = rank - 3; axis >= 0; index /= view->shape.dims[axis--])
        data += index % view->shape.dims[axis] * view->strides[axis];
    return (Matrix){data, view->strides[rank - 2], view->strides[rank - 1]};
}

// c [rows, columns] = a [rows, depth] b [depth, columns], or c plus that. The rows of c are contiguous.
typedef struct Product {
    int64_t rows, columns, depth;
    Matrix a;
    float *c;
    int64_t c_stride;
    bool adds;
} Product;

int64_t gemm_scratch_bytes(void);
void gemm(const Product *product, Matrix b, float *scratch);

// For callers that reuse b, or keep everything in cache. A packed matrix is panels of TILE_COLUMNS columns, each
// [depth, TILE_COLUMNS], the last padded with zeros. A product may use the first rows and columns of a larger one.
typedef struct Packed {
    const float *data;
    int64_t panel_stride;
} Packed;

static inline int64_t packed_floats(int64_t depth, int64_t columns) { return depth * round_up(columns, TILE_COLUMNS); }
Packed gemm_pack(Matrix b, int64_t depth, int64_t columns, float *memory);
void gemm_packed(const Product *product, Packed b);

// A product as strips of TILE_ROWS rows.
typedef struct Strips {
    Product product;
    Packed b;
    int64_t a_stride; // a strip of a starts this far on for each row before it
    bool fetches;     // a is not in the cache yet, and a strip is TILE_ROWS runs of memory, a_stride apart
} Strips;

void gemm_strips(const Strips *strips);
