// The weight gradient of the common depthwise convolutions. A stretch (see conv_depthwise.h) holds dy, and x passes by.
//
// A task sums over one part of the pixels, for a strip of channels. Its thread's scratch holds the chains of the
// current block and the sums of the part, each as [vectors of channels, taps], and then one line's rows of taps.
#include "runtime/cpu/kernels/conv_depthwise.h"
#include "runtime/cpu/kernels/conv_parts.h"

// One line of dy. All places are counted in floats.
typedef struct Line {
    const float *x, *dy; // the whole of x, and the start of this line
    Vec *chains;
    const RowOfTaps *rows;
    int64_t row_count, taps;
    int64_t channels, x_line_floats;
    int64_t first_channel, end_channel; // of the strip
} Line;

typedef struct Stretch {
    int64_t first, pixels; // of dy
    int64_t origin;        // the pixel of x at position 0
    uint32_t inside;       // a bit for each position that lies on the image, and that a pixel needs
} Stretch;

ALWAYS_INLINE void add_tap_row(Vec *chains, const float *x, int64_t x_step, const Vec *dy, uint32_t inside, int taps,
                               int pitch) {
    Vec sums[MOST_TAPS];
    UNROLL_FULLY
    for (int tap = 0; tap < taps; tap++) sums[tap] = chains[tap];
    UNROLL_POSITIONS
    for (int position = 0; position < positions_of(STRETCH_PIXELS, taps, pitch); position++, x += x_step) {
        if (__builtin_expect(!(inside >> position & 1), 0)) continue;
        const Vec value = vec_load(x);
        UNROLL_FULLY
        for (int i = 0; i < STRETCH_PIXELS; i++) {
            const int tap = position - i * pitch;
            if (tap >= 0 && tap < taps) sums[tap] = add_in_place(sums[tap], value, dy[i]);
        }
    }
    UNROLL_FULLY
    for (int tap = 0; tap < taps; tap++) chains[tap] = sums[tap];
}

ALWAYS_INLINE void prefetch_ahead(const Line *line, const Stretch *stretch, int64_t channel, int pitch) {
    prefetch_stretch(line->dy + stretch->first * line->channels, STRETCH_PIXELS, line->channels, channel);
    for (int64_t i = max64(line->row_count - pitch, 0); i < line->row_count; i++) // the lowest are new on this line
        prefetch_stretch(line->x + (line->rows[i].source_line * line->x_line_floats + stretch->origin * line->channels),
                         STRETCH_PIXELS * pitch, line->channels, channel);
}

// A short stretch is filled up with zeros. `taps` and `pitch` must be constants.
ALWAYS_INLINE void add_stretch(Line line, Stretch stretch, int taps, int pitch) {
    for (int64_t next = line.first_channel; next < line.end_channel; next += VECTOR_FLOATS, line.chains += line.taps) {
        const int64_t channel = vector_start(next, line.channels), x_offset = stretch.origin * line.channels + channel;
        const float *pixel = line.dy + stretch.first * line.channels + channel;
        prefetch_ahead(&line, &stretch, next, pitch);
        Vec dy[STRETCH_PIXELS];
        UNROLL_FULLY
        for (int i = 0; i < STRETCH_PIXELS; i++, pixel += line.channels)
            dy[i] = i < stretch.pixels ? vec_load(pixel) : vec_all(0);
        for (const RowOfTaps *row = line.rows; row < line.rows + line.row_count; row++)
            add_tap_row(line.chains + row->first_tap, line.x + (row->source_line * line.x_line_floats + x_offset),
                        line.channels, dy, stretch.inside, taps, pitch);
    }
}

typedef void StretchCode(const Line *line, const Stretch *stretch);

#define DEFINE_CODE(taps, pitch)                                                                                       \
    static void add_##taps##_taps_##pitch(const Line *line, const Stretch *stretch) {                                  \
        add_stretch(*line, *stretch, taps, pitch);                                                                     \
    }
FOR_EACH_KIND_OF_ROW(DEFINE_CODE)

#define LIST_CODE(taps, pitch) [pitch][taps] = add_##taps##_taps_##pitch,
static StretchCode *const codes[MOST_PITCH + 1][MOST_TAPS + 1] = {FOR_EACH_KIND_OF_ROW(LIST_CODE)};

typedef struct Plan {
    GradientParts parts;
    WindowLines lines;
    int64_t strip_channels, strip_sums; // the second in vectors
} Plan;

// Continues the chains over the pixels of dy from `first` up to the end.
static void add_pixels(const Conv *conv, Line *line, RowOfTaps *rows, int64_t first, int64_t end) {
    const WindowAxis *across = &conv->params->window.axes[2];
    line->rows = rows;
    for (int64_t index = first / across->output; index * across->output < end; index++) {
        const int64_t start = index * across->output, last = min64(end - start, across->output);
        line->dy = conv->y + start * line->channels;
        line->row_count = list_rows_of_taps(&((const Plan *)conv->plan)->lines, index, rows);
        for (int64_t pixel = max64(first - start, 0); pixel < last; pixel += STRETCH_PIXELS) {
            Stretch stretch = {.first = pixel,
                               .pixels = min64(STRETCH_PIXELS, last - pixel),
                               .origin = pixel * across->stride - across->padding};
            stretch.inside = positions_inside(
                stretch.origin, positions_of(stretch.pixels, across->size, across->stride), across->input);
            codes[across->stride][across->size](line, &stretch);
        }
    }
}

// Into [taps, all the channels]. A last vector that starts early leaves out the channels that are not its own.
static void store_sums(const Line *line, const Vec *sums, float *result) {
    for (int64_t next = line->first_channel; next < line->end_channel; next += VECTOR_FLOATS) {
        const int64_t overlap = next - vector_start(next, line->channels), own = VECTOR_FLOATS - overlap;
        for (int64_t tap = 0; tap < line->taps; tap++, sums++)
            memcpy(result + tap * line->channels + next, (const float *)sums + overlap, (size_t)own * sizeof *result);
    }
}

static void sum_part(const Conv *conv, int64_t part, int64_t strip, float *result, int thread) {
    const Plan *plan = conv->plan;
    const Window *window = &conv->params->window;
    Vec *chains = cpu_thread_scratch(conv->cpu, thread), *sums = chains + plan->strip_sums;
    Line line = {.x = conv->x,
                 .chains = chains,
                 .taps = window_taps(window),
                 .channels = conv->params->groups,
                 .x_line_floats = window->axes[2].input * conv->params->groups,
                 .first_channel = strip * plan->strip_channels,
                 .end_channel = min64((strip + 1) * plan->strip_channels, conv->params->groups)};
    const int64_t start = part * CONV_PART_PIXELS, end = min64(start + CONV_PART_PIXELS, window_outputs(window));
    for (int64_t first = start; first < end; first += CONV_BLOCK_PIXELS) {
        memset(chains, 0, (size_t)plan->strip_sums * sizeof *chains);
        add_pixels(conv, &line, (RowOfTaps *)(sums + plan->strip_sums), first, min64(first + CONV_BLOCK_PIXELS, end));
        for (int64_t i = 0; i < plan->strip_sums; i++)
            sums[i] = first == start ? chains[i] + 0 : sums[i] + (chains[i] + 0);
    }
    store_sums(&line, sums, result);
}

static Error *prepare(Conv *conv) {
    enum { STRIP_CHAINS = 4096 }; // floats, which should stay in the first-level cache
    const Window *window = &conv->params->window;
    const int64_t channels = conv->params->groups, taps = window_taps(window);
    const int64_t parts = divide_up(window_outputs(window), CONV_PART_PIXELS);
    int64_t widest = max64(STRIP_CHAINS / taps, LINE_FLOATS);
    while (widest > 2 * LINE_FLOATS && !are_enough_tasks(conv, parts * divide_up(channels, widest))) widest /= 2;
    Plan *plan = conv->plan = ARENA_NEW(&conv->cpu->arena, Plan, 1);
    plan->lines = window_lines(&conv->cpu->arena, window, CUT_OUTPUT);
    plan->strip_channels = strip_width(channels, widest, LINE_FLOATS);
    plan->strip_sums = divide_up(plan->strip_channels, VECTOR_FLOATS) * taps;
    plan->parts = (GradientParts){
        .task = sum_part, .count = parts, .tasks = divide_up(channels, plan->strip_channels), .is_transposed = true};
    gradient_parts_plan(conv, &plan->parts);
    return cpu_reserve_scratch(conv->cpu,
                               2 * plan->strip_sums * (int64_t)sizeof(Vec) + taps * (int64_t)sizeof(RowOfTaps),
                               gradient_parts_floats(conv, &plan->parts) * (int64_t)sizeof(float));
}

static void run(const Conv *conv) { gradient_parts_run(conv, &((const Plan *)conv->plan)->parts); }

const ConvMethod depthwise_weight_gradient = {.name = "depthwise", .prepare = prepare, .run = run};
