// Folds into a stack of partial sums, one element at a time.
#include "runtime/kernels/accumulate.h"

#include "runtime/reference/matrices.h"

static void accumulate(const CpuLaunch *launch) {
    enum { GRADIENT, FOLD, STACK };
    const float *gradient = launch->data[GRADIENT];
    const int64_t *fold = launch->data[FOLD];
    float *target = fold_target(launch->data[STACK], fold);
    for (int64_t i = 0, count = shape_count(launch->views[GRADIENT].shape); i < count; i++) {
        float sum = gradient[i];
        for (int64_t buffer = fold[FOLD_COUNT] - 1; buffer >= 0; buffer--)
            sum += target[buffer * fold[FOLD_STRIDE] + i];
        target[i] = sum;
    }
}

static void matmul_accumulate(const CpuLaunch *launch) {
    enum { A, B, FOLD, STACK };
    StridedMatrix a = operand_matrix(launch, A, 0), b = operand_matrix(launch, B, 0);
    const int64_t *fold = launch->data[FOLD], last = fold[FOLD_COUNT] - 1;
    float *target = fold_target(launch->data[STACK], fold);
    for (int64_t i = 0; i < a.rows * b.columns; i++) {
        float sum = product_entry(a, b, i / b.columns, i % b.columns);
        for (int64_t buffer = last; buffer >= 0; buffer--) {
            sum += target[buffer * fold[FOLD_STRIDE] + i];
            if (buffer == last) target[buffer * fold[FOLD_STRIDE] + i] = sum;
        }
        target[i] = sum;
    }
}

const CpuKernel reference_accumulate_kernels[] = {
    {.name = "Accumulate", .run = accumulate},
    {.name = "MatMulAccumulate", .run = matmul_accumulate},
    {0},
};
