// The common depthwise convolutions, for y and for dx. The result is y and the source x, or they are dx and dy. A
// stretch (see conv_depthwise.h) holds sums of the result, and the source passes by.
//
// For dx a later tap reads an earlier pixel, so its stretches run from right to left. With a stride of 2, its even
// pixels and its odd ones have different taps, and so different stretches.
#include "runtime/cpu/kernels/conv_depthwise.h"

#include "runtime/cpu/kernels/transpose.h"

// One line of the result. All places and steps are counted in floats.
typedef struct Line {
    const float *source, *weights;
    float *result;
    const RowOfTaps *rows;
    int64_t row_count, channels, source_line_floats;
    int64_t source_step, result_step; // along a stretch
    int64_t tap_step, vector_step;    // in the weights
} Line;

typedef struct Stretch Stretch;
typedef void StretchCode(const Line *line, const Stretch *stretch);

// It is the same on every line.
struct Stretch {
    StretchCode *code;
    int64_t source, weight, result; // where its first position, tap and result are
    int64_t results;
    uint32_t inside; // a bit for each position that lies on the image, and that a result needs
};

ALWAYS_INLINE void add_tap_row(Vec *sums, const float *source, int64_t source_step, const Vec *weights, uint32_t inside,
                               int taps, int pitch) {
    UNROLL_POSITIONS for (int position = 0; position < positions_of(STRETCH_PIXELS, taps, pitch);
                          position++, source += source_step) {
        if (__builtin_expect(!(inside >> position & 1), 0)) continue;
        const Vec value = vec_load(source);
        UNROLL_FULLY
        for (int i = 0; i < STRETCH_PIXELS; i++) {
            const int tap = position - i * pitch;
            if (tap >= 0 && tap < taps) sums[i] = add_in_place(sums[i], value, weights[tap]);
        }
    }
}

ALWAYS_INLINE void prefetch_ahead(const Line *line, const Stretch *stretch, int64_t channel, int pitch) {
    prefetch_stretch(line->result + stretch->result, STRETCH_PIXELS, line->channels, channel);
    const bool forward = line->source_step > 0;
    for (int64_t i = 0; i < min64(pitch, line->row_count); i++) {
        const RowOfTaps *row = &line->rows[forward ? line->row_count - 1 - i : i]; // the lowest are new on this line
        prefetch_stretch(line->source + (row->source_line * line->source_line_floats + stretch->source),
                         STRETCH_PIXELS * pitch, line->channels, channel);
    }
}

// `taps` and `pitch` must be constants.
ALWAYS_INLINE void convolve_stretch(Line line, Stretch stretch, int taps, int pitch) {
    const float *all_weights = line.weights + stretch.weight;
    for (int64_t next = 0; next < line.channels; next += VECTOR_FLOATS, all_weights += line.vector_step) {
        const int64_t channel = vector_start(next, line.channels);
        prefetch_ahead(&line, &stretch, next, pitch);
        Vec sums[STRETCH_PIXELS], weights[MOST_TAPS];
        UNROLL_FULLY
        for (int i = 0; i < STRETCH_PIXELS; i++) sums[i] = vec_all(0);
        for (const RowOfTaps *row = line.rows; row < line.rows + line.row_count; row++) {
            UNROLL_FULLY
            for (int tap = 0; tap < taps; tap++)
                weights[tap] = vec_load(all_weights + row->first_tap * VECTOR_FLOATS + tap * line.tap_step);
            add_tap_row(sums, line.source + (row->source_line * line.source_line_floats + stretch.source + channel),
                        line.source_step, weights, stretch.inside, taps, pitch);
        }
        float *result = line.result + (stretch.result + channel);
        UNROLL_FULLY
        for (int i = 0; i < STRETCH_PIXELS; i++, result += line.result_step)
            if (i < stretch.results) vec_store(result, sums[i] + 0);
    }
}

#define DEFINE_CODE(taps, pitch)                                                                                       \
    static void convolve_##taps##_taps_##pitch(const Line *line, const Stretch *stretch) {                             \
        convolve_stretch(*line, *stretch, taps, pitch);                                                                \
    }
FOR_EACH_KIND_OF_ROW(DEFINE_CODE)

#define LIST_CODE(taps, pitch) [pitch][taps] = convolve_##taps##_taps_##pitch,
static StretchCode *const codes[MOST_PITCH + 1][MOST_TAPS + 1] = {FOR_EACH_KIND_OF_ROW(LIST_CODE)};

bool depthwise_conv_applies(const ConvParams *params) {
    const WindowAxis *axis = &params->window.axes[WINDOW_AXES - 1];
    if (params->channels != 1 || params->filters != 1 || params->groups < WIDEST_VECTOR_FLOATS) return false;
    if (axis->dilation != 1 || axis->stride > MOST_PITCH || axis->size > MOST_TAPS) return false;
    return codes[axis->stride][axis->size] != NULL;
}

typedef struct Plan {
    WindowLines lines;
    LIST(Stretch) stretches; // of one line
    int64_t all_stretches, task_stretches;
} Plan;

// The stretch whose leftmost result is at that position.
static Stretch stretch_from(const Conv *conv, const AxisSpans *axis, int64_t leftmost) {
    const WindowAxis *window = &conv->params->window.axes[WINDOW_AXES - 1];
    const int64_t results = min64(STRETCH_PIXELS, divide_up(axis->result_length - leftmost, axis->result_step));
    int64_t result = leftmost, tap = 0, source = leftmost * window->stride - window->padding;
    if (conv->direction == CONV_INPUT_GRADIENT) {
        result += (results - 1) * window->stride;
        tap = (result + window->padding) % window->stride != 0 ? 1 : 0; // the stride is 1 or 2
        source = (result + window->padding - tap) / window->stride;
    }
    const int64_t taps = divide_up(window->size - tap, axis->tap_step), pitch = axis->source_step;
    const int64_t from_edge = conv->direction == CONV_FORWARD ? source : axis->source_length - 1 - source;
    return (Stretch){.code = codes[pitch][taps],
                     .source = source * conv->params->groups,
                     .weight = tap * VECTOR_FLOATS,
                     .result = result * conv->params->groups,
                     .results = results,
                     .inside = positions_inside(from_edge, positions_of(results, taps, pitch), axis->source_length)};
}

static void list_stretches(const Conv *conv, Plan *plan) {
    const AxisSpans *axis = &plan->lines.axes[WINDOW_AXES - 1];
    for (int64_t first = 0; first < axis->result_length; first += STRETCH_PIXELS * axis->result_step) {
        const int64_t end = min64(first + axis->result_step, axis->result_length);
        for (int64_t leftmost = first; leftmost < end; leftmost++)
            LIST_PUSH(&conv->cpu->arena, plan->stretches, stretch_from(conv, axis, leftmost));
    }
}

static Error *prepare(Conv *conv) {
    enum { TASK_RESULTS = 16 * 1024 };
    const Window *window = &conv->params->window;
    const int64_t channels = conv->params->groups, taps = window_taps(window);
    Arena *arena = &conv->cpu->arena;
    Plan *plan = conv->plan = ARENA_NEW(arena, Plan, 1);
    plan->lines = window_lines(arena, window, conv->direction == CONV_FORWARD ? CUT_OUTPUT : CUT_INPUT);
    list_stretches(conv, plan);
    plan->all_stretches =
        window->batch * plan->lines.axes[0].result_length * plan->lines.axes[1].result_length * plan->stretches.count;
    plan->task_stretches = divide_up(TASK_RESULTS, STRETCH_PIXELS * channels);
    return cpu_reserve_scratch(conv->cpu, taps * (int64_t)sizeof(RowOfTaps),
                               round_up(channels, VECTOR_FLOATS) * taps * (int64_t)sizeof(float));
}

// Shared scratch holds [taps, VECTOR_FLOATS] weights for each vector of channels.
static void pack_task(const void *context, int64_t vector, int thread) {
    (void)thread;
    const Conv *conv = context;
    const int64_t taps = window_taps(&conv->params->window);
    const int64_t channel = vector_start(vector * VECTOR_FLOATS, conv->params->groups);
    transpose_floats((float *)conv->cpu->shared_scratch.data + vector * taps * VECTOR_FLOATS, VECTOR_FLOATS,
                     conv->w + channel * taps, taps, VECTOR_FLOATS, taps);
}

// Some consecutive stretches.
static void convolve_task(const void *context, int64_t task, int thread) {
    const Conv *conv = context;
    const Plan *plan = conv->plan;
    const AxisSpans *across = &plan->lines.axes[WINDOW_AXES - 1];
    const bool forward = conv->direction == CONV_FORWARD;
    const int64_t channels = conv->params->groups, taps = window_taps(&conv->params->window);
    const int64_t first = task * plan->task_stretches;
    RowOfTaps *rows = cpu_thread_scratch(conv->cpu, thread);
    float *result = forward ? conv->y : conv->x;
    Line line = {.source = forward ? conv->x : conv->y,
                 .weights = conv->cpu->shared_scratch.data,
                 .rows = rows,
                 .channels = channels,
                 .source_line_floats = across->source_length * channels,
                 .source_step = across->tap_source_step * channels,
                 .result_step = across->tap_source_step * across->result_step * channels,
                 .tap_step = across->tap_step * VECTOR_FLOATS,
                 .vector_step = taps * VECTOR_FLOATS};
    int64_t left = min64(plan->task_stretches, plan->all_stretches - first), start = first % plan->stretches.count;
    for (int64_t index = first / plan->stretches.count; left > 0; index++) {
        line.result = result + index * across->result_length * channels;
        line.row_count = list_rows_of_taps(&plan->lines, index, rows);
        const int64_t end = min64(plan->stretches.count, start + left);
        for (int64_t i = start; i < end; i++) plan->stretches.items[i].code(&line, &plan->stretches.items[i]);
        left -= end - start;
        start = 0;
    }
}

static void run(const Conv *conv) {
    const Plan *plan = conv->plan;
    pool_run(conv->cpu->pool, divide_up(conv->params->groups, VECTOR_FLOATS), pack_task, conv);
    pool_run(conv->cpu->pool, divide_up(plan->all_stretches, plan->task_stretches), convolve_task, conv);
}

const ConvMethod depthwise_conv = {.name = "depthwise", .prepare = prepare, .run = run};
