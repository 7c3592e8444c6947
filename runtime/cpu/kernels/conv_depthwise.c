// Depthwise convolution for y and for dx, where the window's last axis is of a common kind. The result is y and the
// source x, or they are dx and dy.
//
// A stretch is a few results along one line, whose sums stay in registers for one vector of channels. The source's
// pixels pass by once for each row of taps, and each is added to all the sums that it belongs to. With 3 taps:
//
//     source position   0    1    2    3    4
//     sum 0             w0   w1   w2
//     sum 1                  w0   w1   w2
//     sum 2                       w0   w1   w2
//
// For dx a later tap reads an earlier pixel, so its stretches run from right to left. With a stride of 2, its even
// pixels and its odd ones have different taps, and so different stretches.
#include <stdlib.h>

#include "runtime/cpu/kernels/conv.h"
#include "runtime/cpu/kernels/transpose.h"
#include "runtime/cpu/window_spans.h"

enum { STRETCH_RESULTS = 8, MOST_TAPS = 7, MOST_STRIDE = 2 };

// Where a row of taps begins: in the source, and among one vector's weights.
typedef struct TapRow {
    int64_t source, weight;
} TapRow;

// One line of the result. All places and steps are counted in floats.
typedef struct Line {
    const float *source, *weights;
    float *result;
    const TapRow *rows;
    int64_t row_count, channels;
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
    _Pragma("GCC unroll 32") for (int position = 0; position < (STRETCH_RESULTS - 1) * pitch + taps;
                                  position++, source += source_step) {
        if (__builtin_expect(!(inside >> position & 1), 0)) continue;
        const Vec value = vec_load(source);
        UNROLL_FULLY
        for (int i = 0; i < STRETCH_RESULTS; i++) {
            const int tap = position - i * pitch;
            if (tap >= 0 && tap < taps) sums[i] = add_in_place(sums[i], value, weights[tap]);
        }
    }
}

// `pitch` is the number of positions from one result to the next. It and `taps` must be constants.
ALWAYS_INLINE void convolve_stretch(Line line, Stretch stretch, int taps, int pitch) {
    const float *all_weights = line.weights + stretch.weight;
    for (int64_t next = 0; next < line.channels; next += VECTOR_FLOATS, all_weights += line.vector_step) {
        const int64_t channel = vector_start(next, line.channels);
        Vec sums[STRETCH_RESULTS], weights[MOST_TAPS];
        UNROLL_FULLY
        for (int i = 0; i < STRETCH_RESULTS; i++) sums[i] = vec_all(0);
        for (const TapRow *row = line.rows; row < line.rows + line.row_count; row++) {
            UNROLL_FULLY
            for (int tap = 0; tap < taps; tap++)
                weights[tap] = vec_load(all_weights + row->weight + tap * line.tap_step);
            add_tap_row(sums, line.source + (row->source + stretch.source + channel), line.source_step, weights,
                        stretch.inside, taps, pitch);
        }
        float *result = line.result + (stretch.result + channel);
        UNROLL_FULLY
        for (int i = 0; i < STRETCH_RESULTS; i++, result += line.result_step)
            if (i < stretch.results) vec_store(result, sums[i] + 0);
    }
}

#define DEFINE_STRETCH(taps, pitch)                                                                                    \
    static void taps_##taps##_pitch_##pitch(const Line *line, const Stretch *stretch) {                                \
        convolve_stretch(*line, *stretch, taps, pitch);                                                                \
    }
DEFINE_STRETCH(1, 1)
DEFINE_STRETCH(2, 1)
DEFINE_STRETCH(3, 1)
DEFINE_STRETCH(4, 1)
DEFINE_STRETCH(5, 1)
DEFINE_STRETCH(7, 1)
DEFINE_STRETCH(3, 2)
DEFINE_STRETCH(5, 2)
DEFINE_STRETCH(7, 2)

static StretchCode *const codes[MOST_STRIDE + 1][MOST_TAPS + 1] = {
    [1] = {[1] = taps_1_pitch_1,
           [2] = taps_2_pitch_1,
           [3] = taps_3_pitch_1,
           [4] = taps_4_pitch_1,
           [5] = taps_5_pitch_1,
           [7] = taps_7_pitch_1},
    [2] = {[3] = taps_3_pitch_2, [5] = taps_5_pitch_2, [7] = taps_7_pitch_2},
};

bool depthwise_conv_applies(const ConvParams *params) {
    const WindowAxis *axis = &params->window.axes[WINDOW_AXES - 1];
    if (params->channels != 1 || params->filters != 1 || params->groups < WIDEST_VECTOR_FLOATS) return false;
    if (axis->dilation != 1 || axis->stride > MOST_STRIDE || axis->size > MOST_TAPS) return false;
    return codes[axis->stride][axis->size] != NULL;
}

typedef struct Plan {
    AxisSpans axes[WINDOW_AXES];
    Span *spans[WINDOW_AXES - 1]; // for each position along the axes before the last
    LIST(Stretch) stretches;      // of one line
    int64_t all_stretches, task_stretches;
} Plan;

static uint32_t positions_inside(const AxisSpans *axis, int64_t first, int64_t count) {
    uint32_t inside = 0;
    for (int64_t i = 0; i < count; i++) {
        const int64_t position = first + i * axis->tap_source_step;
        if (position >= 0 && position < axis->source_length) inside |= 1U << i;
    }
    return inside;
}

// The stretch whose leftmost result is at that position.
static Stretch stretch_from(const Conv *conv, const AxisSpans *axis, int64_t leftmost) {
    const WindowAxis *window = &conv->params->window.axes[WINDOW_AXES - 1];
    const int64_t results = min64(STRETCH_RESULTS, divide_up(axis->result_length - leftmost, axis->result_step));
    int64_t result = leftmost, tap = 0, source = leftmost * window->stride - window->padding;
    if (conv->direction == CONV_INPUT_GRADIENT) {
        result += (results - 1) * window->stride;
        tap = llabs(result + window->padding) % window->stride; // right for a negative sum too, with a stride of 1 or 2
        source = (result + window->padding - tap) / window->stride;
    }
    const int64_t taps = divide_up(window->size - tap, axis->tap_step), pitch = axis->source_step;
    return (Stretch){.code = codes[pitch][taps],
                     .source = source * conv->params->groups,
                     .weight = tap * VECTOR_FLOATS,
                     .result = result * conv->params->groups,
                     .results = results,
                     .inside = positions_inside(axis, source, (results - 1) * pitch + taps)};
}

static void list_stretches(const Conv *conv, Plan *plan) {
    const AxisSpans *axis = &plan->axes[WINDOW_AXES - 1];
    for (int64_t first = 0; first < axis->result_length; first += STRETCH_RESULTS * axis->result_step) {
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
    for (int i = 0; i < WINDOW_AXES; i++)
        plan->axes[i] = window_spans(arena, &window->axes[i], conv->direction == CONV_FORWARD ? CUT_OUTPUT : CUT_INPUT);
    for (int i = 0; i < COUNT_OF(plan->spans); i++) plan->spans[i] = span_of_each_position(arena, &plan->axes[i]);
    list_stretches(conv, plan);
    plan->all_stretches =
        window->batch * plan->axes[0].result_length * plan->axes[1].result_length * plan->stretches.count;
    plan->task_stretches = divide_up(TASK_RESULTS, STRETCH_RESULTS * channels);
    return cpu_reserve_scratch(conv->cpu, taps * (int64_t)sizeof(TapRow),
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

// Lists the rows of taps that reach that line of the result, and returns how many there are.
static int64_t list_tap_rows(const Conv *conv, int64_t line, TapRow *rows) {
    const Plan *plan = conv->plan;
    const AxisSpans *axes = plan->axes;
    const WindowAxis *window = conv->params->window.axes;
    const int64_t plane = line / axes[1].result_length, image = plane / axes[0].result_length;
    const Span deep = plan->spans[0][plane % axes[0].result_length],
               down = plan->spans[1][line % axes[1].result_length];
    for (int64_t i = 0; i < deep.taps; i++) {
        const int64_t source_plane = image * axes[0].source_length + deep.source + i * axes[0].tap_source_step;
        const int64_t tap_plane = deep.first_tap + i * axes[0].tap_step;
        for (int64_t j = 0; j < down.taps; j++) {
            const int64_t source_line =
                source_plane * axes[1].source_length + down.source + j * axes[1].tap_source_step;
            const int64_t tap_row = tap_plane * window[1].size + down.first_tap + j * axes[1].tap_step;
            *rows++ = (TapRow){.source = source_line * axes[2].source_length * conv->params->groups,
                               .weight = tap_row * window[2].size * VECTOR_FLOATS};
        }
    }
    return deep.taps * down.taps;
}

// Some consecutive stretches.
static void convolve_task(const void *context, int64_t task, int thread) {
    const Conv *conv = context;
    const Plan *plan = conv->plan;
    const AxisSpans *across = &plan->axes[WINDOW_AXES - 1];
    const bool forward = conv->direction == CONV_FORWARD;
    const int64_t channels = conv->params->groups, taps = window_taps(&conv->params->window);
    const int64_t first = task * plan->task_stretches;
    TapRow *rows = cpu_thread_scratch(conv->cpu, thread);
    float *result = forward ? conv->y : conv->x;
    Line line = {.source = forward ? conv->x : conv->y,
                 .weights = conv->cpu->shared_scratch.data,
                 .rows = rows,
                 .channels = channels,
                 .source_step = across->tap_source_step * channels,
                 .result_step = across->tap_source_step * across->result_step * channels,
                 .tap_step = across->tap_step * VECTOR_FLOATS,
                 .vector_step = taps * VECTOR_FLOATS};
    int64_t left = min64(plan->task_stretches, plan->all_stretches - first), start = first % plan->stretches.count;
    for (int64_t index = first / plan->stretches.count; left > 0; index++) {
        line.result = result + index * across->result_length * channels;
        line.row_count = list_tap_rows(conv, index, rows);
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
