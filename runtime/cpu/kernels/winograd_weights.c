// Winograd's weight gradient: G'(the sum over tiles of (B'x) * (A dy)), as runtime/kernels/winograd.h states it.
//
// The tiles are divided into parts, and the channels and the filters into ranges called strips. A task sums over one
// part, for one strip of channels and one of filters.
#include "runtime/cpu/kernels/conv_parts.h"
#include "runtime/cpu/kernels/winograd.h"

enum { BLOCK_TILES = 64, WIDEST_STRIP = 64 };

typedef struct Plan {
    Tiled x, dy;
    GradientParts parts;
    int64_t strip_channels, strip_filters, filter_strips;
    int64_t x_stride, dy_stride, sums_stride; // from one point to the next
} Plan;

// Transforms dy, and writes each point's matrix already packed.
static void transform_gradients(const Tiled *dy, int64_t filters, int64_t first_tile, int64_t tiles, Points points) {
    for (int64_t tile = 0; tile < tiles; tile++, points.data += points.tile_stride) {
        float *pixels[TILE_SIDE * TILE_SIDE];
        find_pixels(dy, first_tile + tile, TILE_SIDE, pixels);
        for (int64_t i = 0; i < filters; i += VECTOR_FLOATS) {
            int64_t place = i / TILE_COLUMNS * BLOCK_TILES * TILE_COLUMNS + i % TILE_COLUMNS;
            transform_square(outputs_to_points, pixels_at(dy, TILE_SIDE, pixels, i), points_at(points, place),
                             filters - i);
        }
    }
}

// The channels of x that a task transforms. A last strip that is narrower than a vector starts earlier, to fill one.
typedef struct Strip {
    int64_t first, count;
    int64_t overlap; // its first channels, which belong to the strip before and are left out of the products
} Strip;

static Strip strip_of(int64_t index, int64_t width, int64_t all) {
    int64_t first = vector_start(index * width, all);
    return (Strip){.first = first, .count = min64(width, all - first), .overlap = index * width - first};
}

// Transforms the points' sums, each [channels, filters], back into one layer of a strip of [channels, layers, taps, all
// the filters].
static void transform_sums(const ConvParams *params, Points sums, int64_t channels, int64_t filters, float *strip) {
    const int64_t all_filters = params->filters, channel_stride = window_taps(&params->window) * all_filters;
    for (int64_t channel = 0; channel < channels; channel++, sums.data += sums.tile_stride, strip += channel_stride) {
        for (int64_t i = 0; i < filters; i += VECTOR_FLOATS) {
            float taps[TAPS * VECTOR_FLOATS];
            transform_square(points_to_taps, strided_square(SPAN, sums.data + i, sums.point_stride),
                             strided_square(FILTER_SIDE, taps, VECTOR_FLOATS), VECTOR_FLOATS);
            for (int tap = 0; tap < TAPS; tap++)
                vec_store_upto(strip + tap * all_filters + i, vec_load(taps + tap * VECTOR_FLOATS), filters - i);
        }
    }
}

static void sum_part(const Conv *conv, int64_t part, int64_t task, float *taps, int thread) {
    const Plan *plan = conv->plan;
    const int64_t all_filters = conv->params->filters, layers = plan->x.tiling.layers;
    int64_t first_filter = task % plan->filter_strips * plan->strip_filters;
    int64_t filters = min64(plan->strip_filters, all_filters - first_filter);
    Strip channels = strip_of(task / plan->filter_strips, plan->strip_channels, conv->params->channels);
    Tiled x = plan->x, dy = plan->dy;
    x.data = conv->x + channels.first;
    dy.data = conv->y + first_filter;
    Points inputs = {cpu_thread_scratch(conv->cpu, thread), plan->x_stride, round_up(channels.count, VECTOR_FLOATS)};
    Points gradients = {inputs.data + POINTS * plan->x_stride, plan->dy_stride, narrowest_panel(filters)};
    Points sums = {gradients.data + POINTS * plan->dy_stride, plan->sums_stride, round_up(filters, VECTOR_FLOATS)};
    int64_t start = part * WINOGRAD_PART_TILES, end = min64(start + WINOGRAD_PART_TILES, x.tiling.tiles);
    // A layer's rows start a whole tile after those of the one before, and any rows between them go unused.
    const int64_t own_channels = channels.count - channels.overlap;
    const int64_t rows = (layers - 1) * inputs.tile_stride + own_channels;
    for (int64_t first = start; first < end; first += BLOCK_TILES) {
        int64_t tiles = min64(BLOCK_TILES, end - first);
        winograd_transform_inputs(&x, channels.count, first, tiles + layers - 1, inputs);
        transform_gradients(&dy, filters, first, tiles, gradients);
        const Upcoming next[] = {rows_under(&x, first + tiles, tiles, SPAN),
                                 rows_under(&dy, first + tiles, tiles, TILE_SIDE)};
        for (int64_t point = 0; point < POINTS; point++) {
            Matrix a = {inputs.data + point * inputs.point_stride + channels.overlap, 1, inputs.tile_stride};
            float *c = sums.data + point * sums.point_stride;
            Product product = {.rows = rows,
                               .columns = filters,
                               .depth = tiles,
                               .a = a,
                               .c = c,
                               .c_stride = sums.tile_stride,
                               .continues = first > start,
                               .upcoming = share_of_point(next, point)};
            gemm_packed(&product, (Packed){gradients.data + point * gradients.point_stride, BLOCK_TILES * TILE_COLUMNS,
                                           gradients.tile_stride});
        }
    }
    taps += (channels.first + channels.overlap) * layers * TAPS * all_filters + first_filter;
    for (int64_t layer = 0; layer < layers; layer++, sums.data += inputs.tile_stride * sums.tile_stride)
        transform_sums(conv->params, sums, own_channels, filters, taps + layer * TAPS * all_filters);
}

static void plan_strips(const ConvParams *params, Plan *plan, int64_t widest) {
    plan->strip_channels = strip_width(params->channels, widest, WIDEST_VECTOR_FLOATS);
    plan->strip_filters = strip_width(params->filters, widest, WIDEST_VECTOR_FLOATS);
    plan->filter_strips = divide_up(params->filters, plan->strip_filters);
    plan->parts.tasks = divide_up(params->channels, plan->strip_channels) * plan->filter_strips;
}

static Error *prepare(Conv *conv) {
    const ConvParams *params = conv->params;
    Plan *plan = conv->plan = ARENA_NEW(&conv->cpu->arena, Plan, 1);
    plan->x = tiled_images(conv, /* is_x = */ true);
    plan->dy = tiled_images(conv, /* is_x = */ false);
    plan->x.outside = plan->dy.outside = ARENA_NEW(&conv->cpu->arena, float, WIDEST_STRIP);
    const int64_t tiles = plan->x.tiling.tiles, layers = plan->x.tiling.layers;
    plan->parts =
        (GradientParts){.task = sum_part, .count = divide_up(tiles, WINOGRAD_PART_TILES), .is_transposed = true};
    plan_strips(params, plan, WIDEST_STRIP);
    // Narrower strips repeat more of the transforms, so they are only for threads that would have nothing to do.
    if (plan->parts.count * plan->parts.tasks < conv->cpu->threads) plan_strips(params, plan, WIDEST_STRIP / 2);
    gradient_parts_plan(conv, &plan->parts);
    const int64_t tile_stride = round_up(plan->strip_channels, VECTOR_FLOATS);
    plan->x_stride = round_to_odd_lines((BLOCK_TILES + layers - 1) * tile_stride);
    plan->dy_stride =
        round_to_odd_lines(BLOCK_TILES * round_up(plan->strip_filters, narrowest_panel(plan->strip_filters)));
    plan->sums_stride = round_to_odd_lines(layers * tile_stride * round_up(plan->strip_filters, VECTOR_FLOATS));
    int64_t per_thread = POINTS * (plan->x_stride + plan->dy_stride + plan->sums_stride);
    return cpu_reserve_scratch(conv->cpu, per_thread * (int64_t)sizeof(float),
                               gradient_parts_floats(conv, &plan->parts) * (int64_t)sizeof(float));
}

static void run(const Conv *conv) { gradient_parts_run(conv, &((const Plan *)conv->plan)->parts); }

const ConvMethod winograd_weight_gradient = {.name = "winograd", .prepare = prepare, .run = run};
