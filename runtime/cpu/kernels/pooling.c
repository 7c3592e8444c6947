// Pooling, a vector of channels at a time.
#include "runtime/kernels/pooling.h"

#include "runtime/cpu/kernels/families.h"
#include "runtime/cpu/kernels/window_walk.h"
#include "runtime/cpu/window_cut.h"

// One output pixel. x is the first pixel of the piece.
typedef struct Pixel {
    float *x, *y, *winners;
    int64_t channels;
    int64_t step; // in x, from one tap of a row to the next
} Pixel;

// Each of these does one vector of channels, of which `left` remain.
typedef void PoolVector(const Walk *walk, Pixel pixel, int64_t channel, int64_t left);

ALWAYS_INLINE void sum_vector(const Walk *walk, Pixel pixel, int64_t channel, int64_t left) {
    Vec sum = vec_all(0);
    for (TapRow row = first_tap_row(walk); row.count > 0; row = next_tap_row(walk, row))
        for (int64_t i = 0; i < row.count; i++)
            sum += vec_load_upto(pixel.x + row.pixel * pixel.channels + i * pixel.step + channel, left);
    vec_store_upto(pixel.y + channel, sum, left);
}

ALWAYS_INLINE void max_vector(const Walk *walk, Pixel pixel, int64_t channel, int64_t left) {
    TapRow row = first_tap_row(walk);
    Vec best = vec_all(-INFINITY), winner = vec_all(row.count > 0 ? (float)row.tap : -1);
    for (; row.count > 0; row = next_tap_row(walk, row)) {
        Vec tap = vec_all((float)row.tap);
        for (int64_t i = 0; i < row.count; i++, tap += 1) {
            Vec x = vec_load_upto(pixel.x + row.pixel * pixel.channels + i * pixel.step + channel, left);
            Mask wins = (x > best) | (x != x); // NOLINT(misc-redundant-expression): a test for NaN
            best = vec_where(wins, x, best);
            winner = vec_where(wins, tap, winner);
        }
    }
    vec_store_upto(pixel.y + channel, best, left);
    vec_store_upto(pixel.winners + channel, winner, left);
}

ALWAYS_INLINE void spread(const Walk *walk, Pixel pixel, int64_t channel, int64_t left, bool to_winner) {
    Vec dy = vec_load_upto(pixel.y + channel, left), zero = vec_all(0);
    Vec winner = to_winner ? vec_load_upto(pixel.winners + channel, left) : zero;
    for (TapRow row = first_tap_row(walk); row.count > 0; row = next_tap_row(walk, row)) {
        Vec tap = vec_all((float)row.tap);
        for (int64_t i = 0; i < row.count; i++, tap += 1) {
            float *dx = pixel.x + row.pixel * pixel.channels + i * pixel.step + channel;
            vec_store_upto(dx, vec_load_upto(dx, left) + (to_winner ? vec_where(winner == tap, dy, zero) : dy), left);
        }
    }
}

ALWAYS_INLINE void sum_gradient_vector(const Walk *walk, Pixel pixel, int64_t channel, int64_t left) {
    spread(walk, pixel, channel, left, false);
}

ALWAYS_INLINE void max_gradient_vector(const Walk *walk, Pixel pixel, int64_t channel, int64_t left) {
    spread(walk, pixel, channel, left, true);
}

ALWAYS_INLINE void pool_piece(const CpuLaunch *launch, int64_t index, PoolVector *pool_vector) {
    const WindowCut *cut = launch->state;
    const WindowPiece piece = window_piece(cut, index);
    const bool is_gradient = cut->side == CUT_INPUT;
    const int64_t channels = launch->views[0].shape.dims[1], outputs = window_outputs(&piece.window);
    // Winners, where there are any, follow y among the operands.
    float *const *y = (float *const *)launch->data + !is_gradient;
    float *winners = y[launch->input_count + launch->output_count > 2];
    float *x = (float *)launch->data[is_gradient ? launch->input_count : 0] + piece.first_input * channels;
    if (is_gradient) memset(x, 0, (size_t)(window_inputs(&piece.window) * channels) * sizeof *x);
    Walk walk = walk_start(&piece.window);
    for (int64_t i = 0, at = piece.first_output * channels; i < outputs; i++, at += channels, walk_on(&walk)) {
        Pixel pixel = {x, *y + at, winners + at, channels, piece.window.axes[2].dilation * channels};
        int64_t channel = 0;
        for (; channel + LANES <= channels; channel += LANES) pool_vector(&walk, pixel, channel, LANES);
        if (channel < channels) pool_vector(&walk, pixel, channel, channels - channel);
    }
}

#define DEFINE_POOLING(name)                                                                                           \
    static void name##_task(const void *launch, int64_t task, int thread) {                                            \
        (void)thread;                                                                                                  \
        pool_piece(launch, task, name##_vector);                                                                       \
    }                                                                                                                  \
    static void run_##name(const CpuLaunch *launch) {                                                                  \
        pool_run(launch->cpu->pool, ((const WindowCut *)launch->state)->count, name##_task, launch);                   \
    }
DEFINE_POOLING(sum)
DEFINE_POOLING(max)
DEFINE_POOLING(sum_gradient)
DEFINE_POOLING(max_gradient)

static Error *prepare_cut(CpuLaunch *launch, CutSide side) {
    const Window *window = launch->params;
    double reads = (double)(window_outputs(window) * launch->views[0].shape.dims[1]) * (double)window_taps(window);
    WindowCut cut = window_cut(window, side, reads / TASK_ELEMENTS);
    launch->state = arena_copy(&launch->cpu->arena, &cut, sizeof cut);
    return NULL;
}

static Error *prepare_forward(CpuLaunch *launch) { return prepare_cut(launch, CUT_OUTPUT); }
static Error *prepare_gradient(CpuLaunch *launch) { return prepare_cut(launch, CUT_INPUT); }

const CpuKernel KERNEL_FAMILY(pooling)[] = {
    {"SumPool", prepare_forward, run_sum},
    {"SumPoolGradient", prepare_gradient, run_sum_gradient},
    {"MaxPool", prepare_forward, run_max},
    {"MaxPoolGradient", prepare_gradient, run_max_gradient},
    {0},
};
