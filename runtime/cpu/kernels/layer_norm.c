// Layer normalisation, with each row read from memory once.
#include "runtime/cpu/kernels/row_passes.h"
#include "runtime/cpu/kernels/rows.h"
#include "runtime/kernels/rows.h"

static void forward_row(const CpuLaunch *launch, int64_t row, int64_t length) {
    const float *x = floats_at(launch, LAYER_NORM_X, row * length);
    const float *scale = launch->data[LAYER_NORM_SCALE], *bias = launch->data[LAYER_NORM_BIAS];
    float *y = floats_at(launch, LAYER_NORM_Y, row * length), mean = row_total(x, length) / (float)length;
    BlockedSum squares = {0};
    for (int64_t i = 0; i < length; i += VECTOR_FLOATS) {
        Vec centered = vec_load_upto(x + i, length - i) - mean;
        sum_add_products(&squares, centered, centered, length - i);
    }
    float variance = sum_result(&squares) / (float)length, epsilon = ((const LayerNormParams *)launch->params)->epsilon;
    float inverse_deviation = 1 / sqrtf(variance + epsilon);
    for (int64_t i = 0, left = length; left > 0; i += VECTOR_FLOATS, left -= VECTOR_FLOATS) {
        Vec normalized = (vec_load_upto(x + i, left) - mean) * inverse_deviation;
        vec_store_upto(y + i, vec_fma(normalized, vec_load_upto(scale + i, left), vec_load_upto(bias + i, left)), left);
    }
    *floats_at(launch, LAYER_NORM_MEAN, row) = mean;
    *floats_at(launch, LAYER_NORM_INVERSE_DEVIATION, row) = inverse_deviation;
}

// Shared scratch holds these sums of each block of rows, each a row padded to whole vectors.
enum { SUM_DSCALE, SUM_DBIAS, SUMS_PER_BLOCK };

static const View *dy_view(const CpuLaunch *launch) { return &launch->views[LAYER_NORM_GRADIENT_DY]; }
static int64_t count_blocks(const CpuLaunch *launch) {
    return divide_up(count_rows(dy_view(launch)), LAYER_NORM_BLOCK_ROWS);
}
static int64_t padded_length(const CpuLaunch *launch) {
    return round_up(last_dim(dy_view(launch)), WIDEST_VECTOR_FLOATS);
}

static float *block_sums(const CpuLaunch *launch, int64_t block) {
    return (float *)launch->cpu->shared_scratch.data + SUMS_PER_BLOCK * block * padded_length(launch);
}

// With dnormalized = dy * scale, and means taken along the row:
// dx = (dnormalized - mean(dnormalized) - normalized * mean(dnormalized * normalized)) * inverse_deviation
static void backward_row(const CpuLaunch *launch, int64_t row, int64_t length, float *dscale, float *dbias) {
    const float *dy = floats_at(launch, LAYER_NORM_GRADIENT_DY, row * length);
    const float *x = floats_at(launch, LAYER_NORM_GRADIENT_X, row * length);
    const float *scale = launch->data[LAYER_NORM_GRADIENT_SCALE];
    const float mean = *floats_at(launch, LAYER_NORM_GRADIENT_MEAN, row);
    const float inverse_deviation = *floats_at(launch, LAYER_NORM_GRADIENT_INVERSE_DEVIATION, row);
    float *dx = floats_at(launch, LAYER_NORM_GRADIENT_DX, row * length);
    BlockedSum total = {0}, dot = {0};
    for (int64_t i = 0, left = length; left > 0; i += VECTOR_FLOATS, left -= VECTOR_FLOATS) {
        Vec dy_vector = vec_load_upto(dy + i, left);
        Vec normalized = (vec_load_upto(x + i, left) - mean) * inverse_deviation;
        Vec dnormalized = dy_vector * vec_load_upto(scale + i, left);
        sum_add(&total, dnormalized, left);
        sum_add_products(&dot, dnormalized, normalized, left);
        vec_store(dscale + i, vec_fma(dy_vector, normalized, vec_load(dscale + i)));
        vec_store(dbias + i, dy_vector + vec_load(dbias + i));
    }
    float mean_gradient = sum_result(&total) / (float)length, mean_dot = sum_result(&dot) / (float)length;
    for (int64_t i = 0, left = length; left > 0; i += VECTOR_FLOATS, left -= VECTOR_FLOATS) {
        Vec normalized = (vec_load_upto(x + i, left) - mean) * inverse_deviation;
        Vec dnormalized = vec_load_upto(dy + i, left) * vec_load_upto(scale + i, left);
        vec_store_upto(dx + i, vec_fma(normalized, vec_all(-mean_dot), dnormalized - mean_gradient) * inverse_deviation,
                       left);
    }
}

static void backward_task(const void *context, int64_t block, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    int64_t end = min64(count_rows(dy_view(launch)), (block + 1) * LAYER_NORM_BLOCK_ROWS),
            padded = padded_length(launch);
    float *sums = memset(block_sums(launch, block), 0, SUMS_PER_BLOCK * (size_t)padded * sizeof(float));
    for (int64_t row = block * LAYER_NORM_BLOCK_ROWS; row < end; row++)
        backward_row(launch, row, last_dim(dy_view(launch)), sums + SUM_DSCALE * padded, sums + SUM_DBIAS * padded);
}

static Error *prepare_backward(CpuLaunch *launch) {
    return cpu_reserve_scratch(launch->cpu, 0,
                               SUMS_PER_BLOCK * count_blocks(launch) * padded_length(launch) * (int64_t)sizeof(float));
}

static void run_backward(const CpuLaunch *launch) {
    static const int outputs[] = {[SUM_DSCALE] = LAYER_NORM_GRADIENT_DSCALE, [SUM_DBIAS] = LAYER_NORM_GRADIENT_DBIAS};
    int64_t blocks = count_blocks(launch), length = last_dim(dy_view(launch)), padded = padded_length(launch);
    pool_run(launch->cpu->pool, blocks, backward_task, launch);
    const float *sums = block_sums(launch, 0);
    for (int which = 0; which < SUMS_PER_BLOCK; which++) {
        for (int64_t i = 0; i < length; i += VECTOR_FLOATS) {
            Vec sum = {0};
            for (int64_t block = 0; block < blocks; block++)
                sum += vec_load(sums + (SUMS_PER_BLOCK * block + which) * padded + i) + 0; // which ends the chain
            vec_store_upto(floats_at(launch, outputs[which], i), sum, length - i);
        }
    }
}

static void run_forward(const CpuLaunch *launch) { for_each_row(launch, LAYER_NORM_X, forward_row); }

const CpuKernel KERNEL_FAMILY(layer_norm)[] = {
    {.name = "LayerNorm", .run = run_forward},
    {.name = "LayerNormGradient", .prepare = prepare_backward, .run = run_backward},
    {0},
};
