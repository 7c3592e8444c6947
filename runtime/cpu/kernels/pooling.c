// Pooling, a vector of channels at a time. In the gradients, x and y stand for dx and dy.
#include "runtime/kernels/pooling.h"

#include "runtime/cpu/kernels/families.h"
#include "runtime/cpu/kernels/window_walk.h"
#include "runtime/cpu/window_cut.h"

// What one output pixel works on.
typedef struct Pixel {
    float *x;           // the first input pixel of the piece
    float *y, *winners; // its own
    int64_t channels;
    int64_t tap_stride; // in x, from one tap of a row to the next
} Pixel;

// Does one vector of a pixel's channels, from `channel` on. `left` of them remain.
typedef void PoolVector(const Walk *walk, Pixel pixel, int64_t channel, int64_t left);

ALWAYS_INLINE void sum_vector(const Walk *walk, Pixel pixel, int64_t channel, int64_t left) {
    Vec sum = vec_all(0);
    for (TapRow row = first_tap_row(walk); row.count > 0; row = next_tap_row(walk, row))
        for (int64_t i = 0; i < row.count; i++)
            sum += vec_load_upto(pixel.x + row.pixel * pixel.channels + i * pixel.tap_stride + channel, left);
    vec_store_upto(pixel.y + channel, sum, left);
}

ALWAYS_INLINE void max_vector(const Walk *walk, Pixel pixel, int64_t channel, int64_t left) {
    TapRow row = first_tap_row(walk);
    Vec best = vec_all(-INFINITY), winner = vec_all(row.count > 0 ? (float)row.tap : -1);
    for (; row.count > 0; row = next_tap_row(walk, row)) {
        Vec tap = vec_all((float)row.tap);
        for (int64_t i = 0; i < row.count; i++, tap += 1) {
            Vec x = vec_load_upto(pixel.x + row.pixel * pixel.channels + i * pixel.tap_stride + channel, left);
            Mask wins = (x > best) | (x != x); // NOLINT(misc-redundant-expression): a test for NaN
            best = vec_where(wins, x, best);
            winner = vec_where(wins, tap, winner);
        }
    }
    vec_store_upto(pixel.y + channel, best, left);
    vec_store_upto(pixel.winners + channel, winner, left);
}

// Adds dy to dx under every tap, or only under the winner.
ALWAYS_INLINE void add_gradient(const Walk *walk, Pixel pixel, int64_t channel, int64_t left, bool to_winner) {
    Vec dy = vec_load_upto(pixel.y + channel, left), zero = vec_all(0);
    Vec winner = to_winner ? vec_load_upto(pixel.winners + channel, left) : zero;
    for (TapRow row = first_tap_row(walk); row.count > 0; row = next_tap_row(walk, row)) {
        Vec tap = vec_all((float)row.tap);
        for (int64_t i = 0; i < row.count; i++, tap += 1) {
            float *dx = pixel.x + row.pixel * pixel.channels + i * pixel.tap_stride + channel;
            vec_store_upto(dx, vec_load_upto(dx, left) + (to_winner ? vec_where(winner == tap, dy, zero) : dy), left);
        }
    }
}

ALWAYS_INLINE void sum_gradient_vector(const Walk *walk, Pixel pixel, int64_t channel, int64_t left) {
    add_gradient(walk, pixel, channel, left, false);
}

ALWAYS_INLINE void max_gradient_vector(const Walk *walk, Pixel pixel, int64_t channel, int64_t left) {
    if (!pixel.winners) __builtin_unreachable();
    add_gradient(walk, pixel, channel, left, true);
}

// A kernel's operands, at their first pixels. Sum pooling has no winners.
typedef struct Images {
    float *x, *y, *winners;
} Images;

static Images sum_images(void *const *data) { return (Images){.x = data[POOL_X], .y = data[POOL_Y]}; }

static Images max_images(void *const *data) {
    return (Images){.x = data[POOL_X], .y = data[POOL_Y], .winners = data[MAX_POOL_WINNERS]};
}

static Images sum_gradient_images(void *const *data) {
    return (Images){.x = data[SUM_POOL_GRADIENT_DX], .y = data[SUM_POOL_GRADIENT_DY]};
}

static Images max_gradient_images(void *const *data) {
    return (Images){
        .x = data[MAX_POOL_GRADIENT_DX], .y = data[MAX_POOL_GRADIENT_DY], .winners = data[MAX_POOL_GRADIENT_WINNERS]};
}

// Every operand has the same number, so any will tell.
static int64_t count_channels(const CpuLaunch *launch) { return launch->views->shape.dims[1]; }

ALWAYS_INLINE void pool_piece(const CpuLaunch *launch, int64_t index, Images images, PoolVector *pool_vector) {
    const WindowCut *cut = launch->state;
    const WindowPiece piece = window_piece(cut, index);
    const bool is_gradient = cut->side == CUT_INPUT;
    const int64_t channels = count_channels(launch), outputs = window_outputs(&piece.window);
    float *x = images.x + piece.first_input * channels;
    if (is_gradient) memset(x, 0, (size_t)(window_inputs(&piece.window) * channels) * sizeof *x);
    Walk walk = walk_start(&piece.window);
    for (int64_t i = 0, at = piece.first_output * channels; i < outputs; i++, at += channels, walk_advance(&walk)) {
        Pixel pixel = {.x = x,
                       .y = images.y + at,
                       .winners = images.winners ? images.winners + at : NULL,
                       .channels = channels,
                       .tap_stride = piece.window.axes[2].dilation * channels};
        int64_t channel = 0;
        for (; channel + VECTOR_FLOATS <= channels; channel += VECTOR_FLOATS)
            pool_vector(&walk, pixel, channel, VECTOR_FLOATS);
        if (channel < channels) pool_vector(&walk, pixel, channel, channels - channel);
    }
}

// Defines run_NAME, from NAME_images and NAME_vector.
#define DEFINE_POOLING(name)                                                                                           \
    static void name##_task(const void *context, int64_t task, int thread) {                                           \
        (void)thread;                                                                                                  \
        const CpuLaunch *launch = context;                                                                             \
        pool_piece(launch, task, name##_images(launch->data), name##_vector);                                          \
    }                                                                                                                  \
    static void run_##name(const CpuLaunch *launch) {                                                                  \
        pool_run(launch->cpu->pool, ((const WindowCut *)launch->state)->count, name##_task, launch);                   \
    }
DEFINE_POOLING(sum)
DEFINE_POOLING(max)
DEFINE_POOLING(sum_gradient)
DEFINE_POOLING(max_gradient)

// The side that a kernel writes is the one to cut.
static Error *prepare_cut(CpuLaunch *launch, CutSide side) {
    const Window *window = launch->params;
    double reads = (double)(window_outputs(window) * count_channels(launch)) * (double)window_taps(window);
    WindowCut cut = window_cut(window, side, reads / TASK_ELEMENTS);
    launch->state = arena_copy(&launch->cpu->arena, &cut, sizeof cut);
    return NULL;
}

static Error *prepare_forward(CpuLaunch *launch) { return prepare_cut(launch, CUT_OUTPUT); }
static Error *prepare_gradient(CpuLaunch *launch) { return prepare_cut(launch, CUT_INPUT); }

const CpuKernel KERNEL_FAMILY(pooling)[] = {
    {.name = "SumPool", .prepare = prepare_forward, .run = run_sum},
    {.name = "SumPoolGradient", .prepare = prepare_gradient, .run = run_sum_gradient},
    {.name = "MaxPool", .prepare = prepare_forward, .run = run_max},
    {.name = "MaxPoolGradient", .prepare = prepare_gradient, .run = run_max_gradient},
    {0},
};
