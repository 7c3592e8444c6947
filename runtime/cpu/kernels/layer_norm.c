// Layer normalisation, with each row read from memory once.
#include "runtime/cpu/kernels/functions.h"
#include "runtime/cpu/kernels/rows.h"
#include "runtime/kernels/rows.h"

static void forward_row(const CpuLaunch *launch, int64_t row, int64_t length) {
    const float *x = floats_at(launch, 0, row * length), *scale = launch->data[1], *bias = launch->data[2];
    float *y = floats_at(launch, 3, row * length), mean = row_total(x, length) / (float)length;
    Vec squares = {0};
    for (int64_t i = 0; i < length; i += LANES) {
        Vec centered = vec_only(vec_load_upto(x + i, length - i) - mean, length - i, 0);
        squares = vec_fma(centered, centered, squares);
    }
    float inverse = 1 / sqrtf(vec_total(squares) / (float)length + ((const LayerNormParams *)launch->params)->epsilon);
    for (int64_t i = 0, left = length; left > 0; i += LANES, left -= LANES) {
        Vec unit = (vec_load_upto(x + i, left) - mean) * inverse;
        vec_store_upto(y + i, vec_fma(unit, vec_load_upto(scale + i, left), vec_load_upto(bias + i, left)), left);
    }
    *floats_at(launch, 4, row) = mean;
    *floats_at(launch, 5, row) = inverse;
}

// The scale's and the bias's gradients are summed over each block of rows, then over the blocks in order.
enum { BLOCK_ROWS = 64 };

static int64_t count_blocks(const CpuLaunch *launch) { return divide_up(count_rows(&launch->views[0]), BLOCK_ROWS); }
static int64_t padded_length(const CpuLaunch *launch) { return round_up(last_dim(&launch->views[0]), MOST_LANES); }

static float *block_sums(const CpuLaunch *launch, int64_t block) {
    return (float *)launch->cpu->shared_scratch.data + 2 * block * padded_length(launch);
}

static void backward_row(const CpuLaunch *launch, int64_t row, int64_t length, float *dscale, float *dbias) {
    const float *dy = floats_at(launch, 0, row * length), *x = floats_at(launch, 1, row * length);
    const float *scale = launch->data[2], mean = *floats_at(launch, 3, row), inverse = *floats_at(launch, 4, row);
    float *dx = floats_at(launch, 5, row * length);
    Vec total = {0}, along = {0};
    for (int64_t i = 0, left = length; left > 0; i += LANES, left -= LANES) {
        Vec slope = vec_load_upto(dy + i, left), unit = (vec_load_upto(x + i, left) - mean) * inverse;
        Vec scaled = slope * vec_load_upto(scale + i, left);
        total += scaled;
        along = vec_fma(scaled, unit, along);
        vec_store(dscale + i, vec_fma(slope, unit, vec_load(dscale + i)));
        vec_store(dbias + i, slope + vec_load(dbias + i));
    }
    float shift = vec_total(total) / (float)length, tilt = vec_total(along) / (float)length;
    for (int64_t i = 0, left = length; left > 0; i += LANES, left -= LANES) {
        Vec unit = (vec_load_upto(x + i, left) - mean) * inverse;
        Vec scaled = vec_load_upto(dy + i, left) * vec_load_upto(scale + i, left);
        vec_store_upto(dx + i, vec_fma(unit, vec_all(-tilt), scaled - shift) * inverse, left);
    }
}

static void backward_task(const void *context, int64_t block, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    int64_t end = min64(count_rows(&launch->views[0]), (block + 1) * BLOCK_ROWS), padded = padded_length(launch);
    float *sums = memset(block_sums(launch, block), 0, 2 * (size_t)padded * sizeof(float));
    for (int64_t row = block * BLOCK_ROWS; row < end; row++)
        backward_row(launch, row, last_dim(&launch->views[0]), sums, sums + padded);
}

static Error *prepare_backward(CpuLaunch *launch) {
    return cpu_reserve_scratch(launch->cpu, 0,
                               2 * count_blocks(launch) * padded_length(launch) * (int64_t)sizeof(float));
}

static void run_backward(const CpuLaunch *launch) {
    int64_t blocks = count_blocks(launch), length = last_dim(&launch->views[0]), padded = padded_length(launch);
    pool_run(launch->cpu->pool, blocks, backward_task, launch);
    const float *sums = block_sums(launch, 0);
    for (int which = 0; which < 2; which++) {
        for (int64_t i = 0; i < length; i += LANES) {
            Vec sum = {0};
            for (int64_t block = 0; block < blocks; block++) sum += vec_load(sums + (2 * block + which) * padded + i);
            vec_store_upto(floats_at(launch, 6 + which, i), sum, length - i);
        }
    }
}

static void run_forward(const CpuLaunch *launch) { for_each_row(launch, 0, forward_row); }

const CpuKernel KERNEL_FAMILY(layer_norm)[] = {
    {"LayerNorm", .run = run_forward},
    {"LayerNormGradient", prepare_backward, run_backward},
    {0},
};
