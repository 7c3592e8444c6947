// The weight gradient of direct convolution. For each block of pixels it is an indirect product: a row is a tap and a
// channel of the padded copy of x, and b is dy.
//
// A task sums over one part of the pixels, for a strip of one group's channels and a strip of its filters. Where groups
// share vectors, it has a strip of whole groups.
#include "runtime/cpu/kernels/conv_parts.h"
#include "runtime/cpu/kernels/padded_block.h"

typedef struct Plan {
    GradientParts parts;
    PaddedBlock block;
    int64_t products, columns; // each group is a product, unless groups share vectors
    int64_t strip_channels, channel_strips;
    int64_t strip_columns, column_strips;
    int64_t most_rows, packed_floats; // of a task
} Plan;

// A thread's scratch holds these in order.
typedef struct Scratch {
    float *copy, *packed;
    int64_t *a_rows, *c_rows;
} Scratch;

static Scratch scratch_of(const Conv *conv, int thread) {
    const Plan *plan = conv->plan;
    Scratch scratch = {.copy = cpu_thread_scratch(conv->cpu, thread)};
    scratch.packed = scratch.copy + plan->block.floats;
    scratch.a_rows = (int64_t *)(void *)(scratch.packed + plan->packed_floats);
    scratch.c_rows = scratch.a_rows + plan->most_rows;
    return scratch;
}

// Returns how many rows there are for those channels.
static int64_t list_rows(const Conv *conv, int64_t first_channel, int64_t channels, Scratch scratch) {
    const Plan *plan = conv->plan;
    const int64_t taps = window_taps(&conv->params->window), all_filters = plan->products * plan->columns;
    int64_t row = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
        const int64_t distance = padded_block_tap(&plan->block, tap);
        for (int64_t channel = 0; channel < channels; channel++, row++) {
            scratch.a_rows[row] = distance + channel;
            scratch.c_rows[row] = ((first_channel + channel) * taps + tap) * all_filters;
        }
    }
    return row;
}

// One panel of dy at a time, which stays in the first-level cache while all the rows pass.
static void multiply_by_panels(IndirectProduct product, Matrix dy, int64_t pixels, float *packed) {
    const int64_t columns = product.columns;
    const Packed panels = gemm_pack(dy, pixels, columns, packed);
    float *c = product.c;
    for (int64_t column = 0; column < columns; column += TILE_COLUMNS) {
        product.columns = min64(TILE_COLUMNS, columns - column);
        product.b = panels.data + column / TILE_COLUMNS * panels.panel_stride;
        product.c = c + column;
        indirect_product(&product);
    }
}

static void sum_part(const Conv *conv, int64_t part, int64_t task, float *sums, int thread) {
    const ConvParams *params = conv->params;
    const Plan *plan = conv->plan;
    const bool shares_vectors = conv->group_width != ONE_GROUP;
    const int64_t first_column = task % plan->column_strips * plan->strip_columns;
    const int64_t first_channel = task / plan->column_strips % plan->channel_strips * plan->strip_channels;
    const int64_t group = task / plan->column_strips / plan->channel_strips;
    const int64_t columns = min64(plan->strip_columns, plan->columns - first_column);
    const int64_t channels = min64(plan->strip_channels, params->channels - first_channel);
    const int64_t first_filter = group * plan->columns + first_column, all_filters = plan->products * plan->columns;
    const ChannelStrip x = {conv->x + (shares_vectors ? first_column : group * params->channels + first_channel),
                            shares_vectors ? columns : channels, params->groups * params->channels};
    const Scratch scratch = scratch_of(conv, thread);
    // Where groups share vectors, too few rows read dy to repay packing it.
    const bool packs_dy = !shares_vectors && !is_as_if_packed((Matrix){conv->y, all_filters, 1}, columns);
    Run runs[CONV_BLOCK_PIXELS];
    IndirectProduct product = {.rows = list_rows(conv, first_channel, channels, scratch),
                               .columns = columns,
                               .a = scratch.copy,
                               .c = sums + first_filter,
                               .a_rows = scratch.a_rows,
                               .c_rows = scratch.c_rows,
                               .runs = runs,
                               .a_step = plan->block.axes[2].pitch * plan->block.pixel_floats,
                               .b_step = packs_dy ? TILE_COLUMNS : all_filters,
                               .panel_stride = TILE_COLUMNS,
                               .group_width = conv->group_width};
    const int64_t end = min64((part + 1) * CONV_PART_PIXELS, window_outputs(&params->window));
    for (int64_t first = part * CONV_PART_PIXELS; first < end; first += CONV_BLOCK_PIXELS) {
        const int64_t pixels = min64(CONV_BLOCK_PIXELS, end - first);
        product.run_count = padded_block_fill(&plan->block, x, first, pixels, scratch.copy, runs, product.b_step);
        product.b = conv->y + first * all_filters + first_filter;
        if (packs_dy)
            multiply_by_panels(product, (Matrix){product.b, all_filters, 1}, pixels, scratch.packed);
        else
            indirect_product(&product);
        product.adds = true;
    }
}

static void plan_strips(const Conv *conv, Plan *plan, int64_t most_channels, int64_t most_columns) {
    plan->strip_channels = strip_width(conv->params->channels, most_channels, LINE_FLOATS);
    plan->channel_strips = divide_up(conv->params->channels, plan->strip_channels);
    plan->strip_columns = strip_width(plan->columns, most_columns, TILE_COLUMNS);
    plan->column_strips = divide_up(plan->columns, plan->strip_columns);
    plan->parts.tasks = plan->products * plan->channel_strips * plan->column_strips;
}

static Error *prepare(Conv *conv) {
    // Rows repay the packing of dy, and columns the copy of x.
    enum { ENOUGH_ROWS = 288, MOST_COLUMNS = 128, MOST_SHARING_COLUMNS = 96 };
    const ConvParams *params = conv->params;
    const bool shares_vectors = conv->group_width != ONE_GROUP;
    const int64_t taps = window_taps(&params->window);
    Plan *plan = conv->plan = ARENA_NEW(&conv->cpu->arena, Plan, 1);
    plan->products = shares_vectors ? 1 : params->groups;
    plan->columns = params->groups * params->filters / plan->products;
    plan->parts = (GradientParts){
        .task = sum_part, .count = divide_up(window_outputs(&params->window), CONV_PART_PIXELS), .is_transposed = true};
    const int64_t channels = round_up(divide_up(ENOUGH_ROWS, taps), LINE_FLOATS);
    int64_t columns = shares_vectors ? MOST_SHARING_COLUMNS : MOST_COLUMNS;
    plan_strips(conv, plan, channels, columns);
    while (columns > TILE_COLUMNS && !are_enough_tasks(conv, plan->parts.count * plan->parts.tasks)) {
        columns /= 2;
        plan_strips(conv, plan, channels, columns);
    }
    gradient_parts_plan(conv, &plan->parts);
    plan->block = padded_block_plan(&params->window, shares_vectors ? plan->strip_columns : plan->strip_channels);
    plan->most_rows = taps * plan->strip_channels;
    plan->packed_floats = shares_vectors ? 0 : packed_floats(CONV_BLOCK_PIXELS, plan->strip_columns);
    int64_t per_thread = (plan->block.floats + plan->packed_floats) * (int64_t)sizeof(float) +
                         2 * plan->most_rows * (int64_t)sizeof(int64_t);
    return cpu_reserve_scratch(conv->cpu, per_thread,
                               gradient_parts_floats(conv, &plan->parts) * (int64_t)sizeof(float));
}

static void run(const Conv *conv) { gradient_parts_run(conv, &((const Plan *)conv->plan)->parts); }

const ConvMethod direct_weight_gradient = {.name = "indirect", .prepare = prepare, .run = run};
