// runtime/cpu/kernels/matmul.h: shares a matrix product among threads. No cut changes a bit of it.
#pragma once

#include "runtime/cpu/kernels/gemm.h"

#define product_cut FOR_THIS_SET(product_cut)
#define gemm_part FOR_THIS_SET(gemm_part)

// The result c as a grid of rectangular parts, numbered in row-major order.
typedef struct ProductCut {
    int64_t part_rows, part_columns; // the size of a part
    int64_t column_parts, count;     // how many parts there are across c, and in all
} ProductCut;

// Cuts one of `products` products of this size, which the threads compute at the same time. It reads only the sizes.
ProductCut product_cut(const Product *product, int64_t products, int threads);
// Computes one part, with the scratch that `gemm` needs.
void gemm_part(const Product *whole, Matrix b, const ProductCut *cut, int64_t part, float *scratch);
