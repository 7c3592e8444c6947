// Convolution as a matrix product, for a block of output pixels at a time.
//
// An output pixel's patch is the inputs under its window, as one row [taps, channels]. im2col copies the patches out of
// the image, and col2im adds them back into it. With a prime for a transpose:
//
//     y = im2col(x) w        dx = col2im(dy w')        dw = im2col(x)' dy
#include "runtime/cpu/kernels/conv.h"
#include "runtime/cpu/kernels/window_walk.h"

enum {
    BLOCK_PIXELS = 16 * TILE_ROWS,
    STRIP_FLOATS = 64 * 1024, // of a weight gradient: what one task keeps adding to
};

typedef struct Plan {
    WindowCut cut;
    int64_t taps;
    GradientParts parts; // the other directions take all channels as one strip
    int64_t patch_stride;
    int64_t depth, columns; // of one group's packed weights
} Plan;

// Some channels of a piece's input, and their patches.
typedef struct Patches {
    Walk walk;
    float *image;
    float *rows; // a block of patches, in the thread's scratch
    int64_t channels, pixel_stride, row_stride;
} Patches;

static GradientParts plan_parts(const Conv *conv, int64_t count) {
    const ConvParams *params = conv->params;
    int64_t weights = window_taps(&params->window) * params->channels * params->filters;
    int64_t strips = conv->direction == CONV_WEIGHT_GRADIENT ? divide_up(weights, STRIP_FLOATS) : 1;
    int64_t channels = min64(round_up(divide_up(params->channels, strips), LINE_FLOATS), params->channels);
    return (GradientParts){.count = count, .strip_channels = channels, .strips = divide_up(params->channels, channels)};
}

static Error *prepare(Conv *conv) {
    const ConvParams *params = conv->params;
    Plan *plan = conv->plan = ARENA_NEW(&conv->cpu->arena, Plan, 1);
    *plan = (Plan){.cut = conv_cut(conv), .taps = window_taps(&params->window)};
    plan->parts = plan_parts(conv, plan->cut.count);
    plan->patch_stride = round_to_odd_lines(plan->taps * plan->parts.strip_channels + VECTOR_FLOATS);
    plan->depth = conv->direction == CONV_FORWARD ? plan->taps * params->channels : params->filters;
    plan->columns = conv->direction == CONV_FORWARD ? params->filters : plan->taps * params->channels;
    int64_t shared = conv->direction == CONV_WEIGHT_GRADIENT
                         ? gradient_parts_floats(conv, &plan->parts)
                         : params->groups * packed_floats(plan->depth, plan->columns);
    int64_t per_thread = BLOCK_PIXELS * plan->patch_stride + packed_floats(BLOCK_PIXELS, params->filters);
    return cpu_reserve_scratch(conv->cpu, per_thread * (int64_t)sizeof(float), shared * (int64_t)sizeof(float));
}

typedef enum Move { IM2COL, COL2IM } Move;

// Moves `count` contiguous floats. im2col writes whole vectors: the zeros past the last float are overwritten by the
// next run, or stand for padding.
ALWAYS_INLINE void move_run(Move move, float *image, float *patch, int64_t count) {
    for (int64_t i = 0; i < count; i += VECTOR_FLOATS) {
        Vec x = vec_load_upto(image + i, count - i);
        if (move == COL2IM)
            vec_store_upto(image + i, x + vec_load(patch + i), count - i);
        else
            vec_store(patch + i, x);
    }
}

// For the next `count` output pixels.
ALWAYS_INLINE void move_patches(Move move, Patches *patches, int64_t count) {
    const Window window = *patches->walk.window; // local copies, which the compiler need not reload after each store
    Patches p = *patches;
    p.walk.window = &window;
    const int64_t tap_stride = window.axes[2].dilation * p.pixel_stride;
    for (float *patch = p.rows; count > 0; count--, patch += p.row_stride, walk_advance(&p.walk)) {
        if (move == IM2COL && !walk_is_inside(&p.walk)) memset(patch, 0, (size_t)p.row_stride * sizeof *patch);
        for (TapRow row = first_tap_row(&p.walk); row.count > 0; row = next_tap_row(&p.walk, row)) {
            float *pixels = p.image + row.pixel * p.pixel_stride, *taps = patch + row.tap * p.channels;
            if (tap_stride == p.channels) // the row's pixels are contiguous
                move_run(move, pixels, taps, row.count * p.channels);
            else
                for (int64_t i = 0; i < row.count; i++)
                    move_run(move, pixels + i * tap_stride, taps + i * p.channels, p.channels);
        }
    }
    p.walk.window = patches->walk.window;
    patches->walk = p.walk;
}

static void im2col(Patches *patches, int64_t count) { move_patches(IM2COL, patches, count); }
static void col2im(Patches *patches, int64_t count) { move_patches(COL2IM, patches, count); }

static Patches patches_of(const Conv *conv, const WindowPiece *piece, int64_t group, int64_t strip, int thread) {
    const ConvParams *params = conv->params;
    const Plan *plan = conv->plan;
    int64_t pixel_stride = params->groups * params->channels, first = strip * plan->parts.strip_channels;
    return (Patches){.walk = walk_start(&piece->window),
                     .image = conv->x + piece->first_input * pixel_stride + group * params->channels + first,
                     .rows = cpu_thread_scratch(conv->cpu, thread),
                     .channels = min64(plan->parts.strip_channels, params->channels - first),
                     .pixel_stride = pixel_stride,
                     .row_stride = plan->patch_stride};
}

// One group's channels of y, with a row for each output pixel from that one on.
static Matrix outputs_from(const Conv *conv, int64_t pixel, int64_t group) {
    const ConvParams *params = conv->params;
    return matrix_from((Matrix){conv->y, params->groups * params->filters, 1}, pixel, group * params->filters);
}

static Packed packed_weights(const Conv *conv, int64_t group) {
    const Plan *plan = conv->plan;
    const float *all = conv->cpu->shared_scratch.data;
    return (Packed){all + group * packed_floats(plan->depth, plan->columns), plan->depth * TILE_COLUMNS};
}

// Packs one panel of one group's weights: of [taps, channels] by [filters] for y, and of its transpose for dx.
static void pack_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Conv *conv = context;
    const Plan *plan = conv->plan;
    const int64_t channels = conv->params->channels, taps = plan->taps, filter_stride = channels * taps;
    int64_t panels = divide_up(plan->columns, TILE_COLUMNS), first = task % panels * TILE_COLUMNS;
    int64_t columns = min64(TILE_COLUMNS, plan->columns - first);
    const float *w = conv->w + task / panels * conv->params->filters * filter_stride;
    float *panel = (float *)conv->cpu->shared_scratch.data + task * plan->depth * TILE_COLUMNS;
    if (conv->direction == CONV_FORWARD) {
        for (int64_t tap = 0; tap < taps; tap++)
            gemm_pack((Matrix){w + first * filter_stride + tap, taps, filter_stride}, channels, columns,
                      panel + tap * channels * TILE_COLUMNS);
        return;
    }
    int64_t sources[TILE_COLUMNS]; // where each column is in a filter, which is [channels, taps]
    for (int64_t j = 0; j < columns; j++) sources[j] = (first + j) % channels * taps + (first + j) / channels;
    for (int64_t filter = 0; filter < plan->depth; filter++, w += filter_stride, panel += TILE_COLUMNS)
        for (int64_t j = 0; j < TILE_COLUMNS; j++) panel[j] = j < columns ? w[sources[j]] : 0;
}

static void forward_task(const void *context, int64_t task, int thread) {
    const Conv *conv = context;
    const Plan *plan = conv->plan;
    WindowPiece piece = window_piece(&plan->cut, task);
    for (int64_t group = 0; group < conv->params->groups; group++) {
        Patches patches = patches_of(conv, &piece, group, 0, thread);
        for (int64_t done = 0, all = window_outputs(&piece.window); done < all; done += BLOCK_PIXELS) {
            Matrix y = outputs_from(conv, piece.first_output + done, group);
            Matrix rows = {patches.rows, patches.row_stride, 1};
            int64_t pixels = min64(BLOCK_PIXELS, all - done);
            im2col(&patches, pixels);
            Product product = {.rows = pixels,
                               .columns = plan->columns,
                               .depth = plan->depth,
                               .a = rows,
                               .c = (float *)y.data,
                               .c_stride = y.row_stride};
            gemm_in_blocks(&product, packed_weights(conv, group));
        }
    }
}

static void input_gradient_task(const void *context, int64_t task, int thread) {
    const Conv *conv = context;
    const Plan *plan = conv->plan;
    WindowPiece piece = window_piece(&plan->cut, task);
    for (int64_t group = 0; group < conv->params->groups; group++) {
        Patches patches = patches_of(conv, &piece, group, 0, thread);
        if (group == 0) // clears the channels of every group
            memset(patches.image, 0, (size_t)(window_inputs(&piece.window) * patches.pixel_stride) * sizeof(float));
        for (int64_t done = 0, all = window_outputs(&piece.window); done < all; done += BLOCK_PIXELS) {
            Matrix dy = outputs_from(conv, piece.first_output + done, group);
            int64_t pixels = min64(BLOCK_PIXELS, all - done);
            Product product = {.rows = pixels,
                               .columns = plan->columns,
                               .depth = plan->depth,
                               .a = dy,
                               .c = patches.rows,
                               .c_stride = patches.row_stride};
            gemm_in_blocks(&product, packed_weights(conv, group));
            col2im(&patches, pixels);
        }
    }
}

static void weight_gradient_task(const void *context, int64_t task, int thread) {
    const Conv *conv = context;
    const Plan *plan = conv->plan;
    const int64_t groups = conv->params->groups, filters = conv->params->filters, strips = plan->parts.strips;
    int64_t strip = task % strips, group = task / strips % groups, index = task / strips / groups;
    WindowPiece piece = window_piece(&plan->cut, index);
    Patches patches = patches_of(conv, &piece, group, strip, thread);
    Product product = {.rows = plan->taps * patches.channels,
                       .columns = filters,
                       .a = {patches.rows, 1, patches.row_stride},
                       .c = gradient_parts_strip(conv, &plan->parts, index, group, strip),
                       .c_stride = filters};
    float *packed = patches.rows + BLOCK_PIXELS * patches.row_stride;
    for (int64_t done = 0, all = window_outputs(&piece.window); done < all; done += BLOCK_PIXELS) {
        product.depth = min64(BLOCK_PIXELS, all - done);
        product.adds = done > 0;
        im2col(&patches, product.depth);
        Matrix dy = outputs_from(conv, piece.first_output + done, group);
        gemm_in_blocks(&product, gemm_pack(dy, product.depth, filters, packed));
    }
}

static void run(const Conv *conv) {
    const Plan *plan = conv->plan;
    Cpu *cpu = conv->cpu;
    int64_t groups = conv->params->groups, pieces = plan->cut.count;
    if (conv->direction == CONV_WEIGHT_GRADIENT) {
        pool_run(cpu->pool, pieces * groups * plan->parts.strips, weight_gradient_task, conv);
        gradient_parts_finish(conv, &plan->parts);
    } else {
        pool_run(cpu->pool, groups * divide_up(plan->columns, TILE_COLUMNS), pack_task, conv);
        pool_run(cpu->pool, pieces, conv->direction == CONV_FORWARD ? forward_task : input_gradient_task, conv);
    }
}

const ConvMethod im2col_conv = {.name = "im2col", .prepare = prepare, .run = run};
