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

float blocked_sum_result(BlockedSum *sum) {
    end_block(sum);
    return finish_sum((float)sum->earlier_blocks);
}

static void add(Cpu *cpu, float *sum, const float *a, const float *b, int64_t count) {
    (void)cpu;
    for (int64_t i = 0; i < count; i++) sum[i] = a[i] + b[i];
}

#define LIST_FAMILY(name) reference_##name##_kernels,
static const CpuKernel *const families[] = {REFERENCE_FAMILIES(LIST_FAMILY) NULL};

const CpuKernelSet kernel_set_reference = {.families = families, .add = add};
