// The optimizers, one element at a time.
#include "runtime/kernels/optimizer.h"

#include "runtime/reference/reference.h"

static float running_square(const UpdateParams *params, float before, float g) {
    return fmaf(g * g, (float)(1 - params->beta2), before * (float)params->beta2);
}

// Moves the states m and v.
static float direction_of(const UpdateParams *params, const UpdateSettings *settings, float g, float *m, float *v) {
    float momentum = (float)params->momentum, eps = (float)params->eps;
    if (params->kind == OPTIMIZER_SGD) {
        *m = fmaf(*m, momentum, g);
        return params->nesterov ? fmaf(*m, momentum, g) : *m;
    }
    if (params->kind == OPTIMIZER_ADAGRAD || params->kind == OPTIMIZER_RMSPROP) {
        *m = params->kind == OPTIMIZER_ADAGRAD ? fmaf(g, g, *m) : running_square(params, *m, g);
        return g / (sqrtf(*m) + eps);
    }
    *m = fmaf(g - *m, (float)(1 - params->beta1), *m);
    if (params->kind == OPTIMIZER_MUON) return fmaf(*m - g, (float)params->beta1, g);
    *v = running_square(params, *v, g);
    return *m * (1 / settings->first_correction) / fmaf(sqrtf(*v), 1 / sqrtf(settings->second_correction), eps);
}

static int64_t length_of(const CpuLaunch *launch, int operand) { return launch->views[operand].shape.dims[0]; }

void reference_update(const UpdateParams *params, const UpdateSettings *settings, float *gradient, float *w, float *m,
                      float *v) {
    bool decays_direction = params->kind == OPTIMIZER_ADAMW || params->kind == OPTIMIZER_LAMB;
    float g = *gradient * (settings->clip * (float)params->gradient_scale);
    if (!decays_direction && params->kind != OPTIMIZER_MUON) g = fmaf(*w, (float)params->weight_decay, g);
    float direction = direction_of(params, settings, g, m, v);
    if (decays_direction) direction = fmaf(*w, (float)params->weight_decay, direction);
    if (params->kind == OPTIMIZER_LAMB || params->kind == OPTIMIZER_MUON) *gradient = direction;
    if (params->kind == OPTIMIZER_MUON) direction = *w * (float)params->weight_decay;
    if (params->kind != OPTIMIZER_LAMB) *w = fmaf(direction, -settings->rate, *w);
}

static void update(const CpuLaunch *launch) {
    float *gradient = launch->data[UPDATE_GRADIENT], *w = launch->data[UPDATE_WEIGHT];
    float *first = launch->data[UPDATE_FIRST_STATE], *second = launch->data[UPDATE_SECOND_STATE];
    for (int64_t i = 0; i < length_of(launch, UPDATE_GRADIENT); i++) {
        float missing = 0, *m = length_of(launch, UPDATE_FIRST_STATE) ? &first[i] : &missing;
        float *v = length_of(launch, UPDATE_SECOND_STATE) ? &second[i] : &missing;
        reference_update(launch->params, launch->data[UPDATE_SETTINGS], &gradient[i], &w[i], m, v);
    }
}

static void descend(const CpuLaunch *launch) {
    const float *direction = launch->data[DESCEND_DIRECTION], *rate = launch->data[DESCEND_RATE];
    float *weight = launch->data[DESCEND_WEIGHT];
    for (int64_t i = 0; i < length_of(launch, DESCEND_DIRECTION); i++)
        weight[i] = fmaf(direction[i], -*rate, weight[i]);
}

static void block_squares(const CpuLaunch *launch) {
    const float *x = launch->data[BLOCK_SQUARES_X];
    double *sums = launch->data[BLOCK_SQUARES_SUMS];
    int64_t length = length_of(launch, BLOCK_SQUARES_X);
    for (int64_t first = 0; first < length; first += NORM_BLOCK) {
        BlockedSum sum = {0};
        for (int64_t i = first; i < min64(length, first + NORM_BLOCK); i++) blocked_sum_add_product(&sum, x[i], x[i]);
        sums[first / NORM_BLOCK] = blocked_sum_unrounded(&sum);
    }
}

const CpuKernel reference_optimizer_kernels[] = {
    {.name = "Update", .run = update},
    {.name = "Descend", .run = descend},
    {.name = "BlockSquares", .run = block_squares},
    {0},
};
