// A convolution with one tap is a matrix product on the operands as they lie, with a row for each pixel: y = x w',
// dx = dy w and dw = dy' x, where a prime marks a transpose. With a stride, the window touches only some pixels of x,
// and those go through a dense copy in shared scratch.
#include "runtime/cpu/kernels/conv_parts.h"
#include "runtime/cpu/kernels/matmul.h"

typedef struct Plan {
    bool skips_pixels;   // of x
    int64_t pixels;      // of y
    GradientParts parts; // for dw
    ProductCut cut;
} Plan;

// Shared scratch holds the parts of dw, and then the touched pixels.
static int64_t parts_floats(const Conv *conv) {
    const Plan *plan = conv->plan;
    return conv->direction == CONV_WEIGHT_GRADIENT ? gradient_parts_floats(conv, &plan->parts) : 0;
}

static float *touched_pixels(const Conv *conv) {
    const Plan *plan = conv->plan;
    return plan->skips_pixels ? (float *)conv->cpu->shared_scratch.data + parts_floats(conv) : conv->x;
}

// Packing a column-major a takes longer than packing b, so where that counts the wider operand is b: dw' = x' dy.
static bool transposes_dw(const Conv *conv) {
    enum { FEW_CHANNELS = 64 };
    const ConvParams *params = conv->params;
    return params->channels <= FEW_CHANNELS && params->filters > params->channels &&
           window_outputs(&params->window) > CONV_BLOCK_PIXELS;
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
    if (transposes_dw(conv)) {
        *b = y_matrix;
        return (Product){.rows = channels,
                         .columns = filters,
                         .depth = pixels,
                         .a = matrix_transposed(x_matrix),
                         .c = w,
                         .c_stride = filters};
    }
    *b = x_matrix;
    return (Product){.rows = filters,
                     .columns = channels,
                     .depth = pixels,
                     .a = matrix_transposed(y_matrix),
                     .c = w,
                     .c_stride = channels};
}

static void sum_part(const Conv *conv, int64_t part, int64_t task, float *sums, int thread) {
    const Plan *plan = conv->plan;
    const int64_t start = part * CONV_PART_PIXELS, end = min64(start + CONV_PART_PIXELS, plan->pixels);
    for (int64_t first = start; first < end; first += CONV_BLOCK_PIXELS) {
        Matrix b;
        Product block = product_of(conv, touched_pixels(conv) + first * conv->params->channels, sums,
                                   min64(CONV_BLOCK_PIXELS, end - first), conv->y + first * conv->params->filters, &b);
        block.adds = first > start;
        // a is read column by column, which the CPU does not foresee.
        const int64_t block_floats = block.depth * block.a.column_stride;
        if (first + 2 * block.depth <= plan->pixels)
            block.upcoming = (Upcoming){block.a.data + block_floats, block_floats};
        gemm_part(&block, b, &plan->cut, task, cpu_thread_scratch(conv->cpu, thread));
    }
}

static Error *prepare(Conv *conv) {
    const Window *window = &conv->params->window;
    Plan *plan = conv->plan = ARENA_NEW(&conv->cpu->arena, Plan, 1);
    *plan = (Plan){.skips_pixels = window_inputs(window) > window_outputs(window), .pixels = window_outputs(window)};
    const Product whole = product_of(conv, NULL, NULL, plan->pixels, NULL, &(Matrix){0});
    if (conv->direction == CONV_WEIGHT_GRADIENT) {
        int64_t parts = divide_up(plan->pixels, CONV_PART_PIXELS);
        plan->cut = product_cut(&whole, divide_up(parts, 2), conv->cpu->threads); // the last part may be short
        plan->parts = (GradientParts){
            .task = sum_part, .count = parts, .tasks = plan->cut.count, .is_transposed = transposes_dw(conv)};
        gradient_parts_plan(conv, &plan->parts);
    } else {
        plan->cut = product_cut(&whole, 1, conv->cpu->threads);
    }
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
    Matrix b;
    Product product = product_of(conv, touched_pixels(conv), conv->w, plan->pixels, conv->y, &b);
    gemm_part(&product, b, &plan->cut, task, cpu_thread_scratch(conv->cpu, thread));
}

static void run(const Conv *conv) {
    const Plan *plan = conv->plan;
    const Window *window = &conv->params->window;
    Cpu *cpu = conv->cpu;
    int64_t lines = plan->skips_pixels ? window_inputs(window) / window->axes[2].input : 0;
    if (conv->direction != CONV_INPUT_GRADIENT) pool_run(cpu->pool, lines, move_line_task, conv);
    if (conv->direction == CONV_WEIGHT_GRADIENT)
        gradient_parts_run(conv, &plan->parts);
    else
        pool_run(cpu->pool, plan->cut.count, product_task, conv);
    if (conv->direction == CONV_INPUT_GRADIENT) pool_run(cpu->pool, lines, move_line_task, conv);
}

const ConvMethod pointwise_conv = {.name = "pointwise", .prepare = prepare, .run = run};
