// Direct convolution for y and for dx, as indirect products. The result is y and the source x, or they are dx and dy.
//
// A task computes a strip of channels in a box of pixels. One span of each axis (see window_spans.h) marks a region of
// that box whose pixels all have the same taps, and each region is one product. Shared scratch holds the weights, as a
// packed matrix [taps * depth, columns] for each product's channels.
#include "runtime/cpu/kernels/conv.h"
#include "runtime/cpu/window_spans.h"

enum { BOX_AXES = 1 + WINDOW_AXES };  // the batch, and then the window's
enum { TABLE_ROWS = 16 * TILE_ROWS }; // pixels in one call of the product

typedef struct Plan {
    AxisSpans axes[WINDOW_AXES];
    int64_t source_channels, result_channels; // of a pixel
    int64_t taps, depth;                      // terms for each tap
    int64_t products, columns;                // each group is a product, unless groups share vectors
    int64_t strip_columns, strips;            // of one product
    int64_t strip_products;                   // small products share a task
    int64_t lengths[BOX_AXES], box[BOX_AXES]; // of the result, and of a task's part of it
    int64_t boxes;
} Plan;

static int64_t count_strips(const Plan *plan) { return plan->strips * divide_up(plan->products, plan->strip_products); }

// A strip's weights should stay in the second-level cache.
static void plan_strips(Plan *plan) {
    enum { STRIP_WEIGHTS = 48 * 1024, WIDEST_STRIP = 256 };
    int64_t widest = min64(STRIP_WEIGHTS / (plan->taps * plan->depth), WIDEST_STRIP);
    int64_t panels = divide_up(plan->columns, TILE_COLUMNS), most_panels = max64(widest / TILE_COLUMNS, 1);
    plan->strip_columns = divide_up(panels, divide_up(panels, most_panels)) * TILE_COLUMNS;
    plan->strips = divide_up(plan->columns, plan->strip_columns);
    plan->strip_products = plan->strips > 1 ? 1 : min64(max64(most_panels / panels, 1), plan->products);
}

// Regions pass over a box several times, so it should stay in cache too. But a small one has regions of few pixels.
static void plan_boxes(const Conv *conv, Plan *plan) {
    enum { BOX_FLOATS = 48 * 1024, FEWEST_PIXELS = 96, ENOUGH_PIXELS = 384, TASKS_PER_THREAD = 4 };
    int64_t pixels = plan->lengths[0] = conv->params->window.batch;
    for (int i = 0; i < WINDOW_AXES; i++) pixels *= plan->lengths[1 + i] = plan->axes[i].result_length;
    int64_t columns = min64(plan->strip_columns, plan->columns) * plan->strip_products;
    int64_t room = max64(BOX_FLOATS / (columns + plan->depth), ENOUGH_PIXELS);
    int64_t wanted = divide_up(TASKS_PER_THREAD * (conv->cpu->threads - 1) + 1, count_strips(plan));
    room = min64(room, max64(divide_up(pixels, wanted), FEWEST_PIXELS));
    plan->boxes = 1;
    for (int i = BOX_AXES - 1; i >= 0; i--) {
        int64_t length = plan->lengths[i];
        plan->box[i] = divide_up(length, divide_up(length, room));
        plan->boxes *= divide_up(length, plan->box[i]);
        room = max64(room / length, 1);
    }
}

static int64_t matrix_floats(const Plan *plan) { return packed_floats(plan->taps * plan->depth, plan->columns); }

static Error *prepare(Conv *conv) {
    const ConvParams *params = conv->params;
    const bool forward = conv->direction == CONV_FORWARD;
    const int64_t depth = forward ? params->channels : params->filters,
                  width = forward ? params->filters : params->channels;
    Plan *plan = conv->plan = ARENA_NEW(&conv->cpu->arena, Plan, 1);
    *plan = (Plan){.source_channels = params->groups * depth,
                   .result_channels = params->groups * width,
                   .taps = window_taps(&params->window),
                   .depth = depth,
                   .products = conv->group_width == ONE_GROUP ? params->groups : 1};
    plan->columns = plan->result_channels / plan->products;
    for (int i = 0; i < WINDOW_AXES; i++)
        plan->axes[i] = window_spans(&conv->cpu->arena, &params->window.axes[i], forward ? CUT_OUTPUT : CUT_INPUT);
    plan_strips(plan);
    plan_boxes(conv, plan);
    return cpu_reserve_scratch(conv->cpu, plan->taps * (int64_t)sizeof(Run),
                               plan->products * matrix_floats(plan) * (int64_t)sizeof(float));
}

// Fills one panel of one product's weights.
static void pack_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Conv *conv = context;
    const Plan *plan = conv->plan;
    const int64_t taps = plan->taps, depth = plan->depth, panels = divide_up(plan->columns, TILE_COLUMNS);
    const int64_t channels = conv->params->channels, filters = conv->params->filters;
    const int64_t first = task % panels * TILE_COLUMNS, columns = min64(TILE_COLUMNS, plan->columns - first);
    const bool forward = conv->direction == CONV_FORWARD;
    const float *w[TILE_COLUMNS]; // each column's first weight; the padding repeats the last column
    for (int64_t j = 0; j < TILE_COLUMNS; j++) {
        int64_t result = task / panels * plan->columns + first + min64(j, columns - 1);
        w[j] =
            conv->w + (forward ? result * channels : result / channels * filters * channels + result % channels) * taps;
    }
    const int64_t k_stride = forward ? taps : channels * taps;
    float *panel = (float *)conv->cpu->shared_scratch.data + task * taps * depth * TILE_COLUMNS;
    for (int64_t k = 0; k < depth; k++)
        for (int64_t tap = 0; tap < taps; tap++)
            for (int j = 0; j < TILE_COLUMNS; j++)
                panel[(tap * depth + k) * TILE_COLUMNS + j] = w[j][k * k_stride + tap];
}

// Lists a region's taps, and returns the number of runs. Taps that follow each other in memory are one run.
static int64_t list_runs(const Conv *conv, const WindowSpan region[WINDOW_AXES], Run *runs) {
    const Plan *plan = conv->plan;
    const AxisSpans *axes = plan->axes;
    const WindowAxis *window = conv->params->window.axes;
    int64_t count = 0;
    for (int64_t i = 0; i < region[0].taps; i++) {
        for (int64_t j = 0; j < region[1].taps; j++) {
            int64_t line = i * axes[0].tap_source_step * axes[1].source_length + j * axes[1].tap_source_step;
            int64_t tap_row = (region[0].first_tap + i * axes[0].tap_step) * window[1].size + region[1].first_tap +
                              j * axes[1].tap_step;
            for (int64_t k = 0; k < region[2].taps; k++) {
                int64_t pixel = line * axes[2].source_length + k * axes[2].tap_source_step;
                int64_t tap = tap_row * window[2].size + region[2].first_tap + k * axes[2].tap_step;
                Run run = {pixel * plan->source_channels, tap * plan->depth * TILE_COLUMNS, plan->depth};
                Run *last = count > 0 ? &runs[count - 1] : NULL;
                if (last && last->a + last->terms == run.a && last->b + last->terms * TILE_COLUMNS == run.b)
                    last->terms += run.terms;
                else
                    runs[count++] = run;
            }
        }
    }
    return count;
}

typedef struct Task {
    const Conv *conv;
    int64_t first[BOX_AXES], end[BOX_AXES];
    int64_t first_product, end_product, first_column;
    Run *runs;
    int64_t run_count;
    int64_t sources[TABLE_ROWS], results[TABLE_ROWS]; // where some pixels of a region are
} Task;

static void multiply_pixels(const Task *task, int64_t pixels) {
    const Conv *conv = task->conv;
    const Plan *plan = conv->plan;
    const bool forward = conv->direction == CONV_FORWARD;
    const float *source = forward ? conv->x : conv->y, *weights = conv->cpu->shared_scratch.data;
    float *result = forward ? conv->y : conv->x;
    const int64_t rows_of_b = plan->taps * plan->depth, column = task->first_column;
    for (int64_t product = task->first_product; product < task->end_product; product++)
        indirect_product(
            &(IndirectProduct){.rows = pixels,
                               .columns = min64(plan->strip_columns, plan->columns - column),
                               .a = source + (conv->group_width == ONE_GROUP ? product * plan->depth : column),
                               .b = weights + product * matrix_floats(plan) + column * rows_of_b,
                               .c = result + product * plan->columns + column,
                               .a_rows = task->sources,
                               .c_rows = task->results,
                               .runs = task->runs,
                               .run_count = task->run_count,
                               .a_step = 1,
                               .b_step = TILE_COLUMNS,
                               .panel_stride = rows_of_b * TILE_COLUMNS,
                               .group_width = conv->group_width});
}

// The same pixel in the source and in the result, numbered over the axes so far.
typedef struct Place {
    int64_t source, result;
} Place;

ALWAYS_INLINE Place place_in(Place outer, const AxisSpans *axis, const WindowSpan *span, int64_t index) {
    return (Place){outer.source * axis->source_length + span->source + index * axis->source_step,
                   outer.result * axis->result_length + span->first + index * axis->result_step};
}

static void convolve_region(Task *task, const WindowSpan region[WINDOW_AXES]) {
    const Plan *plan = task->conv->plan;
    const AxisSpans *axes = plan->axes;
    task->run_count = list_runs(task->conv, region, task->runs);
    const int64_t source_channels = task->run_count > 0 ? plan->source_channels : 0; // with no taps, it reads nothing
    const Place step = {axes[2].source_step * source_channels, axes[2].result_step * plan->result_channels};
    int64_t pixels = 0;
    for (int64_t image = task->first[0]; image < task->end[0]; image++) {
        for (int64_t i = 0; i < region[0].count; i++) {
            const Place plane = place_in((Place){image, image}, &axes[0], &region[0], i);
            for (int64_t j = 0; j < region[1].count; j++) {
                Place at = place_in(place_in(plane, &axes[1], &region[1], j), &axes[2], &region[2], 0);
                at = (Place){at.source * source_channels, at.result * plan->result_channels};
                for (int64_t left = region[2].count; left > 0;
                     left--, at.source += step.source, at.result += step.result) {
                    task->sources[pixels] = at.source;
                    task->results[pixels++] = at.result;
                    if (pixels < TABLE_ROWS) continue;
                    multiply_pixels(task, pixels);
                    pixels = 0;
                }
            }
        }
    }
    if (pixels > 0) multiply_pixels(task, pixels);
}

// Tries each span of that axis, given those of the axes before it.
static void convolve_regions(Task *task, WindowSpan region[WINDOW_AXES], int axis) {
    const AxisSpans *spans = &((const Plan *)task->conv->plan)->axes[axis];
    for (int i = 0; i < spans->spans.count; i++) {
        region[axis] = span_within(spans, spans->spans.items[i], task->first[1 + axis], task->end[1 + axis]);
        if (region[axis].count == 0) continue;
        if (axis + 1 < WINDOW_AXES)
            convolve_regions(task, region, axis + 1);
        else
            convolve_region(task, region);
    }
}

static void box_task(const void *context, int64_t index, int thread) {
    const Conv *conv = context;
    const Plan *plan = conv->plan;
    int64_t strip = index % count_strips(plan), box = index / count_strips(plan);
    Task task = {.conv = conv,
                 .first_product = strip / plan->strips * plan->strip_products,
                 .first_column = strip % plan->strips * plan->strip_columns,
                 .runs = cpu_thread_scratch(conv->cpu, thread)};
    task.end_product = min64(task.first_product + plan->strip_products, plan->products);
    for (int i = BOX_AXES - 1; i >= 0; i--) {
        int64_t count = divide_up(plan->lengths[i], plan->box[i]);
        task.first[i] = box % count * plan->box[i];
        task.end[i] = min64(task.first[i] + plan->box[i], plan->lengths[i]);
        box /= count;
    }
    WindowSpan region[WINDOW_AXES];
    convolve_regions(&task, region, 0);
}

static void run(const Conv *conv) {
    const Plan *plan = conv->plan;
    pool_run(conv->cpu->pool, plan->products * divide_up(plan->columns, TILE_COLUMNS), pack_task, conv);
    pool_run(conv->cpu->pool, plan->boxes * count_strips(plan), box_task, conv);
}

const ConvMethod direct_conv = {.name = "indirect", .prepare = prepare, .run = run};
