// Adds to a stack of partial sums, one element at a time.
#include "runtime/kernels/accumulate.h"

#include "runtime/reference/matrices.h"

static void accumulate(const CpuLaunch *launch) {
    enum { GRADIENT, ACCUMULATION, STACK };
    const float *gradient = launch->data[GRADIENT];
    const int64_t *accumulation = launch->data[ACCUMULATION];
    float *target = accumulation_target(launch->data[STACK], accumulation);
    for (int64_t i = 0, count = shape_count(launch->views[GRADIENT].shape); i < count; i++) {
        float sum = gradient[i];
        for (int64_t buffer = accumulation[ACCUMULATION_COUNT] - 1; buffer >= 0; buffer--)
            sum += target[buffer * accumulation[ACCUMULATION_STRIDE] + i];
        target[i] = sum;
    }
}

static void matmul_accumulate(const CpuLaunch *launch) {
    enum { A, B, ACCUMULATION, STACK };
    StridedMatrix a = operand_matrix(launch, A, 0), b = operand_matrix(launch, B, 0);
    const int64_t *accumulation = launch->data[ACCUMULATION], last = accumulation[ACCUMULATION_COUNT] - 1;
    float *target = accumulation_target(launch->data[STACK], accumulation);
    for (int64_t i = 0; i < a.rows * b.columns; i++) {
        float sum = product_entry(a, b, i / b.columns, i % b.columns);
        for (int64_t buffer = last; buffer >= 0; buffer--) {
            sum += target[buffer * accumulation[ACCUMULATION_STRIDE] + i];
            if (buffer == last) target[buffer * accumulation[ACCUMULATION_STRIDE] + i] = sum;
        }
        target[i] = sum;
    }
}

const CpuKernel reference_accumulate_kernels[] = {
    {.name = "Accumulate", .run = accumulate},
    {.name = "MatMulAccumulate", .run = matmul_accumulate},
    {0},
};
