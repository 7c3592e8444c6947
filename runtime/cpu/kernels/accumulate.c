// The additions of the lane tree, within a replica and between replicas.
#include "runtime/kernels/accumulate.h"

#include "runtime/cpu/kernels/families.h"
#include "runtime/cpu/kernels/matmul.h"

// sum = first + terms[count - 1] + ... + terms[0], with the terms `stride` apart.
typedef struct ArraySum {
    float *sum;
    const float *first, *terms;
    int64_t count, stride, length;
} ArraySum;

static void sum_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const ArraySum arrays = *(const ArraySum *)context;
    int64_t end = min64(arrays.length, (task + 1) * TASK_ELEMENTS);
    for (int64_t i = task * TASK_ELEMENTS; i < end; i += VECTOR_FLOATS) {
        Vec sum = vec_load_upto(arrays.first + i, end - i);
        for (int64_t term = arrays.count - 1; term >= 0; term--)
            sum += vec_load_upto(arrays.terms + term * arrays.stride + i, end - i);
        vec_store_upto(arrays.sum + i, sum, end - i);
    }
}

void add_arrays(Cpu *cpu, float *sum, const float *a, const float *b, int64_t count) {
    ArraySum arrays = {.sum = sum, .first = a, .terms = b, .count = 1, .length = count};
    pool_run(cpu->pool, divide_up(count, TASK_ELEMENTS), sum_task, &arrays);
}

static void run_sum(const CpuLaunch *launch, ArraySum arrays) {
    if (arrays.first != arrays.sum)
        pool_run(launch->cpu->pool, divide_up(arrays.length, TASK_ELEMENTS), sum_task, &arrays);
}

// All but its first term.
static ArraySum sum_of(const CpuLaunch *launch, int64_t length) {
    const int64_t *accumulation = launch->data[launch->input_count - 1];
    float *target = accumulation_target(launch->data[launch->input_count], accumulation);
    return (ArraySum){.sum = target,
                      .terms = target,
                      .count = accumulation[ACCUMULATION_COUNT],
                      .stride = accumulation[ACCUMULATION_STRIDE],
                      .length = length};
}

static void run_accumulate(const CpuLaunch *launch) {
    ArraySum arrays = sum_of(launch, shape_count(launch->views[0].shape));
    arrays.first = launch->data[0];
    run_sum(launch, arrays);
}

static Error *prepare_product(CpuLaunch *launch) { return cpu_reserve_scratch(launch->cpu, gemm_scratch_bytes(), 0); }

// The product is added to the last buffer, which then stands in for the gradient.
static void run_product(const CpuLaunch *launch) {
    const View *a = &launch->views[0], *b = &launch->views[1];
    ArraySum arrays = sum_of(launch, a->shape.dims[0] * last_dim(b));
    bool adds = arrays.count > 0;
    if (adds) arrays.count--;
    float *last = arrays.sum + arrays.count * arrays.stride;
    Product product = {a->shape.dims[0], last_dim(b), last_dim(a), matrix_of(a, launch->data[0], 0), last,
                       last_dim(b),      adds};
    multiply_without_zeros(launch->cpu, &product, matrix_of(b, launch->data[1], 0));
    arrays.first = last;
    run_sum(launch, arrays);
}

const CpuKernel KERNEL_FAMILY(accumulate)[] = {
    {"Accumulate", .run = run_accumulate},
    {"MatMulAccumulate", prepare_product, run_product},
    {0},
};
