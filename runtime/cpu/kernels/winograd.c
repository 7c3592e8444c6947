// Winograd's convolution, for y and for dx. dx is itself a convolution of dy, with each filter rotated by 180 degrees,
// and with channels and filters exchanged.
#include "runtime/cpu/kernels/winograd.h"

enum { BLOCK_STRIPS = 6 };         // of TILE_ROWS tiles each
enum { FEW_CHANNELS = 32 };        // with at most these, a block of twice the strips fits in the cache
enum { FILTER_ROWS = 32 };         // that one task transforms
enum { CACHED_FILTERS = 1 << 18 }; // floats

void winograd_transform_inputs(const Tiled *images, int64_t channels, int64_t first_tile, int64_t tiles,
                               Points points) {
    for (int64_t tile = 0; tile < tiles; tile++, points.data += points.tile_stride) {
        float *pixels[POINTS];
        find_pixels(images, first_tile + tile, SPAN, pixels);
        for (int64_t channel = 0; channel < channels; channel += VECTOR_FLOATS) {
            int64_t at = vector_start(channel, channels);
            transform_square(inputs_to_points, pixels_at(images, SPAN, pixels, at), points_at(points, at),
                             VECTOR_FLOATS);
        }
    }
}

static void transform_outputs(const Tiled *images, int64_t first_tile, int64_t tiles, Points points) {
    const int64_t channels = images->pixel_stride;
    for (int64_t tile = 0; tile < tiles; tile++, points.data += points.tile_stride) {
        float *pixels[TILE_SIDE * TILE_SIDE];
        find_pixels(images, first_tile + tile, TILE_SIDE, pixels);
        for (int64_t channel = 0; channel < channels; channel += VECTOR_FLOATS) {
            int64_t at = vector_start(channel, channels);
            transform_square(points_to_outputs, points_at(points, at), pixels_at(images, TILE_SIDE, pixels, at),
                             VECTOR_FLOATS);
        }
    }
}

typedef struct Plan {
    Tiled from, to;         // x and y, or dy and dx
    int64_t depth, columns; // of the products: the channels of `from` in all layers, and those of `to`
    int64_t blocks;
    int64_t filters_stride, point_stride; // from one point to the next: in shared scratch, and in a thread's
} Plan;

static Error *prepare(Conv *conv) {
    Plan *plan = conv->plan = ARENA_NEW(&conv->cpu->arena, Plan, 1);
    plan->from = tiled_images(conv, /* is_x = */ conv->direction == CONV_FORWARD);
    plan->to = tiled_images(conv, /* is_x = */ conv->direction != CONV_FORWARD);
    plan->from.outside = ARENA_NEW(&conv->cpu->arena, float, plan->from.pixel_stride);
    const int64_t tiles = plan->to.tiling.tiles, layers = plan->to.tiling.layers;
    plan->depth = layers * plan->from.pixel_stride;
    plan->columns = plan->to.pixel_stride;
    plan->filters_stride = round_to_odd_lines(plan->depth * round_up(plan->columns, narrowest_panel(plan->columns)));
    const int64_t widest = round_up(max64(plan->from.pixel_stride, plan->columns), VECTOR_FLOATS);
    // No sum crosses tiles, so the blocks can depend on the number of threads without changing a bit.
    const int64_t strips = divide_up(tiles, TILE_ROWS);
    const int64_t block_strips = widest <= FEW_CHANNELS ? 2 * BLOCK_STRIPS : BLOCK_STRIPS;
    plan->blocks = min64(round_up(divide_up(strips, block_strips), conv->cpu->threads), strips);
    plan->point_stride = round_to_odd_lines((divide_up(strips, plan->blocks) * TILE_ROWS + layers - 1) * widest);
    return cpu_reserve_scratch(conv->cpu, (POINTS + 1) * plan->point_stride * (int64_t)sizeof(float),
                               POINTS * plan->filters_stride * (int64_t)sizeof(float));
}

// Shared scratch holds the transformed filters, as one packed matrix for each point. This fills FILTER_ROWS rows of one
// panel of each.
static void filters_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Conv *conv = context;
    const Plan *plan = conv->plan;
    const bool forward = conv->direction == CONV_FORWARD;
    const int64_t layers = plan->to.tiling.layers, channels = plan->from.pixel_stride;
    const int64_t channel_stride = layers * TAPS, filter_stride = conv->params->channels * channel_stride;
    const int64_t row_stride = forward ? channel_stride : filter_stride;
    const int64_t column_stride = forward ? filter_stride : channel_stride;
    const int64_t tasks_per_panel = divide_up(plan->depth, FILTER_ROWS);
    const int64_t panel = task / tasks_per_panel, first_row = task % tasks_per_panel * FILTER_ROWS;
    const int64_t columns = min64(TILE_COLUMNS, plan->columns - panel * TILE_COLUMNS);
    float *panel_start = (float *)conv->cpu->shared_scratch.data + panel * plan->depth * TILE_COLUMNS;
    for (int64_t row = first_row; row < min64(first_row + FILTER_ROWS, plan->depth); row++) {
        float *packed = panel_start + row * narrowest_panel(plan->columns);
        // Reading the layers and the taps backward rotates the filter.
        const int64_t layer = forward ? row / channels : layers - 1 - row / channels;
        const float *w = conv->w + panel * TILE_COLUMNS * column_stride + row % channels * row_stride + layer * TAPS;
        float taps[TAPS * TILE_COLUMNS];
        gemm_pack((Matrix){w, 1, column_stride}, TAPS, columns, taps);
        float *first = forward ? taps : taps + (TAPS - 1) * TILE_COLUMNS;
        for (int64_t i = 0; i < columns; i += VECTOR_FLOATS)
            transform_square(taps_to_points,
                             strided_square(FILTER_SIDE, first + i, forward ? TILE_COLUMNS : -TILE_COLUMNS),
                             strided_square(SPAN, packed + i, plan->filters_stride), VECTOR_FLOATS);
    }
}

// The blocks have about equally many strips.
static int64_t first_tile_of(const Plan *plan, int64_t block) {
    const int64_t tiles = plan->to.tiling.tiles;
    return min64(divide_up(tiles, TILE_ROWS) * block / plan->blocks * TILE_ROWS, tiles);
}

// The thread's scratch has POINTS + 1 matrices. The inputs start at the second and the products at the first, so each
// point's product overwrites inputs that were just used and are still in cache.
static void block_task(const void *context, int64_t block, int thread) {
    const Conv *conv = context;
    const Plan *plan = conv->plan;
    const int64_t first = first_tile_of(plan, block), tiles = first_tile_of(plan, block + 1) - first;
    const int64_t layers = plan->to.tiling.layers, channels = plan->from.pixel_stride;
    Points outputs = {cpu_thread_scratch(conv->cpu, thread), plan->point_stride,
                      round_up(plan->columns, VECTOR_FLOATS)};
    Points inputs = {outputs.data + plan->point_stride, plan->point_stride,
                     layers > 1 ? channels : round_up(channels, VECTOR_FLOATS)};
    Tiled from = plan->from, to = plan->to;
    from.data = conv->direction == CONV_FORWARD ? conv->x : conv->y;
    to.data = conv->direction == CONV_FORWARD ? conv->y : conv->x;
    to.outside = outputs.data + POINTS * plan->point_stride; // free once the products are done
    winograd_transform_inputs(&from, channels, first, tiles + layers - 1, inputs);
    // Filters that are too many to stay in the cache are the larger traffic. Otherwise it is this block's outputs, and
    // the next one's inputs.
    const bool filters_stay = POINTS * plan->filters_stride <= CACHED_FILTERS;
    const Upcoming rows[] = {rows_under(&to, first, tiles, TILE_SIDE), rows_under(&from, first + tiles, tiles, SPAN)};
    for (int64_t point = 0; point < POINTS; point++) {
        const float *filters = (const float *)conv->cpu->shared_scratch.data + point * plan->filters_stride;
        Matrix a = {inputs.data + point * plan->point_stride, inputs.tile_stride, 1};
        float *c = outputs.data + point * plan->point_stride;
        Product product = {.rows = tiles,
                           .columns = plan->columns,
                           .depth = plan->depth,
                           .a = a,
                           .c = c,
                           .c_stride = outputs.tile_stride};
        const Upcoming next_filters = {filters + plan->filters_stride, point + 1 < POINTS ? plan->filters_stride : 0};
        product.upcoming = filters_stay ? share_of_point(rows, point) : next_filters;
        gemm_prepacked(&product, (Packed){filters, plan->depth * TILE_COLUMNS, narrowest_panel(plan->columns)});
    }
    transform_outputs(&to, first, tiles, outputs);
}

static void run(const Conv *conv) {
    const Plan *plan = conv->plan;
    const int64_t panels = divide_up(plan->columns, TILE_COLUMNS);
    pool_run(conv->cpu->pool, panels * divide_up(plan->depth, FILTER_ROWS), filters_task, conv);
    pool_run(conv->cpu->pool, plan->blocks, block_task, conv);
}

const ConvMethod winograd_conv = {.name = "winograd", .prepare = prepare, .run = run};
