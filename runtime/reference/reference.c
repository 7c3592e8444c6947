#include "runtime/reference/reference.h"

#include <string.h>

static void end_block(BlockedSum *sum) {
    for (int half = SUM_PARTIALS / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++) sum->partials[i] += sum->partials[i + half];
    sum->earlier_blocks += sum->partials[0];
    memset(sum->partials, 0, sizeof sum->partials);
}

void blocked_sum_add_product(BlockedSum *sum, float a, float b) {
    float *partial = &sum->partials[sum->terms % SUM_PARTIALS];
    *partial = fmaf(a, b, *partial);
    sum->terms++;
    if (sum->terms % SUM_BLOCK == 0) end_block(sum);
}

// Multiplying by 1 is exact, so this is a plain addition.
void blocked_sum_add(BlockedSum *sum, float term) { blocked_sum_add_product(sum, term, 1); }

double blocked_sum_unrounded(BlockedSum *sum) {
    end_block(sum);
    return sum->earlier_blocks;
}

float blocked_sum_result(BlockedSum *sum) { return finish_sum((float)blocked_sum_unrounded(sum)); }

float chain_of_products(const float *a, int64_t a_stride, const float *b, int64_t b_stride, int64_t count) {
    float sum = 0;
    for (int64_t k = 0; k < count; k++) sum = fmaf(a[k * a_stride], b[k * b_stride], sum);
    return finish_sum(sum);
}

float largest_of(const float *x, int64_t count) {
    float largest = -INFINITY;
    for (int64_t i = 0; i < count; i++)
        if (x[i] > largest) largest = x[i];
    return largest + 0.F;
}

static void add(Cpu *cpu, float *sum, const float *a, const float *b, int64_t count) {
    (void)cpu;
    for (int64_t i = 0; i < count; i++) sum[i] = a[i] + b[i];
}

#define LIST_FAMILY(name) reference_##name##_kernels,
static const CpuKernel *const families[] = {REFERENCE_FAMILIES(LIST_FAMILY) NULL};

const CpuKernelSet kernel_set_reference = {.families = families, .add = add};
