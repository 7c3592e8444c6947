// The additions of the lane tree, within a replica and between replicas.
#include "runtime/kernels/accumulate.h"

#include "runtime/cpu/kernels/families.h"
#include "runtime/cpu/kernels/vector.h"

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
    for (int64_t i = task * TASK_ELEMENTS; i < end; i += LANES) {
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

static void run_accumulate(const CpuLaunch *launch) {
    const int64_t *plan = launch->data[1];
    float *target = (float *)launch->data[2] + plan[FOLD_TARGET] * plan[FOLD_STRIDE];
    if (target == launch->data[0]) return;
    Fold fold = {.sum = target,
                 .first = launch->data[0],
                 .terms = target,
                 .count = plan[FOLD_COUNT],
                 .stride = plan[FOLD_STRIDE],
                 .length = shape_count(launch->views[0].shape)};
    pool_run(launch->cpu->pool, divide_up(fold.length, TASK_ELEMENTS), fold_task, &fold);
}

const CpuKernel KERNEL_FAMILY(accumulate)[] = {{"Accumulate", .run = run_accumulate}, {0}};
