#include "runtime/kernels/pooling.h"

#include <string.h>

#include "runtime/reference/reference.h"
#include "runtime/reference/window.h"

static int64_t count_channels(const CpuLaunch *launch) { return launch->views->shape.dims[1]; }

static void sum_pool(const CpuLaunch *launch) {
    const Window *window = launch->params;
    const int64_t channels = count_channels(launch);
    const float *x = launch->data[POOL_X];
    float *y = launch->data[POOL_Y];
    for (int64_t i = 0; i < window_outputs(window) * channels; i++) {
        y[i] = 0;
        for (int64_t tap = 0; tap < window_taps(window); tap++) {
            int64_t input = input_under(window, i / channels, tap);
            if (input != NO_PIXEL) y[i] += x[input * channels + i % channels];
        }
    }
}

static void max_pool(const CpuLaunch *launch) {
    const Window *window = launch->params;
    const int64_t channels = count_channels(launch);
    const float *x = launch->data[POOL_X];
    float *y = launch->data[POOL_Y], *winners = launch->data[MAX_POOL_WINNERS];
    for (int64_t i = 0; i < window_outputs(window) * channels; i++) {
        y[i] = -INFINITY;
        winners[i] = -1;
        for (int64_t tap = 0; tap < window_taps(window); tap++) {
            int64_t input = input_under(window, i / channels, tap);
            if (input == NO_PIXEL) continue;
            float value = x[input * channels + i % channels];
            if (winners[i] < 0 || value > y[i] || isnan(value)) {
                y[i] = value;
                winners[i] = (float)tap;
            }
        }
    }
}

// With no winners, every tap gets dy.
static void spread_gradient(const CpuLaunch *launch, const float *dy, const float *winners, float *dx) {
    const Window *window = launch->params;
    const int64_t channels = count_channels(launch);
    memset(dx, 0, (size_t)(window_inputs(window) * channels) * sizeof *dx);
    for (int64_t i = 0; i < window_outputs(window) * channels; i++) {
        for (int64_t tap = 0; tap < window_taps(window); tap++) {
            int64_t input = input_under(window, i / channels, tap);
            if (input != NO_PIXEL)
                dx[input * channels + i % channels] += !winners || winners[i] == (float)tap ? dy[i] : 0;
        }
    }
}

static void sum_pool_gradient(const CpuLaunch *launch) {
    spread_gradient(launch, launch->data[SUM_POOL_GRADIENT_DY], NULL, launch->data[SUM_POOL_GRADIENT_DX]);
}

static void max_pool_gradient(const CpuLaunch *launch) {
    spread_gradient(launch, launch->data[MAX_POOL_GRADIENT_DY], launch->data[MAX_POOL_GRADIENT_WINNERS],
                    launch->data[MAX_POOL_GRADIENT_DX]);
}

const CpuKernel reference_pooling_kernels[] = {
    {.name = "SumPool", .run = sum_pool},
    {.name = "SumPoolGradient", .run = sum_pool_gradient},
    {.name = "MaxPool", .run = max_pool},
    {.name = "MaxPoolGradient", .run = max_pool_gradient},
    {0},
};
