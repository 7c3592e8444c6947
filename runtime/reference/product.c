// Matrix products, one element at a time.
#include "runtime/kernels/product.h"

#include "runtime/kernels/functions.h"
#include "runtime/reference/matrices.h"

static void matmul(const CpuLaunch *launch) {
    for (int64_t index = 0; index < count_matrices(&launch->views[MATMUL_C]); index++) {
        StridedMatrix a = operand_matrix(launch, MATMUL_A, index), b = operand_matrix(launch, MATMUL_B, index);
        StridedMatrix c = operand_matrix(launch, MATMUL_C, index);
        for (int64_t i = 0; i < c.rows; i++)
            for (int64_t j = 0; j < c.columns; j++) *entry(c, i, j) = product_entry(a, b, i, j);
    }
}

static void matmul_onward(const CpuLaunch *launch) {
    for (int64_t index = 0; index < count_matrices(&launch->views[MATMUL_ONWARD_C]); index++) {
        StridedMatrix a = operand_matrix(launch, MATMUL_ONWARD_A, index),
                      b = operand_matrix(launch, MATMUL_ONWARD_B, index);
        StridedMatrix c = operand_matrix(launch, MATMUL_ONWARD_C, index);
        for (int64_t i = 0; i < c.rows; i++) {
            for (int64_t j = 0; j < c.columns; j++) {
                float sum = *entry(c, i, j);
                for (int64_t k = 0; k < a.columns; k++) sum = fmaf(*entry(a, i, k), *entry(b, k, j), sum);
                *entry(c, i, j) = finish_sum(sum);
            }
        }
    }
}

// A bfloat16 is the upper half of a float32's bits.
static float nearest_bfloat16(float x) {
    if (isnan(x)) return x;
    unsigned upper = bits_of_float(x) >> 16, lower = bits_of_float(x) & 0xFFFF;
    if (lower > 0x8000 || (lower == 0x8000 && upper % 2 == 1)) upper++;
    return float_of_bits(upper << 16);
}

static void matmul_bf16(const CpuLaunch *launch) {
    StridedMatrix a = operand_matrix(launch, MATMUL_A, 0), b = operand_matrix(launch, MATMUL_B, 0);
    StridedMatrix c = operand_matrix(launch, MATMUL_C, 0);
    for (int64_t i = 0; i < c.rows; i++) {
        for (int64_t j = 0; j < c.columns; j++) {
            float sum = 0;
            for (int64_t k = 0; k < a.columns; k++)
                sum = fmaf(nearest_bfloat16(*entry(a, i, k)), nearest_bfloat16(*entry(b, k, j)), sum);
            *entry(c, i, j) = finish_sum(sum);
        }
    }
}

const CpuKernel reference_product_kernels[] = {
    {.name = "MatMul", .run = matmul},
    {.name = "MatMulBf16", .run = matmul_bf16},
    {.name = "MatMulOnward", .run = matmul_onward},
    {0},
};
