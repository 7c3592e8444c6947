// The optimizers, each one pass over weight, gradient and state.
#include "runtime/kernels/optimizer.h"

#include "runtime/cpu/kernels/blocked_sum.h"
#include "runtime/cpu/kernels/families.h"
#include "runtime/kernels/sparse.h"

// The params and this step's settings, as the floats that the formulas use.
typedef struct Rule {
    float rate, gradient_scale, weight_decay, momentum, eps;
    float beta1, beta2, one_minus_beta1, one_minus_beta2;
    float first_scale,
        second_scale; // Adam's bias corrections, as factors of its first moment and of the root of its second
    bool nesterov;
} Rule;

// One vector of each operand.
typedef struct Elements {
    Vec weight, gradient;
    Vec first, second; // the states
} Elements;

ALWAYS_INLINE Vec adam_direction(const Rule *rule, Elements *e, Vec g) {
    e->first = vec_fma(g - e->first, vec_all(rule->one_minus_beta1), e->first);
    e->second = vec_fma(g * g, vec_all(rule->one_minus_beta2), e->second * rule->beta2);
    return e->first * rule->first_scale / vec_fma(vec_sqrt(e->second), vec_all(rule->second_scale), vec_all(rule->eps));
}

// Updates the states, and returns the direction: the weight is to change by -rate times that.
ALWAYS_INLINE Vec find_direction(OptimizerKind kind, const Rule *rule, Elements *e) {
    Vec g = e->gradient * rule->gradient_scale, decay = vec_all(rule->weight_decay);
    // These two add the weight decay to the direction, and the others add it to the gradient.
    if (kind == OPTIMIZER_ADAMW || kind == OPTIMIZER_LAMB) return vec_fma(e->weight, decay, adam_direction(rule, e, g));
    if (kind == OPTIMIZER_MUON) {
        e->first = vec_fma(g - e->first, vec_all(rule->one_minus_beta1), e->first);
        return vec_fma(e->first - g, vec_all(rule->beta1), g);
    }
    g = vec_fma(e->weight, decay, g);
    if (kind == OPTIMIZER_ADAM) return adam_direction(rule, e, g);
    if (kind == OPTIMIZER_SGD) {
        e->first = vec_fma(e->first, vec_all(rule->momentum), g);
        return rule->nesterov ? vec_fma(e->first, vec_all(rule->momentum), g) : e->first;
    }
    if (kind == OPTIMIZER_ADAGRAD)
        e->first = vec_fma(g, g, e->first);
    else // RMSprop
        e->first = vec_fma(g * g, vec_all(rule->one_minus_beta2), e->first * rule->beta2);
    return g / (vec_sqrt(e->first) + rule->eps);
}

ALWAYS_INLINE void update_range(OptimizerKind kind, const CpuLaunch *launch, Rule rule, int64_t task) {
    float *gradient = launch->data[UPDATE_GRADIENT], *weight = launch->data[UPDATE_WEIGHT];
    float *first = launch->data[UPDATE_FIRST_STATE], *second = launch->data[UPDATE_SECOND_STATE];
    bool has_first = launch->views[UPDATE_FIRST_STATE].shape.dims[0] > 0;
    bool has_second = launch->views[UPDATE_SECOND_STATE].shape.dims[0] > 0;
    int64_t end = min64(launch->views[UPDATE_GRADIENT].shape.dims[0], (task + 1) * TASK_ELEMENTS);
    for (int64_t i = task * TASK_ELEMENTS; i < end; i += VECTOR_FLOATS) {
        Elements e = {.weight = vec_load_upto(weight + i, end - i), .gradient = vec_load_upto(gradient + i, end - i)};
        if (has_first) e.first = vec_load_upto(first + i, end - i);
        if (has_second) e.second = vec_load_upto(second + i, end - i);
        Vec direction = find_direction(kind, &rule, &e);
        if (kind == OPTIMIZER_LAMB || kind == OPTIMIZER_MUON) vec_store_upto(gradient + i, direction, end - i);
        Vec move = kind == OPTIMIZER_MUON ? e.weight * rule.weight_decay : direction;
        if (kind != OPTIMIZER_LAMB) vec_store_upto(weight + i, vec_fma(move, vec_all(-rule.rate), e.weight), end - i);
        if (has_first) vec_store_upto(first + i, e.first, end - i);
        if (has_second) vec_store_upto(second + i, e.second, end - i);
    }
}

static Rule rule_of(const UpdateParams *params, const UpdateSettings *settings) {
    return (Rule){.rate = settings->rate,
                  .gradient_scale = settings->clip * (float)params->gradient_scale,
                  .weight_decay = (float)params->weight_decay,
                  .momentum = (float)params->momentum,
                  .eps = (float)params->eps,
                  .beta1 = (float)params->beta1,
                  .beta2 = (float)params->beta2,
                  .one_minus_beta1 = (float)(1 - params->beta1),
                  .one_minus_beta2 = (float)(1 - params->beta2),
                  .first_scale = 1 / settings->first_correction,
                  .second_scale = 1 / sqrtf(settings->second_correction),
                  .nesterov = params->nesterov};
}

static void update_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    const UpdateParams *params = launch->params;
    Rule rule = rule_of(params, launch->data[UPDATE_SETTINGS]);
    // With the kind a constant, each optimizer gets a loop of its own.
    switch (params->kind) {
    case OPTIMIZER_SGD: update_range(OPTIMIZER_SGD, launch, rule, task); break;
    case OPTIMIZER_ADAM: update_range(OPTIMIZER_ADAM, launch, rule, task); break;
    case OPTIMIZER_ADAMW: update_range(OPTIMIZER_ADAMW, launch, rule, task); break;
    case OPTIMIZER_LAMB: update_range(OPTIMIZER_LAMB, launch, rule, task); break;
    case OPTIMIZER_MUON: update_range(OPTIMIZER_MUON, launch, rule, task); break;
    case OPTIMIZER_RMSPROP: update_range(OPTIMIZER_RMSPROP, launch, rule, task); break;
    case OPTIMIZER_ADAGRAD: update_range(OPTIMIZER_ADAGRAD, launch, rule, task); break;
    }
}

ALWAYS_INLINE void update_row(OptimizerKind kind, const CpuLaunch *launch, const Rule *rule, int64_t index,
                              int64_t row) {
    int64_t width = launch->views[UPDATE_ROWS_SUMS].shape.dims[1];
    for (int64_t i = 0; i < width; i += VECTOR_FLOATS) {
        float *weight = floats_at(launch, UPDATE_ROWS_WEIGHT, row * width + i);
        float *state = kind == OPTIMIZER_ADAGRAD ? floats_at(launch, UPDATE_ROWS_STATE, row * width + i) : NULL;
        Elements e = {.weight = vec_load_upto(weight, width - i),
                      .gradient = vec_load_upto(floats_at(launch, UPDATE_ROWS_SUMS, index * width + i), width - i)};
        if (kind == OPTIMIZER_ADAGRAD) e.first = vec_load_upto(state, width - i);
        Vec direction = find_direction(kind, rule, &e);
        vec_store_upto(weight, vec_fma(direction, vec_all(-rule->rate), e.weight), width - i);
        if (kind == OPTIMIZER_ADAGRAD) vec_store_upto(state, e.first, width - i);
    }
}

static void update_rows_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    const UpdateParams *params = launch->params;
    const int64_t *rows = launch->data[UPDATE_ROWS_ROWS];
    Rule rule = rule_of(params, launch->data[UPDATE_ROWS_SETTINGS]);
    Shape shape = launch->views[UPDATE_ROWS_SUMS].shape;
    int64_t count = rows_per_task(shape.dims[1]), end = min64(shape.dims[0], (task + 1) * count);
    for (int64_t i = task * count; i < end; i++) {
        if (rows[i] < 0) return;
        if (params->kind == OPTIMIZER_ADAGRAD)
            update_row(OPTIMIZER_ADAGRAD, launch, &rule, i, rows[i]);
        else
            update_row(OPTIMIZER_SGD, launch, &rule, i, rows[i]);
    }
}

static void run_update_rows(const CpuLaunch *launch) {
    Shape shape = launch->views[UPDATE_ROWS_SUMS].shape;
    pool_run(launch->cpu->pool, divide_up(shape.dims[0], rows_per_task(shape.dims[1])), update_rows_task, launch);
}

static void descend_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    const float *direction = launch->data[DESCEND_DIRECTION], rate = *(const float *)launch->data[DESCEND_RATE];
    float *weight = launch->data[DESCEND_WEIGHT];
    int64_t end = min64(launch->views[DESCEND_DIRECTION].shape.dims[0], (task + 1) * TASK_ELEMENTS);
    for (int64_t i = task * TASK_ELEMENTS; i < end; i += VECTOR_FLOATS) {
        Vec moved = vec_fma(vec_load_upto(direction + i, end - i), vec_all(-rate), vec_load_upto(weight + i, end - i));
        vec_store_upto(weight + i, moved, end - i);
    }
}

static double sum_of_squares(const float *x, int64_t count) {
    BlockedSum sum = {0};
    for (int64_t i = 0; i < count; i += VECTOR_FLOATS) {
        Vec values = vec_load_upto(x + i, count - i);
        sum_add_products(&sum, values, values, count - i);
    }
    return sum_unrounded(&sum);
}

static void squares_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    int64_t end = min64(launch->views[BLOCK_SQUARES_X].shape.dims[0], (task + 1) * TASK_ELEMENTS);
    for (int64_t i = task * TASK_ELEMENTS; i < end; i += NORM_BLOCK)
        ((double *)launch->data[BLOCK_SQUARES_SUMS])[i / NORM_BLOCK] =
            sum_of_squares((float *)launch->data[BLOCK_SQUARES_X] + i, min64(NORM_BLOCK, end - i));
}

_Static_assert(TASK_ELEMENTS % NORM_BLOCK == 0, "a task holds whole blocks");

// Runs a task for every TASK_ELEMENTS elements of that operand.
static void run_over(const CpuLaunch *launch, int operand, PoolTask *task) {
    pool_run(launch->cpu->pool, divide_up(launch->views[operand].shape.dims[0], TASK_ELEMENTS), task, launch);
}

static void run_update(const CpuLaunch *launch) { run_over(launch, UPDATE_GRADIENT, update_task); }
static void run_descend(const CpuLaunch *launch) { run_over(launch, DESCEND_DIRECTION, descend_task); }
static void run_squares(const CpuLaunch *launch) { run_over(launch, BLOCK_SQUARES_X, squares_task); }

const CpuKernel KERNEL_FAMILY(optimizer)[] = {
    {.name = "Update", .run = run_update},
    {.name = "UpdateRows", .run = run_update_rows},
    {.name = "Descend", .run = run_descend},
    {.name = "BlockSquares", .run = run_squares},
    {0},
};
