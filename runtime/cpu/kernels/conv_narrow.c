// Convolution in groups so narrow that a vector holds whole ones. A lane's sum runs over the taps, and over the
// channels of its own group. For a few pixels at a time, a table says which pixel lies under each tap.
//
// Shared scratch holds the weights, or each part of their gradient, as [vectors of lanes, taps, width, LANES].
#include "runtime/cpu/kernels/conv.h"

enum { PIXELS = 8, SUMMED_PIXELS = 24 };           // of a table: with a sum for each, and for a weight gradient
enum { NARROW = 4, WIDER = 8, TAPS_TOGETHER = 3 }; // the last gives a weight gradient enough sums at a time

typedef struct Plan {
    int64_t width, lanes, vectors; // channels of a group and of a pixel, and the vectors that these take
    int64_t taps;                  // with room for a whole number of TAPS_TOGETHER
    int64_t pixels, task_pixels, tasks;
} Plan;

// oneDNN is faster at the gradients of wider groups, and at a strided input gradient, where most taps miss.
static bool is_worthwhile(const Conv *conv) {
    const ConvParams *params = conv->params;
    for (int i = 0; i < WINDOW_AXES && conv->direction == CONV_INPUT_GRADIENT; i++)
        if (params->window.axes[i].stride > 1) return false;
    if (params->groups == 1 || params->filters != params->channels || params->channels > LANES) return false;
    return params->channels == NARROW || (params->channels == WIDER && conv->direction == CONV_FORWARD);
}

static int64_t weight_floats(const Plan *plan) { return plan->vectors * plan->taps * plan->width * LANES; }

static Error *prepare(Conv *conv) {
    enum { FLOPS_PER_TASK = 1 << 18, PIXELS_PER_PART = 192, MOST_PARTS = 16 };
    const ConvParams *params = conv->params;
    const int64_t width = params->channels;
    if (!is_worthwhile(conv)) return NULL;
    bool sums_pixels = conv->direction == CONV_WEIGHT_GRADIENT;
    Plan *plan = conv->plan = ARENA_NEW(&conv->cpu->arena, Plan, 1);
    *plan = (Plan){width, params->groups * width, divide_up(params->groups * width, LANES),
                   round_up(window_taps(&params->window), sums_pixels ? TAPS_TOGETHER : 1),
                   (conv->direction == CONV_INPUT_GRADIENT ? window_inputs : window_outputs)(&params->window)};
    double tasks = fmin(conv_flops(params) / FLOPS_PER_TASK,
                        sums_pixels ? fmin((double)plan->pixels / PIXELS_PER_PART, MOST_PARTS) : MOST_PIECES);
    plan->task_pixels = round_up(divide_up(plan->pixels, max64((int64_t)tasks, 1)), SUMMED_PIXELS);
    plan->tasks = divide_up(plan->pixels, plan->task_pixels);
    int64_t own = plan->vectors * VECTOR_BYTES + SUMMED_PIXELS * plan->taps * (int64_t)sizeof(float *);
    return cpu_reserve_scratch(conv->cpu, own,
                               (sums_pixels ? plan->tasks : 1) * weight_floats(plan) * (int64_t)sizeof(float));
}

// Goes through the pixels of y or, for an input gradient, of x, and finds those on the other side.
typedef struct Table {
    const float **under; // [pixels, taps]
    const float *other_side, *zeros;
    bool backward;
    int64_t image, at[WINDOW_AXES];
} Table;

ALWAYS_INLINE int64_t side_length(const WindowAxis *axis, bool of_input) {
    return of_input ? axis->input : axis->output;
}

static Table table_at(const Conv *conv, int64_t pixel, int thread) {
    const Plan *plan = conv->plan;
    float *zeros = memset(cpu_thread_scratch(conv->cpu, thread), 0, (size_t)plan->vectors * VECTOR_BYTES);
    bool backward = conv->direction == CONV_INPUT_GRADIENT;
    Table table = {(const float **)(zeros + plan->vectors * LANES), backward ? conv->y : conv->x, zeros, backward};
    for (int i = WINDOW_AXES - 1; i >= 0; i--) {
        int64_t length = side_length(&conv->params->window.axes[i], backward);
        table.at[i] = pixel % length;
        pixel /= length;
    }
    table.image = pixel;
    return table;
}

// Adds one more axis to a pixel's number on the other side. A negative number is no pixel.
ALWAYS_INLINE int64_t across(const WindowAxis *axis, bool backward, int64_t outer, int64_t at, int64_t tap) {
    int64_t shift = tap * axis->dilation - axis->padding, other = backward ? at - shift : at * axis->stride + shift;
    int64_t length = side_length(axis, !backward);
    return outer >= 0 && other >= 0 && other < length ? outer * length + other : -1;
}

ALWAYS_INLINE void fill_rows(const Conv *conv, Table *table, int64_t pixels, bool backward) {
    const Plan plan = *(const Plan *)conv->plan;
    const Window window = conv->params->window; // copies, which no store can alias
    const WindowAxis *axes = window.axes;
    Table t = *table;
    for (const float **under = t.under, **end = under; pixels > 0; pixels--) {
        for (int64_t i = 0; i < axes[0].size; i++) {
            int64_t plane = across(&axes[0], backward, t.image, t.at[0], i);
            for (int64_t j = 0; j < axes[1].size; j++) {
                int64_t row = across(&axes[1], backward, plane, t.at[1], j);
                for (int64_t k = 0; k < axes[2].size; k++) {
                    int64_t pixel = across(&axes[2], backward, row, t.at[2], k);
                    *under++ = pixel < 0 ? t.zeros : t.other_side + pixel * plan.lanes;
                }
            }
        }
        for (end += plan.taps; under < end;) *under++ = t.zeros;
        int axis = WINDOW_AXES - 1;
        for (; axis >= 0 && ++t.at[axis] == side_length(&axes[axis], backward); axis--) t.at[axis] = 0;
        t.image += axis < 0;
    }
    *table = t;
}

// The next pixels, and then rows of zeros up to PIXELS.
static void fill_table(const Conv *conv, Table *table, int64_t pixels) {
    const int64_t taps = ((const Plan *)conv->plan)->taps;
    if (table->backward)
        fill_rows(conv, table, pixels, true);
    else
        fill_rows(conv, table, pixels, false);
    for (int64_t i = pixels * taps; i < PIXELS * taps; i++) table->under[i] = table->zeros;
}

// For each lane, that channel of its group.
ALWAYS_INLINE Vec group_channel(const float *pixel, int64_t left, int width, int channel) {
    if (width == LANES) return vec_all(pixel[channel]);
    Vec x = vec_load_upto(pixel, left), picked = x;
    Mask from = {0};
    UNROLL_FULLY
    for (int i = 0; i < LANES; i++) from[i] = i / width * width + channel;
#ifdef __clang__
    for (int i = 0; i < LANES; i++) picked[i] = x[from[i]];
#else
    picked = __builtin_shuffle(picked, from); // gcc does not see the shuffle in a loop
#endif
    return picked;
}

// The arguments of the two inner loops, for one vector of lanes and one table.
typedef struct Lanes {
    const float *const *under;
    float *weights, *result; // the second at the table's first pixel; for a weight gradient it is dy
    int64_t first, taps, pixels, pixel_stride;
} Lanes;

ALWAYS_INLINE void convolve_lanes(Lanes at, int width, int64_t left) {
    Vec sums[PIXELS] = {0};
    for (int64_t tap = 0; tap < at.taps; tap++, at.weights += width * LANES) {
        UNROLL_FULLY
        for (int p = 0; p < PIXELS; p++) {
            const float *pixel = at.under[p * at.taps + tap] + at.first;
            UNROLL_FULLY
            for (int c = 0; c < width; c++)
                sums[p] = vec_fma(group_channel(pixel, left, width, c), vec_load(at.weights + c * LANES), sums[p]);
        }
    }
    UNROLL_FULLY
    for (int p = 0; p < PIXELS; p++)
        if (p < at.pixels) vec_store_upto(at.result + p * at.pixel_stride + at.first, sums[p], left);
}

ALWAYS_INLINE void correlate_lanes(Lanes at, int64_t left) {
    enum { SUMS = TAPS_TOGETHER * NARROW };
    for (int64_t tap = 0; tap < at.taps; tap += TAPS_TOGETHER, at.weights += SUMS * LANES) {
        Vec sums[SUMS];
        UNROLL_FULLY
        for (int i = 0; i < SUMS; i++) sums[i] = vec_load(at.weights + i * LANES);
        for (int64_t p = 0; p < at.pixels; p++) {
            Vec dy = vec_load_upto(at.result + p * at.pixel_stride + at.first, left);
            UNROLL_FULLY
            for (int i = 0; i < SUMS; i++) {
                const float *pixel = at.under[p * at.taps + tap + i / NARROW] + at.first;
                sums[i] = vec_fma(group_channel(pixel, left, NARROW, i % NARROW), dy, sums[i]);
            }
        }
        UNROLL_FULLY
        for (int i = 0; i < SUMS; i++) vec_store(at.weights + i * LANES, sums[i]);
    }
}

ALWAYS_INLINE void all_lanes(Lanes at, int width, bool sums_pixels) {
    for (; at.first + LANES <= at.pixel_stride; at.first += LANES, at.weights += at.taps * width * LANES)
        sums_pixels ? correlate_lanes(at, LANES) : convolve_lanes(at, width, LANES);
    int64_t left = at.pixel_stride % LANES;
    if (left && width < LANES) sums_pixels ? correlate_lanes(at, left) : convolve_lanes(at, width, left);
}

static void run_table(Lanes at, int64_t width, bool sums_pixels) {
    if (width == NARROW)
        all_lanes(at, NARROW, sums_pixels);
    else if ((int)WIDER <= (int)LANES)
        all_lanes(at, WIDER, false);
}

static void pixels_task(const void *context, int64_t task, int thread) {
    const Conv *conv = context;
    const Plan *plan = conv->plan;
    const bool sums_pixels = conv->direction == CONV_WEIGHT_GRADIENT;
    const int64_t end = min64(plan->pixels, (task + 1) * plan->task_pixels),
                  step = sums_pixels ? SUMMED_PIXELS : PIXELS;
    Table table = table_at(conv, task * plan->task_pixels, thread);
    float *weights = conv->cpu->shared_scratch.data, *image = table.backward ? conv->x : conv->y;
    if (sums_pixels)
        weights = memset(weights + task * weight_floats(plan), 0, (size_t)weight_floats(plan) * sizeof(float));
    for (int64_t pixel = task * plan->task_pixels; pixel < end; pixel += step) {
        Lanes at = {table.under, weights, image + pixel * plan->lanes, 0, plan->taps, min64(step, end - pixel),
                    plan->lanes};
        fill_table(conv, &table, at.pixels);
        run_table(at, plan->width, sums_pixels);
    }
}

// Moves one vector's weights into shared scratch, or their gradient out of it.
static void weights_task(const void *context, int64_t vector, int thread) {
    (void)thread;
    const Conv *conv = context;
    const Plan *plan = conv->plan;
    const int64_t width = plan->width, taps = window_taps(&conv->params->window), floats = plan->taps * width * LANES;
    float *arranged = (float *)conv->cpu->shared_scratch.data + vector * floats;
    if (conv->direction != CONV_WEIGHT_GRADIENT) memset(arranged, 0, (size_t)floats * sizeof *arranged);
    for (int64_t lane = vector * LANES; lane < min64(plan->lanes, (vector + 1) * LANES); lane++) {
        for (int64_t c = 0, own = lane % width; c < width; c++) {
            int64_t pair = conv->direction == CONV_INPUT_GRADIENT ? (lane - own + c) * width + own : lane * width + c;
            float *w = conv->w + pair * taps, *here = arranged + c * LANES + lane % LANES;
            for (int64_t tap = 0; tap < taps; tap++, here += width * LANES)
                if (conv->direction == CONV_WEIGHT_GRADIENT)
                    w[tap] = *here;
                else
                    *here = w[tap];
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
