// Depthwise convolution, in which each group has one channel and one filter. It works on a vector of groups at a time.
// Shared scratch holds the weights, or each piece's gradient of them, as [taps, groups].
#include "runtime/cpu/kernels/conv.h"
#include "runtime/cpu/kernels/transpose.h"
#include "runtime/cpu/kernels/window_walk.h"

static Error *prepare(Conv *conv) {
    if (!is_depthwise(conv->params)) return NULL;
    WindowCut cut = conv_cut(conv);
    conv->plan = arena_copy(&conv->cpu->arena, &cut, sizeof cut);
    int64_t copies = conv->direction == CONV_WEIGHT_GRADIENT ? cut.count : 1;
    return cpu_reserve_scratch(conv->cpu, 0, copies * conv_weights(conv->params) * (int64_t)sizeof(float));
}

// sums += a * b, element by element.
ALWAYS_INLINE void add_products(float *sums, const float *a, const float *b, int64_t count) {
    int64_t i = 0;
#pragma GCC unroll 4
    for (; i + VECTOR_FLOATS <= count; i += VECTOR_FLOATS)
        vec_store(sums + i, vec_fma(vec_load(a + i), vec_load(b + i), vec_load(sums + i)));
    int64_t left = count - i;
    if (left)
        store_part(sums + i, vec_fma(load_part(a + i, left), load_part(b + i, left), load_part(sums + i, left)), left);
}

static void clear(float *floats, int64_t count) { memset(floats, 0, (size_t)count * sizeof *floats); }

static void piece_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Conv *conv = context;
    const ConvDirection direction = conv->direction;
    const WindowPiece piece = window_piece(conv->plan, task);
    const int64_t groups = conv->params->groups, tap_stride = piece.window.axes[2].dilation * groups;
    float *image = conv->x + piece.first_input * groups, *y = conv->y + piece.first_output * groups;
    float *weights = conv->cpu->shared_scratch.data;
    if (direction == CONV_INPUT_GRADIENT) clear(image, window_inputs(&piece.window) * groups);
    if (direction == CONV_WEIGHT_GRADIENT) {
        weights += task * conv_weights(conv->params);
        clear(weights, conv_weights(conv->params));
    }
    Walk walk = walk_start(&piece.window);
    for (int64_t left = window_outputs(&piece.window); left > 0; left--, y += groups, walk_advance(&walk)) {
        if (direction == CONV_FORWARD) clear(y, groups);
        for (TapRow row = first_tap_row(&walk); row.count > 0; row = next_tap_row(&walk, row)) {
            for (int64_t i = 0; i < row.count; i++) {
                float *x = image + row.pixel * groups + i * tap_stride, *w = weights + (row.tap + i) * groups;
                if (direction == CONV_FORWARD) add_products(y, x, w, groups);
                if (direction == CONV_INPUT_GRADIENT) add_products(x, y, w, groups);
                if (direction == CONV_WEIGHT_GRADIENT) add_products(w, x, y, groups);
            }
        }
    }
}

static void run(const Conv *conv) {
    const WindowCut *cut = conv->plan;
    float *weights = conv->cpu->shared_scratch.data;
    int64_t groups = conv->params->groups, taps = window_taps(cut->whole);
    if (conv->direction != CONV_WEIGHT_GRADIENT) transpose_floats(weights, groups, conv->w, taps, groups, taps);
    pool_run(conv->cpu->pool, cut->count, piece_task, conv);
    if (conv->direction != CONV_WEIGHT_GRADIENT) return;
    conv_add_parts(conv->cpu, weights, cut->count, conv_weights(conv->params));
    transpose_floats(conv->w, taps, weights, groups, taps, groups);
}

const ConvMethod depthwise_conv = {.name = "depthwise", .prepare = prepare, .run = run};
