// The additions of the lane tree, within a replica and between replicas.
#include "runtime/kernels/accumulate.h"

#include "runtime/cpu/kernels/families.h"
#include "runtime/cpu/kernels/matmul.h"

// sum = first + terms[count - 1] + ... + terms[0], with the terms `stride` apart.
typedef struct Fold {
    float *sum;
    const float *first, *terms;
    int64_t count, stride, length;
} Fold;

static void fold_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Fold fold = *(const Fold *)context;
    int64_t end = min64(fold.length, (task + 1) * TASK_ELEMENTS);
    for (int64_t i = task * TASK_ELEMENTS; i < end; i += VECTOR_FLOATS) {
        Vec sum = vec_load_upto(fold.first + i, end - i);
        for (int64_t term = fold.count - 1; term >= 0; term--)
            sum += vec_load_upto(fold.terms + term * fold.stride + i, end - i);
        vec_store_upto(fold.sum + i, sum, end - i);
    }
}

void add_arrays(Cpu *cpu, float *sum, const float *a, const float *b, int64_t count) {
    Fold fold = {.sum = sum, .first = a, .terms = b, .count = 1, .length = count};
    pool_run(cpu->pool, divide_up(count, TASK_ELEMENTS), fold_task, &fold);
}

static void run_fold(const CpuLaunch *launch, Fold fold) {
    if (fold.first != fold.sum) pool_run(launch->cpu->pool, divide_up(fold.length, TASK_ELEMENTS), fold_task, &fold);
}

// All but its first term.
static Fold fold_of(const CpuLaunch *launch, int64_t length) {
    const int64_t *plan = launch->data[launch->input_count - 1];
    float *target = fold_target(launch->data[launch->input_count], plan);
    return (Fold){target, NULL, target, plan[FOLD_COUNT], plan[FOLD_STRIDE], length};
}

static void run_accumulate(const CpuLaunch *launch) {
    Fold fold = fold_of(launch, shape_count(launch->views[0].shape));
    fold.first = launch->data[0];
    run_fold(launch, fold);
}

typedef struct Addition {
    Cpu *cpu;
    Product product;
    Matrix b;
    ProductCut cut;
} Addition;

static void product_task(const void *context, int64_t task, int thread) {
    const Addition *addition = context;
    gemm_part(&addition->product, addition->b, &addition->cut, task, cpu_thread_scratch(addition->cpu, thread));
}

static Error *prepare_product(CpuLaunch *launch) { return cpu_reserve_scratch(launch->cpu, gemm_scratch_bytes(), 0); }

// The product is added to the last buffer, which then stands in for the gradient.
static void run_product(const CpuLaunch *launch) {
    const View *a = &launch->views[0], *b = &launch->views[1];
    Fold fold = fold_of(launch, a->shape.dims[0] * last_dim(b));
    bool adds = fold.count > 0;
    fold.count -= adds;
    float *last = fold.sum + fold.count * fold.stride;
    Product product = {a->shape.dims[0], last_dim(b), last_dim(a), matrix_of(a, launch->data[0], 0), last,
                       last_dim(b),      adds};
    Addition addition = {launch->cpu, product, matrix_of(b, launch->data[1], 0),
                         product_cut(&product, 1, launch->cpu->threads)};
    pool_run(launch->cpu->pool, addition.cut.count, product_task, &addition);
    fold.first = last;
    run_fold(launch, fold);
}

const CpuKernel KERNEL_FAMILY(accumulate)[] = {
    {"Accumulate", .run = run_accumulate},
    {"MatMulAccumulate", prepare_product, run_product},
    {0},
};
