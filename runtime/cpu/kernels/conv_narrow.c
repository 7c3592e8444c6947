// Convolution in groups so narrow that a vector holds whole groups. A group's width is its number of channels, and it
// has as many filters. Each element of a vector is one output channel, whose sum runs over the taps and over the input
// channels of its own group.
//
// It is an indirect convolution: for a few pixels at a time, a table points to the pixel under each tap, or to zeros.
// Shared scratch holds the weights, or each part of their gradient, as [vectors, taps, group width, VECTOR_FLOATS].
#include "runtime/cpu/kernels/conv.h"

enum {
    PIXELS = 8,         // in a table for y or dx, where each pixel has a register for its sum
    SUMMED_PIXELS = 24, // in a table for dw, which sums over the pixels
    TAPS_TOGETHER = 3,  // for dw, so that it has enough independent sums
    NARROW = 4,         // the two widths of group that have code here
    WIDER = 8,
};

typedef struct Plan {
    int64_t group_width;
    int64_t channels, vectors; // of a whole pixel, and the vectors that they fill
    int64_t taps;              // for dw, rounded up to a multiple of TAPS_TOGETHER
    int64_t pixels, task_pixels, tasks;
} Plan;

// oneDNN is faster at the gradients of wider groups, and at a strided input gradient, where most taps miss.
static bool is_worthwhile(const Conv *conv) {
    const ConvParams *params = conv->params;
    if (conv->direction == CONV_INPUT_GRADIENT) {
        for (int i = 0; i < WINDOW_AXES; i++)
            if (params->window.axes[i].stride > 1) return false;
    }
    if (params->groups == 1 || params->filters != params->channels || params->channels > VECTOR_FLOATS) return false;
    return params->channels == NARROW || (params->channels == WIDER && conv->direction == CONV_FORWARD);
}

static int64_t weight_floats(const Plan *plan) {
    return plan->vectors * plan->taps * plan->group_width * VECTOR_FLOATS;
}

static Error *prepare(Conv *conv) {
    enum { FLOPS_PER_TASK = 1 << 18, PIXELS_PER_PART = 192, MOST_PARTS = 16 };
    const ConvParams *params = conv->params;
    const int64_t width = params->channels;
    if (!is_worthwhile(conv)) return NULL;
    bool sums_pixels = conv->direction == CONV_WEIGHT_GRADIENT;
    Plan *plan = conv->plan = ARENA_NEW(&conv->cpu->arena, Plan, 1);
    *plan = (Plan){.group_width = width,
                   .channels = params->groups * width,
                   .vectors = divide_up(params->groups * width, VECTOR_FLOATS),
                   .taps = round_up(window_taps(&params->window), sums_pixels ? TAPS_TOGETHER : 1),
                   .pixels = conv->direction == CONV_INPUT_GRADIENT ? window_inputs(&params->window)
                                                                    : window_outputs(&params->window)};
    double tasks = fmin(conv_flops(params) / FLOPS_PER_TASK,
                        sums_pixels ? fmin((double)plan->pixels / PIXELS_PER_PART, MOST_PARTS) : MOST_PIECES);
    plan->task_pixels = round_up(divide_up(plan->pixels, max64((int64_t)tasks, 1)), SUMMED_PIXELS);
    plan->tasks = divide_up(plan->pixels, plan->task_pixels);
    // A thread's scratch holds a pixel of zeros, and then its table.
    int64_t per_thread = plan->vectors * VECTOR_BYTES + SUMMED_PIXELS * plan->taps * (int64_t)sizeof(float *);
    return cpu_reserve_scratch(conv->cpu, per_thread,
                               (sums_pixels ? plan->tasks : 1) * weight_floats(plan) * (int64_t)sizeof(float));
}

// The table's rows are consecutive pixels of y, and its entries point into x, the source. For dx it is the reverse.
typedef struct Table {
    const float **entries; // [pixels, taps]
    const float *source, *zeros;
    bool backward;                  // for dx
    int64_t image, at[WINDOW_AXES]; // the pixel for the next row
} Table;

ALWAYS_INLINE int64_t side_length(const WindowAxis *axis, bool of_input) {
    return of_input ? axis->input : axis->output;
}

static Table table_at(const Conv *conv, int64_t pixel, int thread) {
    const Plan *plan = conv->plan;
    float *zeros = memset(cpu_thread_scratch(conv->cpu, thread), 0, (size_t)plan->vectors * VECTOR_BYTES);
    bool backward = conv->direction == CONV_INPUT_GRADIENT;
    Table table = {.entries = (const float **)(zeros + plan->vectors * VECTOR_FLOATS),
                   .source = backward ? conv->y : conv->x,
                   .zeros = zeros,
                   .backward = backward};
    for (int i = WINDOW_AXES - 1; i >= 0; i--) {
        int64_t length = side_length(&conv->params->window.axes[i], backward);
        table.at[i] = pixel % length;
        pixel /= length;
    }
    table.image = pixel;
    return table;
}

// Numbers the source pixel under a tap, one axis at a time: `outer` is its number over the earlier axes. The result is
// -1 for a tap that lies outside the source.
ALWAYS_INLINE int64_t source_index(const WindowAxis *axis, bool backward, int64_t outer, int64_t at, int64_t tap) {
    int64_t shift = tap * axis->dilation - axis->padding, other = backward ? at - shift : at * axis->stride + shift;
    int64_t length = side_length(axis, !backward);
    return outer >= 0 && other >= 0 && other < length ? outer * length + other : -1;
}

ALWAYS_INLINE void advance_pixel(Table *table, const WindowAxis *axes, bool backward) {
    for (int axis = WINDOW_AXES - 1; axis >= 0; axis--) {
        table->at[axis]++;
        if (table->at[axis] != side_length(&axes[axis], backward)) return;
        table->at[axis] = 0;
    }
    table->image++;
}

ALWAYS_INLINE void fill_rows(const Conv *conv, Table *table, int64_t pixels, bool backward) {
    const Plan plan = *(const Plan *)conv->plan;
    const Window window = conv->params->window; // local copies, which the compiler need not reload after each store
    const WindowAxis *axes = window.axes;
    Table t = *table;
    const float **entry = t.entries, **row_end = entry;
    for (; pixels > 0; pixels--) {
        for (int64_t i = 0; i < axes[0].size; i++) {
            int64_t plane = source_index(&axes[0], backward, t.image, t.at[0], i);
            for (int64_t j = 0; j < axes[1].size; j++) {
                int64_t row = source_index(&axes[1], backward, plane, t.at[1], j);
                for (int64_t k = 0; k < axes[2].size; k++) {
                    int64_t pixel = source_index(&axes[2], backward, row, t.at[2], k);
                    *entry++ = pixel < 0 ? t.zeros : t.source + pixel * plan.channels;
                }
            }
        }
        row_end += plan.taps;
        while (entry < row_end) *entry++ = t.zeros; // the taps that were added by rounding up
        advance_pixel(&t, axes, backward);
    }
    *table = t;
}

// Fills in rows for the next pixels, and then rows that point to zeros, up to PIXELS.
static void fill_table(const Conv *conv, Table *table, int64_t pixels) {
    const int64_t taps = ((const Plan *)conv->plan)->taps;
    if (table->backward) // as a constant, so that each direction has code of its own
        fill_rows(conv, table, pixels, true);
    else
        fill_rows(conv, table, pixels, false);
    for (int64_t i = pixels * taps; i < PIXELS * taps; i++) table->entries[i] = table->zeros;
}

// Loads a vector, and gives each element that channel of its own group. For channel 1 of groups of four, abcdefgh
// becomes bbbbffff.
ALWAYS_INLINE Vec group_channel(const float *pixel, int64_t left, int width, int channel) {
    if (width == VECTOR_FLOATS) return vec_all(pixel[channel]);
    Vec x = vec_load_upto(pixel, left), picked = x;
    Mask from = {0};
    UNROLL_FULLY
    for (int i = 0; i < VECTOR_FLOATS; i++) from[i] = i / width * width + channel;
#ifdef __clang__
    for (int i = 0; i < VECTOR_FLOATS; i++) picked[i] = x[from[i]];
#else
    picked = __builtin_shuffle(picked, from); // gcc does not see the shuffle in a loop
#endif
    return picked;
}

// The arguments of the two inner loops, for one vector of channels and one table.
typedef struct Operands {
    const float *const *entries;
    float *weights;  // for this vector: w, or the part of dw
    float *image;    // at the pixel of the table's first row: the y or dx to write, or the dy to read
    int64_t channel; // the vector's first
    int64_t taps, pixels, pixel_stride;
} Operands;

// For y or dx.
ALWAYS_INLINE void sum_over_taps(Operands at, int width, int64_t left) {
    Vec sums[PIXELS] = {0};
    for (int64_t tap = 0; tap < at.taps; tap++, at.weights += width * VECTOR_FLOATS) {
        UNROLL_FULLY
        for (int p = 0; p < PIXELS; p++) {
            const float *pixel = at.entries[p * at.taps + tap] + at.channel;
            UNROLL_FULLY
            for (int c = 0; c < width; c++)
                sums[p] =
                    vec_fma(group_channel(pixel, left, width, c), vec_load(at.weights + c * VECTOR_FLOATS), sums[p]);
        }
    }
    UNROLL_FULLY
    for (int p = 0; p < PIXELS; p++)
        if (p < at.pixels) vec_store_upto(at.image + p * at.pixel_stride + at.channel, sums[p], left);
}

// For dw.
ALWAYS_INLINE void sum_over_pixels(Operands at, int64_t left) {
    enum { SUMS = TAPS_TOGETHER * NARROW };
    for (int64_t tap = 0; tap < at.taps; tap += TAPS_TOGETHER, at.weights += SUMS * VECTOR_FLOATS) {
        Vec sums[SUMS];
        UNROLL_FULLY
        for (int i = 0; i < SUMS; i++) sums[i] = vec_load(at.weights + i * VECTOR_FLOATS);
        for (int64_t p = 0; p < at.pixels; p++) {
            Vec dy = vec_load_upto(at.image + p * at.pixel_stride + at.channel, left);
            UNROLL_FULLY
            for (int i = 0; i < SUMS; i++) {
                const float *pixel = at.entries[p * at.taps + tap + i / NARROW] + at.channel;
                sums[i] = vec_fma(group_channel(pixel, left, NARROW, i % NARROW), dy, sums[i]);
            }
        }
        UNROLL_FULLY
        for (int i = 0; i < SUMS; i++) vec_store(at.weights + i * VECTOR_FLOATS, sums[i]);
    }
}

ALWAYS_INLINE void run_vector(Operands at, int width, bool sums_pixels, int64_t left) {
    if (sums_pixels)
        sum_over_pixels(at, left);
    else
        sum_over_taps(at, width, left);
}

ALWAYS_INLINE void run_vectors(Operands at, int width, bool sums_pixels) {
    for (; at.channel + VECTOR_FLOATS <= at.pixel_stride; at.channel += VECTOR_FLOATS) {
        run_vector(at, width, sums_pixels, VECTOR_FLOATS);
        at.weights += at.taps * width * VECTOR_FLOATS;
    }
    int64_t left = at.pixel_stride % VECTOR_FLOATS;
    if (left && width < VECTOR_FLOATS)
        run_vector(at, width, sums_pixels, left); // groups as wide as a vector leave no tail
}

// Makes the width a constant.
static void run_table(Operands at, int64_t width, bool sums_pixels) {
    if (width == NARROW)
        run_vectors(at, NARROW, sums_pixels);
    else if ((int)WIDER <= (int)VECTOR_FLOATS)
        run_vectors(at, WIDER, false);
}

static void pixels_task(const void *context, int64_t task, int thread) {
    const Conv *conv = context;
    const Plan *plan = conv->plan;
    const bool sums_pixels = conv->direction == CONV_WEIGHT_GRADIENT;
    const int64_t end = min64(plan->pixels, (task + 1) * plan->task_pixels);
    const int64_t table_pixels = sums_pixels ? SUMMED_PIXELS : PIXELS;
    Table table = table_at(conv, task * plan->task_pixels, thread);
    float *weights = conv->cpu->shared_scratch.data, *image = table.backward ? conv->x : conv->y;
    if (sums_pixels)
        weights = memset(weights + task * weight_floats(plan), 0, (size_t)weight_floats(plan) * sizeof(float));
    for (int64_t pixel = task * plan->task_pixels; pixel < end; pixel += table_pixels) {
        Operands at = {.entries = table.entries,
                       .weights = weights,
                       .image = image + pixel * plan->channels,
                       .taps = plan->taps,
                       .pixels = min64(table_pixels, end - pixel),
                       .pixel_stride = plan->channels};
        fill_table(conv, &table, at.pixels);
        run_table(at, plan->group_width, sums_pixels);
    }
}

// Moves one vector's weights into shared scratch, or their gradient out of it.
static void weights_task(const void *context, int64_t vector, int thread) {
    (void)thread;
    const Conv *conv = context;
    const Plan *plan = conv->plan;
    const int64_t width = plan->group_width, taps = window_taps(&conv->params->window),
                  floats = plan->taps * width * VECTOR_FLOATS;
    float *arranged = (float *)conv->cpu->shared_scratch.data + vector * floats;
    if (conv->direction != CONV_WEIGHT_GRADIENT) memset(arranged, 0, (size_t)floats * sizeof *arranged);
    const int64_t end = min64(plan->channels, (vector + 1) * VECTOR_FLOATS);
    for (int64_t channel = vector * VECTOR_FLOATS; channel < end; channel++) {
        const int64_t in_group = channel % width, group_start = channel - in_group;
        for (int64_t c = 0; c < width; c++) {
            // w is [filters, width, taps]. For dx, the vector's elements are its input channels, and c counts filters.
            int64_t pair =
                conv->direction == CONV_INPUT_GRADIENT ? (group_start + c) * width + in_group : channel * width + c;
            float *w = conv->w + pair * taps, *here = arranged + c * VECTOR_FLOATS + channel % VECTOR_FLOATS;
            for (int64_t tap = 0; tap < taps; tap++, here += width * VECTOR_FLOATS) {
                if (conv->direction == CONV_WEIGHT_GRADIENT)
                    w[tap] = *here;
                else
                    *here = w[tap];
            }
        }
    }
}

static void run(const Conv *conv) {
    const Plan *plan = conv->plan;
    Cpu *cpu = conv->cpu;
    if (conv->direction != CONV_WEIGHT_GRADIENT) pool_run(cpu->pool, plan->vectors, weights_task, conv);
    pool_run(cpu->pool, plan->tasks, pixels_task, conv);
    if (conv->direction != CONV_WEIGHT_GRADIENT) return;
    conv_add_parts(cpu, cpu->shared_scratch.data, plan->tasks, weight_floats(plan));
    pool_run(cpu->pool, plan->vectors, weights_task, conv);
}

const ConvMethod narrow_conv = {.name = "narrow", .prepare = prepare, .run = run};
