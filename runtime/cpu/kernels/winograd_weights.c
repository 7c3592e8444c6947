// Winograd's weight gradient: G'(the sum over tiles of (B'x) * (A dy)), in the notation of winograd_transforms.h.
//
// The tiles are divided into parts, and the channels and the filters into ranges called strips. A task sums over one
// part, for one strip of channels and one of filters.
#include "runtime/cpu/kernels/winograd.h"

enum {
    BLOCK_TILES = 64,
    STRIP = 64,       // channels or filters, at most
    PART_TILES = 128, // at least, to repay the transform of its sums
    MOST_PARTS = 16,
};

typedef struct Plan {
    Tiled x, dy;
    GradientParts parts;
    int64_t tiles, part_tiles;
    int64_t strip_filters, filter_strips;
    int64_t x_stride, dy_stride, sums_stride; // from one point to the next
} Plan;

// For about equal strips of whole vectors, at most STRIP wide.
static int64_t strip_width(int64_t all) {
    int64_t width = round_up(divide_up(all, divide_up(all, STRIP)), FEWEST_CHANNELS);
    return min64(width, all);
}

static Error *prepare(Conv *conv) {
    const ConvParams *params = conv->params;
    if (!winograd_pays(params)) return NULL;
    const WindowAxis *down = &params->window.axes[1], *across = &params->window.axes[2];
    const int64_t tiles_down = tiles_along(down->output), tiles_across = tiles_along(across->output);
    Plan *plan = conv->plan = ARENA_NEW(&conv->cpu->arena, Plan, 1);
    plan->x = (Tiled){.height = down->input,
                      .width = across->input,
                      .pixel_stride = params->channels,
                      .above = down->padding,
                      .before = across->padding};
    plan->dy = (Tiled){.height = down->output, .width = across->output, .pixel_stride = params->filters};
    plan->x.tiles_down = plan->dy.tiles_down = tiles_down;
    plan->x.tiles_across = plan->dy.tiles_across = tiles_across;
    plan->x.outside = plan->dy.outside = ARENA_NEW(&conv->cpu->arena, float, STRIP);
    plan->tiles = params->window.batch * tiles_down * tiles_across;
    plan->part_tiles = divide_up(plan->tiles, min64(max64(plan->tiles / PART_TILES, 1), MOST_PARTS));
    int64_t channels = strip_width(params->channels);
    plan->parts = (GradientParts){.count = divide_up(plan->tiles, plan->part_tiles),
                                  .strip_channels = channels,
                                  .strips = divide_up(params->channels, channels)};
    plan->strip_filters = strip_width(params->filters);
    plan->filter_strips = divide_up(params->filters, plan->strip_filters);
    plan->x_stride = round_to_odd_lines(BLOCK_TILES * round_up(channels, VECTOR_FLOATS));
    plan->dy_stride = round_to_odd_lines(packed_floats(BLOCK_TILES, plan->strip_filters));
    plan->sums_stride = round_to_odd_lines(channels * round_up(plan->strip_filters, VECTOR_FLOATS));
    int64_t per_thread = POINTS * (plan->x_stride + plan->dy_stride + plan->sums_stride);
    return cpu_reserve_scratch(conv->cpu, per_thread * (int64_t)sizeof(float),
                               gradient_parts_floats(conv, &plan->parts) * (int64_t)sizeof(float));
}

// Transforms dy, and writes each point's matrix already packed.
static void transform_gradients(const Tiled *dy, int64_t filters, int64_t first_tile, int64_t tiles, Points points) {
    for (int64_t tile = 0; tile < tiles; tile++, points.data += points.tile_stride) {
        float *pixels[TILE_SIDE * TILE_SIDE];
        find_pixels(dy, first_tile + tile, TILE_SIDE, pixels);
        for (int64_t i = 0; i < filters; i += VECTOR_FLOATS) {
            float *to = points.data + i / TILE_COLUMNS * BLOCK_TILES * TILE_COLUMNS + i % TILE_COLUMNS;
            transform_square(outputs_to_points, scattered_square(TILE_SIDE, pixels, i),
                             strided_square(SPAN, to, points.point_stride), filters - i);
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

// Transforms the points' sums, each [channels, filters], back into taps, in one strip of the GradientParts.
static void transform_sums(Points sums, int64_t channels, int64_t filters, float *strip, int64_t all_filters) {
    for (int64_t channel = 0; channel < channels; channel++, sums.data += sums.tile_stride, strip += all_filters) {
        for (int64_t i = 0; i < filters; i += VECTOR_FLOATS) {
            float taps[TAPS * VECTOR_FLOATS];
            transform_square(points_to_taps, strided_square(SPAN, sums.data + i, sums.point_stride),
                             strided_square(FILTER_SIDE, taps, VECTOR_FLOATS), VECTOR_FLOATS);
            for (int tap = 0; tap < TAPS; tap++)
                vec_store_upto(strip + tap * channels * all_filters + i, vec_load(taps + tap * VECTOR_FLOATS),
                               filters - i);
        }
    }
}

static void part_task(const void *context, int64_t task, int thread) {
    const Conv *conv = context;
    const Plan *plan = conv->plan;
    const int64_t all_filters = conv->params->filters;
    int64_t first_filter = task % plan->filter_strips * plan->strip_filters;
    int64_t filters = min64(plan->strip_filters, all_filters - first_filter);
    int64_t strip = task / plan->filter_strips % plan->parts.strips;
    int64_t part = task / plan->filter_strips / plan->parts.strips;
    Strip channels = strip_of(strip, plan->parts.strip_channels, conv->params->channels);
    Tiled x = plan->x, dy = plan->dy;
    x.data = conv->x + channels.first;
    dy.data = conv->y + first_filter;
    Points inputs = {cpu_thread_scratch(conv->cpu, thread), plan->x_stride, round_up(channels.count, VECTOR_FLOATS)};
    Points gradients = {inputs.data + POINTS * plan->x_stride, plan->dy_stride, TILE_COLUMNS};
    Points sums = {gradients.data + POINTS * plan->dy_stride, plan->sums_stride, round_up(filters, VECTOR_FLOATS)};
    int64_t start = part * plan->part_tiles, end = min64(start + plan->part_tiles, plan->tiles);
    int64_t rows = channels.count - channels.overlap;
    for (int64_t first = start; first < end; first += BLOCK_TILES) {
        int64_t tiles = min64(BLOCK_TILES, end - first);
        winograd_transform_inputs(&x, channels.count, first, tiles, inputs);
        transform_gradients(&dy, filters, first, tiles, gradients);
        for (int64_t point = 0; point < POINTS; point++) {
            Matrix a = {inputs.data + point * inputs.point_stride + channels.overlap, 1, inputs.tile_stride};
            float *c = sums.data + point * sums.point_stride;
            Product product = {.rows = rows,
                               .columns = filters,
                               .depth = tiles,
                               .a = a,
                               .c = c,
                               .c_stride = sums.tile_stride,
                               .adds = first > start};
            gemm_packed(&product,
                        (Packed){gradients.data + point * gradients.point_stride, BLOCK_TILES * TILE_COLUMNS});
        }
    }
    transform_sums(sums, rows, filters, gradient_parts_strip(conv, &plan->parts, part, 0, strip) + first_filter,
                   all_filters);
}

static void run(const Conv *conv) {
    const Plan *plan = conv->plan;
    pool_run(conv->cpu->pool, plan->parts.count * plan->parts.strips * plan->filter_strips, part_task, conv);
    gradient_parts_finish(conv, &plan->parts);
}

const ConvMethod winograd_weight_gradient = {.name = "winograd", .prepare = prepare, .run = run};
