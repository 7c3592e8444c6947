// A convolution with one tap is a matrix product on the operands as they lie, with a row for each pixel: y = x w',
// dx = dy w and dw = dy' x, where a prime marks a transpose. With a stride, the window touches only some pixels of x,
// and those go through a dense copy in shared scratch.
#include "runtime/cpu/kernels/conv.h"
#include "runtime/cpu/kernels/matmul.h"

typedef struct Plan {
    bool skips_pixels;          // of x
    int64_t pixels;             // of y
    int64_t parts, part_pixels; // a small weight gradient is a sum of parts, so that threads can share it
    ProductCut cut;
} Plan;

static bool is_pointwise(const ConvParams *params) {
    for (const WindowAxis *axis = params->window.axes; axis < params->window.axes + WINDOW_AXES; axis++)
        if (axis->size != 1 || axis->padding || window_overhang(axis) > 0) return false;
    return params->groups == 1;
}

// Shared scratch holds the parts, if there are several, and then the touched pixels.
static int64_t parts_floats(const Conv *conv) {
    const Plan *plan = conv->plan;
    return plan->parts > 1 ? round_up(plan->parts * conv_weights(conv->params), LINE_FLOATS) : 0;
}

static float *touched_pixels(const Conv *conv) {
    const Plan *plan = conv->plan;
    return plan->skips_pixels ? (float *)conv->cpu->shared_scratch.data + parts_floats(conv) : conv->x;
}

// The product for that many pixels, and its b.
static Product product_of(const Conv *conv, float *x, float *w, int64_t pixels, float *y, Matrix *b) {
    int64_t channels = conv->params->channels, filters = conv->params->filters;
    Matrix x_matrix = {x, channels, 1}, w_matrix = {w, channels, 1}, y_matrix = {y, filters, 1};
    if (conv->direction == CONV_FORWARD) {
        *b = matrix_transposed(w_matrix);
        return (Product){
            .rows = pixels, .columns = filters, .depth = channels, .a = x_matrix, .c = y, .c_stride = filters};
    }
    if (conv->direction == CONV_INPUT_GRADIENT) {
        *b = w_matrix;
        return (Product){
            .rows = pixels, .columns = channels, .depth = filters, .a = y_matrix, .c = x, .c_stride = channels};
    }
    *b = x_matrix;
    return (Product){.rows = filters,
                     .columns = channels,
                     .depth = pixels,
                     .a = matrix_transposed(y_matrix),
                     .c = w,
                     .c_stride = channels};
}

static Error *prepare(Conv *conv) {
    enum { PIXELS_PER_PART = 768, MOST_PARTS = 16, MOST_PARTS_FLOATS = 1 << 18 };
    const Window *window = &conv->params->window;
    if (!is_pointwise(conv->params)) return NULL;
    Plan *plan = conv->plan = ARENA_NEW(&conv->cpu->arena, Plan, 1);
    *plan = (Plan){.skips_pixels = window_inputs(window) > window_outputs(window), .pixels = window_outputs(window)};
    int64_t parts = 1;
    if (conv->direction == CONV_WEIGHT_GRADIENT) {
        int64_t most = min64(MOST_PARTS, MOST_PARTS_FLOATS / conv_weights(conv->params));
        parts = max64(min64(plan->pixels / PIXELS_PER_PART, most), 1);
    }
    plan->part_pixels = max64(divide_up(plan->pixels, parts), 1);
    plan->parts = divide_up(plan->pixels, plan->part_pixels);
    Product part = product_of(conv, NULL, NULL, plan->part_pixels, NULL, &(Matrix){0});
    plan->cut = product_cut(&part, plan->parts, conv->cpu->threads);
    int64_t shared = parts_floats(conv) + (plan->skips_pixels ? plan->pixels * conv->params->channels : 0);
    return cpu_reserve_scratch(conv->cpu, gemm_scratch_bytes(), shared * (int64_t)sizeof(float));
}

// A line is the pixels of x along its last axis. This gathers one line's touched pixels into the dense copy or, for dx,
// scatters them back into a line of zeros.
static void move_line_task(const void *context, int64_t line, int thread) {
    (void)thread;
    const Conv *conv = context;
    const WindowAxis *axes = conv->params->window.axes;
    const int64_t channels = conv->params->channels;
    const bool scatters = conv->direction == CONV_INPUT_GRADIENT;
    float *image = conv->x + line * axes[2].input * channels;
    if (scatters) memset(image, 0, (size_t)(axes[2].input * channels) * sizeof *image);
    int64_t at[] = {line / axes[1].input % axes[0].input, line % axes[1].input}; // along the first two axes
    int64_t output_line = line / axes[1].input / axes[0].input;                  // so far, just the image
    for (int i = 0; i < COUNT_OF(at); i++) {
        bool is_touched = at[i] % axes[i].stride == 0 && at[i] / axes[i].stride < axes[i].output;
        if (!is_touched) return;
        output_line = output_line * axes[i].output + at[i] / axes[i].stride;
    }
    float *touched = touched_pixels(conv) + output_line * axes[2].output * channels;
    for (int64_t i = 0; i < axes[2].output; i++, touched += channels) {
        float *pixel = image + i * axes[2].stride * channels;
        if (scatters)
            memcpy(pixel, touched, (size_t)channels * sizeof *pixel);
        else
            memcpy(touched, pixel, (size_t)channels * sizeof *pixel);
    }
}

static void product_task(const void *context, int64_t task, int thread) {
    const Conv *conv = context;
    const Plan *plan = conv->plan;
    int64_t part = task / plan->cut.count, first = part * plan->part_pixels;
    float *w = plan->parts > 1 ? (float *)conv->cpu->shared_scratch.data + part * conv_weights(conv->params) : conv->w;
    Matrix b;
    Product product =
        product_of(conv, touched_pixels(conv) + first * conv->params->channels, w,
                   min64(plan->part_pixels, plan->pixels - first), conv->y + first * conv->params->filters, &b);
    gemm_part(&product, b, &plan->cut, task % plan->cut.count, cpu_thread_scratch(conv->cpu, thread));
}

static void run(const Conv *conv) {
    const Plan *plan = conv->plan;
    const Window *window = &conv->params->window;
    Cpu *cpu = conv->cpu;
    int64_t lines = plan->skips_pixels ? window_inputs(window) / window->axes[2].input : 0;
    if (conv->direction != CONV_INPUT_GRADIENT) pool_run(cpu->pool, lines, move_line_task, conv);
    pool_run(cpu->pool, plan->parts * plan->cut.count, product_task, conv);
    if (conv->direction == CONV_INPUT_GRADIENT) pool_run(cpu->pool, lines, move_line_task, conv);
    if (plan->parts <= 1) return;
    conv_add_parts(cpu, cpu->shared_scratch.data, plan->parts, conv_weights(conv->params));
    memcpy(conv->w, cpu->shared_scratch.data, (size_t)conv_weights(conv->params) * sizeof(float));
}

const ConvMethod pointwise_conv = {.name = "pointwise", .prepare = prepare, .run = run};
