// Direct convolution whose result has too few channels to fill a vector, such as an RGB image. The result is y and the
// source x, or they are dx and dy.
//
// Vectors here hold neighbouring pixels of one channel. So each line of the source is transposed, with its padding as
// zeros, and a line of the result is an indirect product in which a is the weights and b those lines. A task does a
// band of lines, or a piece of each where they are long.
#include "runtime/cpu/kernels/conv.h"
#include "runtime/cpu/kernels/transpose.h"
#include "runtime/cpu/window_spans.h"

enum { MOST_CHANNELS = 4, LEAST_DEPTH = 8, SHORTEST_LINE = 12, LONGEST_PIECE = 128, WIDEST_WINDOW = 64 };

bool thin_conv_applies(const ConvParams *params, ConvDirection direction) {
    const WindowAxis *down = &params->window.axes[1], *across = &params->window.axes[2];
    if (params->groups > 1 || across->output < SHORTEST_LINE) return false;
    if (max64(window_extent(down), window_extent(across)) > WIDEST_WINDOW) return false;
    if (direction == CONV_INPUT_GRADIENT) return params->channels <= MOST_CHANNELS && params->filters >= LEAST_DEPTH;
    return params->filters <= MOST_CHANNELS && params->channels >= LEAST_DEPTH && across->stride == 1;
}

typedef struct Plan {
    WindowLines lines;
    int64_t depth, channels;      // of the source, and of the result
    int64_t piece_pixels, pieces; // of a line
    int64_t band_lines, bands;    // of a plane
    int64_t positions;            // of a transposed line, which is [depth, positions]
    int64_t ring, slots;          // of transposed lines: for each tap along the first axis, and in all
} Plan;

static Error *prepare(Conv *conv) {
    enum { BAND_LINES = 32 }; // of the source
    const ConvParams *params = conv->params;
    const WindowAxis *window = params->window.axes;
    const bool forward = conv->direction == CONV_FORWARD;
    Arena *arena = &conv->cpu->arena;
    Plan *plan = conv->plan = ARENA_NEW(arena, Plan, 1);
    plan->lines = window_lines(arena, &params->window, forward ? CUT_OUTPUT : CUT_INPUT);
    const AxisSpans *down = &plan->lines.axes[1], *across = &plan->lines.axes[2];
    plan->depth = forward ? params->channels : params->filters;
    plan->channels = forward ? params->filters : params->channels;
    plan->piece_pixels = min64(LONGEST_PIECE * across->result_step, across->result_length);
    plan->pieces = divide_up(across->result_length, plan->piece_pixels);
    plan->band_lines = strip_width(down->result_length, BAND_LINES * down->result_step, down->result_step);
    plan->bands = divide_up(down->result_length, plan->band_lines);
    // The last vector of a product may reach past its last pixel.
    plan->positions = round_to_odd_lines(
        divide_up(plan->piece_pixels + window_extent(&window[2]), across->result_step) + VECTOR_FLOATS);
    plan->ring = divide_up(window_extent(&window[1]), down->result_step);
    plan->slots = window[0].size * plan->ring;
    const int64_t slot_bytes = plan->depth * plan->positions * (int64_t)sizeof(float) + (int64_t)sizeof(int64_t);
    return cpu_reserve_scratch(conv->cpu,
                               plan->slots * slot_bytes + window_taps(&params->window) * (int64_t)sizeof(Run),
                               conv_weights(params) * (int64_t)sizeof(float));
}

// Shared scratch holds the weights as [taps, channels, depth]. This fills one tap's.
static void pack_task(const void *context, int64_t tap, int thread) {
    (void)thread;
    const Conv *conv = context;
    const Plan *plan = conv->plan;
    const int64_t taps = window_taps(&conv->params->window), filter_stride = conv->params->channels * taps;
    Matrix w = {conv->w + tap, filter_stride, taps};
    if (conv->direction == CONV_INPUT_GRADIENT) w = matrix_transposed(w);
    float *packed = (float *)conv->cpu->shared_scratch.data + tap * plan->channels * plan->depth;
    for (int64_t channel = 0; channel < plan->channels; channel++)
        for (int64_t k = 0; k < plan->depth; k++) *packed++ = *matrix_from(w, channel, k).data;
}

typedef struct Task {
    const Conv *conv;
    int64_t first, end; // its piece of each line of the result
    int64_t origin;     // the source's pixel at position 0 of a transposed line
    // The thread's scratch holds these in order.
    float *slots;
    int64_t *held; // the line of the source in each slot, or -1
    Run *runs;
} Task;

// Transposes that line of the source into the slot, unless it is there already. Returns where the slot is.
static int64_t fetch_line(const Task *task, int64_t line, int64_t slot) {
    const Plan *plan = task->conv->plan;
    const int64_t place = slot * plan->depth * plan->positions, width = plan->lines.axes[2].source_length;
    if (task->held[slot] == line) return place;
    if (task->held[slot] < 0) memset(task->slots + place, 0, (size_t)(plan->depth * plan->positions) * sizeof(float));
    task->held[slot] = line;
    const int64_t first = max64(task->origin, 0), end = min64(task->origin + plan->positions, width);
    const float *source = task->conv->direction == CONV_FORWARD ? task->conv->x : task->conv->y;
    if (first < end)
        transpose_floats(task->slots + place + (first - task->origin), plan->positions,
                         source + (line * width + first) * plan->depth, plan->depth, end - first, plan->depth);
    return place;
}

// The taps along the last axis that reach that pixel of the result, whether from the image or from its padding.
static WindowSpan padded_span(const Conv *conv, int64_t pixel) {
    const WindowAxis *axis = &conv->params->window.axes[2];
    if (conv->direction == CONV_FORWARD) return (WindowSpan){.taps = axis->size, .source = pixel - axis->padding};
    const int64_t tap_step = ((const Plan *)conv->plan)->lines.axes[2].tap_step;
    for (int64_t tap = 0; tap < axis->size; tap++) {
        const int64_t origin = pixel + axis->padding - tap * axis->dilation;
        if (origin % axis->stride == 0)
            return (WindowSpan){
                .first_tap = tap, .taps = divide_up(axis->size - tap, tap_step), .source = origin / axis->stride};
    }
    return (WindowSpan){0};
}

// Lists a run for each of those taps of an image, and returns how many there are.
static int64_t list_runs(const Task *task, int64_t image, const WindowSpan taps[WINDOW_AXES]) {
    const Plan *plan = task->conv->plan;
    const AxisSpans *axes = plan->lines.axes;
    const WindowAxis *window = task->conv->params->window.axes;
    Run *run = task->runs;
    for (int64_t i = 0; i < taps[0].taps; i++) {
        const int64_t plane = image * axes[0].source_length + taps[0].source + i * axes[0].tap_source_step;
        const int64_t tap_plane = taps[0].first_tap + i * axes[0].tap_step;
        for (int64_t j = 0; j < taps[1].taps; j++) {
            const int64_t row = taps[1].source + j * axes[1].tap_source_step;
            const int64_t line =
                fetch_line(task, plane * axes[1].source_length + row, i * plan->ring + row % plan->ring);
            const int64_t tap_row = tap_plane * window[1].size + taps[1].first_tap + j * axes[1].tap_step;
            for (int64_t k = 0; k < taps[2].taps; k++) {
                const int64_t tap = tap_row * window[2].size + taps[2].first_tap + k * axes[2].tap_step;
                *run++ = (Run){.a = tap * plan->channels * plan->depth,
                               .b = line + taps[2].source + k * axes[2].tap_source_step - task->origin,
                               .terms = plan->depth};
            }
        }
    }
    return run - task->runs;
}

// With a stride, pixels of dx that are that far apart have the same taps, and are one product.
static void convolve_line(const Task *task, int64_t plane, int64_t row) {
    const Conv *conv = task->conv;
    const Plan *plan = conv->plan;
    const AxisSpans *axes = plan->lines.axes;
    const int64_t step = axes[2].result_step, channels = plan->channels;
    float sums[MOST_CHANNELS][LONGEST_PIECE], *line = conv->direction == CONV_FORWARD ? conv->y : conv->x;
    line += (plane * axes[1].result_length + row) * axes[2].result_length * channels;
    int64_t a_rows[MOST_CHANNELS], c_rows[MOST_CHANNELS];
    for (int64_t i = 0; i < channels; i++) {
        a_rows[i] = i * plan->depth;
        c_rows[i] = i * LONGEST_PIECE;
    }
    for (int64_t first = task->first; first < min64(task->first + step, task->end); first++) {
        const WindowSpan taps[] = {plan->lines.planes[plane % axes[0].result_length], plan->lines.rows[row],
                                   padded_span(conv, first)};
        const int64_t pixels = divide_up(task->end - first, step);
        indirect_product(&(IndirectProduct){.rows = channels,
                                            .columns = pixels,
                                            .a = conv->cpu->shared_scratch.data,
                                            .b = task->slots,
                                            .c = (float *)sums,
                                            .a_rows = a_rows,
                                            .c_rows = c_rows,
                                            .runs = task->runs,
                                            .run_count = list_runs(task, plane / axes[0].result_length, taps),
                                            .a_step = 1,
                                            .b_step = plan->positions,
                                            .panel_stride = TILE_COLUMNS});
        for (int64_t channel = 0; channel < channels; channel++)
            for (int64_t i = 0; i < pixels; i++) line[(first + i * step) * channels + channel] = sums[channel][i];
    }
}

static void band_task(const void *context, int64_t index, int thread) {
    const Conv *conv = context;
    const Plan *plan = conv->plan;
    const WindowAxis *across = &conv->params->window.axes[2];
    Task task = {.conv = conv,
                 .first = index % plan->pieces * plan->piece_pixels,
                 .slots = cpu_thread_scratch(conv->cpu, thread)};
    task.end = min64(task.first + plan->piece_pixels, plan->lines.axes[2].result_length);
    task.origin = conv->direction == CONV_FORWARD
                      ? task.first - across->padding
                      : (task.first + across->padding - window_extent(across) + 1) / across->stride;
    task.held = (int64_t *)(void *)(task.slots + plan->slots * plan->depth * plan->positions);
    task.runs = (Run *)(task.held + plan->slots);
    for (int64_t i = 0; i < plan->slots; i++) task.held[i] = -1;
    const int64_t band = index / plan->pieces, top = band % plan->bands * plan->band_lines;
    const int64_t bottom = min64(top + plan->band_lines, plan->lines.axes[1].result_length);
    for (int64_t row = top; row < bottom; row++) convolve_line(&task, band / plan->bands, row);
}

static void run(const Conv *conv) {
    const Plan *plan = conv->plan;
    const int64_t planes = conv->params->window.batch * plan->lines.axes[0].result_length;
    pool_run(conv->cpu->pool, window_taps(&conv->params->window), pack_task, conv);
    pool_run(conv->cpu->pool, planes * plan->bands * plan->pieces, band_task, conv);
}

const ConvMethod thin_conv = {.name = "thin", .prepare = prepare, .run = run};
