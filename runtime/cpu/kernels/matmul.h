// runtime/cpu/kernels/matmul.h: shares a matrix product among threads. No cut changes a bit of it.
#pragma once

#include "runtime/cpu/kernels/gemm.h"

#define product_cut FOR_THIS_SET(product_cut)
#define gemm_part FOR_THIS_SET(gemm_part)
#define multiply_on_threads FOR_THIS_SET(multiply_on_threads)
#define multiply_without_zeros FOR_THIS_SET(multiply_without_zeros)

// The result c as a grid of rectangular parts, numbered in row-major order.
typedef struct ProductCut {
    int64_t part_rows, part_columns; // the size of a part
    int64_t column_parts, count;     // how many parts there are across c, and in all
} ProductCut;

// Cuts one of `products` products of this size, which the threads compute at the same time. It reads only the sizes.
ProductCut product_cut(const Product *product, int64_t products, int threads);
// Computes one part, with the scratch that `gemm` needs.
void gemm_part(const Product *whole, Matrix b, const ProductCut *cut, int64_t part, float *scratch);
// Cuts one product and computes all its parts. Each thread's scratch must have gemm_scratch_bytes().
void multiply_on_threads(Cpu *cpu, const Product *product, Matrix b);
// The same, but faster where many rows of a, or many terms of the sums, are zero: see matmul_zeros.c.
void multiply_without_zeros(Cpu *cpu, const Product *product, Matrix b);
