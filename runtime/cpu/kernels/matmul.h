// runtime/cpu/kernels/matmul.h: shares a matrix product among threads. No cut changes a bit of it.
#pragma once

#include "runtime/cpu/kernels/gemm.h"

#define product_cut FOR_THIS_SET(product_cut)
#define gemm_part FOR_THIS_SET(gemm_part)

typedef struct ProductCut {
    int64_t part_rows, part_columns, column_parts, count;
} ProductCut;

// For one of that many products that the threads take on together. It reads only the sizes.
ProductCut product_cut(const Product *product, int64_t products, int threads);
void gemm_part(const Product *whole, Matrix b, const ProductCut *cut, int64_t part, float *scratch);
