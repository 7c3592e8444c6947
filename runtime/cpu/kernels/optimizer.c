// The optimizers, each one pass over weight, gradient and state.
#include "runtime/kernels/optimizer.h"

#include "runtime/cpu/kernels/families.h"
#include "runtime/cpu/kernels/vector.h"

typedef struct Rule {
    float rate, clip, decay, momentum, eps;
    float beta2, first_share, second_share; // 1 - beta
    float first_scale, second_scale;        // undo the bias of the mean, and of the root of the mean square
    bool nesterov;
} Rule;

typedef struct Element {
    Vec weight, gradient, first, second;
} Element;

ALWAYS_INLINE Vec adam_direction(const Rule *rule, Element *e, Vec g) {
    e->first = vec_fma(g - e->first, vec_all(rule->first_share), e->first);
    e->second = vec_fma(g * g, vec_all(rule->second_share), e->second * rule->beta2);
    return e->first * rule->first_scale / vec_fma(vec_sqrt(e->second), vec_all(rule->second_scale), vec_all(rule->eps));
}

ALWAYS_INLINE Vec direction(OptimizerKind kind, const Rule *rule, Element *e) {
    Vec g = e->gradient * rule->clip, decay = vec_all(rule->decay);
    if (kind == OPTIMIZER_ADAMW || kind == OPTIMIZER_LAMB) return vec_fma(e->weight, decay, adam_direction(rule, e, g));
    g = vec_fma(e->weight, decay, g);
    if (kind == OPTIMIZER_ADAM) return adam_direction(rule, e, g);
    if (kind == OPTIMIZER_SGD) {
        e->first = vec_fma(e->first, vec_all(rule->momentum), g);
        return rule->nesterov ? vec_fma(e->first, vec_all(rule->momentum), g) : e->first;
    }
    e->first = kind == OPTIMIZER_ADAGRAD ? vec_fma(g, g, e->first)
                                         : vec_fma(g * g, vec_all(rule->second_share), e->first * rule->beta2);
    return g / (vec_sqrt(e->first) + rule->eps);
}

ALWAYS_INLINE void update_range(OptimizerKind kind, const CpuLaunch *launch, Rule rule, int64_t task) {
    float *gradient = launch->data[1], *weight = launch->data[2], *first = launch->data[3], *second = launch->data[4];
    bool has_first = launch->views[3].shape.dims[0], has_second = launch->views[4].shape.dims[0];
    int64_t end = min64(launch->views[1].shape.dims[0], (task + 1) * TASK_ELEMENTS);
    for (int64_t i = task * TASK_ELEMENTS; i < end; i += LANES) {
        Element e = {vec_load_upto(weight + i, end - i), vec_load_upto(gradient + i, end - i)};
        if (has_first) e.first = vec_load_upto(first + i, end - i);
        if (has_second) e.second = vec_load_upto(second + i, end - i);
        Vec step = direction(kind, &rule, &e);
        if (kind == OPTIMIZER_LAMB)
            vec_store_upto(gradient + i, step, end - i);
        else
            vec_store_upto(weight + i, vec_fma(step, vec_all(-rule.rate), e.weight), end - i);
        if (has_first) vec_store_upto(first + i, e.first, end - i);
        if (has_second) vec_store_upto(second + i, e.second, end - i);
    }
}

static void update_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    const UpdateParams *params = launch->params;
    const UpdateSettings *now = launch->data[0];
    Rule rule = {.rate = now->rate,
                 .clip = now->clip * (float)params->gradient_scale,
                 .decay = (float)params->weight_decay,
                 .momentum = (float)params->momentum,
                 .eps = (float)params->eps,
                 .beta2 = (float)params->beta2,
                 .first_share = (float)(1 - params->beta1),
                 .second_share = (float)(1 - params->beta2),
                 .first_scale = 1 / now->first_correction,
                 .second_scale = 1 / sqrtf(now->second_correction),
                 .nesterov = params->nesterov};
    switch (params->kind) {
    case OPTIMIZER_SGD: update_range(OPTIMIZER_SGD, launch, rule, task); break;
    case OPTIMIZER_ADAM: update_range(OPTIMIZER_ADAM, launch, rule, task); break;
    case OPTIMIZER_ADAMW: update_range(OPTIMIZER_ADAMW, launch, rule, task); break;
    case OPTIMIZER_LAMB: update_range(OPTIMIZER_LAMB, launch, rule, task); break;
    case OPTIMIZER_RMSPROP: update_range(OPTIMIZER_RMSPROP, launch, rule, task); break;
    case OPTIMIZER_ADAGRAD: update_range(OPTIMIZER_ADAGRAD, launch, rule, task); break;
    }
}

static void descend_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    const float *step = launch->data[1], rate = *(const float *)launch->data[0];
    float *weight = launch->data[2];
    int64_t end = min64(launch->views[1].shape.dims[0], (task + 1) * TASK_ELEMENTS);
    for (int64_t i = task * TASK_ELEMENTS; i < end; i += LANES) {
        Vec moved = vec_fma(vec_load_upto(step + i, end - i), vec_all(-rate), vec_load_upto(weight + i, end - i));
        vec_store_upto(weight + i, moved, end - i);
    }
}

static double sum_of_squares(const float *x, int64_t count) {
    enum { CHAINS = 4 };
    Vec sums[CHAINS] = {0};
    for (int64_t i = 0; i < count; i += CHAINS * LANES) {
        for (int64_t chain = 0, at = i; chain < CHAINS; chain++, at += LANES) {
            Vec value = at < count ? vec_load_upto(x + at, count - at) : vec_all(0);
            sums[chain] = vec_fma(value, value, sums[chain]);
        }
    }
    return vec_total((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static void squares_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    int64_t end = min64(launch->views[0].shape.dims[0], (task + 1) * TASK_ELEMENTS);
    for (int64_t i = task * TASK_ELEMENTS; i < end; i += NORM_BLOCK)
        ((double *)launch->data[1])[i / NORM_BLOCK] =
            sum_of_squares((float *)launch->data[0] + i, min64(NORM_BLOCK, end - i));
}

_Static_assert(TASK_ELEMENTS % NORM_BLOCK == 0, "a task holds whole blocks");

static void run_over(const CpuLaunch *launch, int operand, PoolTask *task) {
    pool_run(launch->cpu->pool, divide_up(launch->views[operand].shape.dims[0], TASK_ELEMENTS), task, launch);
}

static void run_update(const CpuLaunch *launch) { run_over(launch, 1, update_task); }
static void run_descend(const CpuLaunch *launch) { run_over(launch, 1, descend_task); }
static void run_squares(const CpuLaunch *launch) { run_over(launch, 0, squares_task); }

const CpuKernel KERNEL_FAMILY(optimizer)[] = {
    {"Update", .run = run_update},
    {"Descend", .run = run_descend},
    {"BlockSquares", .run = run_squares},
    {0},
};
