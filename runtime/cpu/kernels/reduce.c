// For each outer index, x is a matrix [reduced, inner] whose rows are to be combined into one. The matrix is cut into
// blocks of rows and strips of columns. Each block is reduced in float32, and then the blocks' results are combined in
// order, in float64.
//
// Narrow rows are joined: several are read as one wide row, so that every shape runs on whole vectors.
#include "runtime/kernels/reduce.h"

#include "runtime/cpu/kernels/families.h"
#include "runtime/cpu/kernels/vector.h"

enum {
    NARROW = 64,         // rows are joined until they are wider than this
    STRIP_COLUMNS = 512, // at most
    FEWEST_ROWS = 64,    // in a block
};

// The outputs of REDUCE_MOMENTS.
enum { MEAN = REDUCE_OUTPUT_FIRST, VARIANCE = REDUCE_OUTPUT_SECOND };

typedef struct Reduction {
    int64_t joined; // rows read as one; a power of two
    int64_t block_rows, blocks, strips, parts_per_task;
} Reduction;

// One block of one strip of one outer index.
typedef struct Part {
    const float *x, *other; // `other` is x too, except in REDUCE_CENTERED_DOT
    int64_t count;          // elements from the first to the last, including those of other strips between them
    int64_t columns, width; // of a real row, and of a joined one
    int64_t stride;         // from one joined row to the next
} Part;

// With room for a last vector to overrun.
typedef float Row[STRIP_COLUMNS + VECTOR_FLOATS];

ALWAYS_INLINE float identity_of(ReduceKind kind) {
    if (kind == REDUCE_MAX) return -INFINITY;
    if (kind == REDUCE_MIN) return INFINITY;
    return kind == REDUCE_PRODUCT ? 1.F : 0.F;
}

ALWAYS_INLINE Vec combine(ReduceKind kind, Vec a, Vec b) {
    if (kind == REDUCE_MAX) return vec_max(a, b);
    if (kind == REDUCE_MIN) return vec_min(a, b);
    return kind == REDUCE_PRODUCT ? a * b : a + b;
}

static void fill(float *row, int64_t count, float value) {
    for (int64_t i = 0; i < count; i += VECTOR_FLOATS) vec_store(row + i, vec_all(value));
}

// Combines the two halves of a joined row, again and again, until one real row is left.
ALWAYS_INLINE void unjoin(ReduceKind kind, const Part *part, float *row) {
    for (int64_t half = part->width / 2; half >= part->columns; half /= 2)
        for (int64_t i = 0; i < half; i += VECTOR_FLOATS)
            vec_store_upto(row + i, combine(kind, vec_load(row + i), vec_load(row + half + i)), half - i);
}

ALWAYS_INLINE void combine_rows(ReduceKind kind, Part part, float *restrict result) {
    fill(result, part.width, identity_of(kind));
    for (int64_t at = 0; at < part.count; at += part.stride) {
        for (int64_t i = 0, width = min64(part.width, part.count - at); i < width; i += VECTOR_FLOATS) {
            Vec x = vec_load_or(part.x + at + i, width - i, identity_of(kind));
            vec_store(result + i, combine(kind, vec_load(result + i), x));
        }
    }
    unjoin(kind, &part, result);
}

// With centered = other - center: the sums of x, and of x * centered. With `squares`, the second sums are instead of
// centered * centered, and the first are zero.
ALWAYS_INLINE void centered_sums(Part part, const float *centers, bool squares, float *restrict sums,
                                 float *restrict products) {
    Row center;
    fill(center, part.width, 0);
    for (int64_t i = 0; i < part.width; i += part.columns)
        memcpy(center + i, centers, (size_t)part.columns * sizeof(float));
    fill(sums, part.width, 0);
    fill(products, part.width, 0);
    for (int64_t at = 0; at < part.count; at += part.stride) {
        for (int64_t i = 0, width = min64(part.width, part.count - at); i < width; i += VECTOR_FLOATS) {
            Vec centered = vec_only(vec_load_upto(part.other + at + i, width - i) - vec_load(center + i), width - i, 0);
            Vec factor = squares ? centered : vec_load_upto(part.x + at + i, width - i);
            if (!squares) vec_store(sums + i, vec_load(sums + i) + factor);
            vec_store(products + i, vec_fma(factor, centered, vec_load(products + i)));
        }
    }
    unjoin(REDUCE_SUM, &part, sums);
    unjoin(REDUCE_SUM, &part, products);
}

// For moments, a part's results are its mean and its sum of squares about that mean.
static void reduce_part(const CpuLaunch *launch, Part part, int64_t rows, int64_t result_at,
                        Row results[REDUCE_MAX_OUTPUTS]) {
    Row unused;
    float *first = results[REDUCE_OUTPUT_FIRST], *second = results[REDUCE_OUTPUT_SECOND];
    switch (((const ReduceParams *)launch->params)->kind) {
    case REDUCE_SUM: combine_rows(REDUCE_SUM, part, first); break;
    case REDUCE_PRODUCT: combine_rows(REDUCE_PRODUCT, part, first); break;
    case REDUCE_MAX: combine_rows(REDUCE_MAX, part, first); break;
    case REDUCE_MIN: combine_rows(REDUCE_MIN, part, first); break;
    case REDUCE_MOMENTS:
        combine_rows(REDUCE_SUM, part, first);
        for (int64_t i = 0; i < part.columns; i += VECTOR_FLOATS)
            vec_store(first + i, vec_load(first + i) / (float)rows);
        centered_sums(part, first, true, unused, second);
        break;
    case REDUCE_CENTERED_DOT:
        centered_sums(part, floats_at(launch, REDUCE_INPUT_CENTER, result_at), false, first, second);
        break;
    }
}

// The parts' results as [outer, blocks, inner]. With one block they are the outputs.
static float *part_results(const CpuLaunch *launch, int output) {
    const ReduceParams *params = launch->params;
    const Reduction *plan = launch->state;
    if (plan->blocks == 1) return launch->data[output_operand(launch, output)];
    return (float *)launch->cpu->shared_scratch.data + output * params->outer * plan->blocks * params->inner;
}

static void parts_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    const ReduceParams *params = launch->params;
    const Reduction *plan = launch->state;
    int64_t end = min64(params->outer * plan->blocks * plan->strips, (task + 1) * plan->parts_per_task);
    for (int64_t index = task * plan->parts_per_task; index < end; index++) {
        int64_t column = index % plan->strips * STRIP_COLUMNS, block = index / plan->strips % plan->blocks;
        int64_t outer = index / plan->strips / plan->blocks, columns = min64(STRIP_COLUMNS, params->inner - column);
        int64_t row = block * plan->block_rows, rows = min64(plan->block_rows, params->reduced - row);
        int64_t first = (outer * params->reduced + row) * params->inner + column;
        int other = params->kind == REDUCE_CENTERED_DOT ? REDUCE_INPUT_OTHER : REDUCE_INPUT_X;
        Part part = {.x = floats_at(launch, REDUCE_INPUT_X, first),
                     .other = floats_at(launch, other, first),
                     .count = (rows - 1) * params->inner + columns,
                     .columns = columns,
                     .width = columns * plan->joined,
                     .stride = params->inner * plan->joined};
        Row results[REDUCE_MAX_OUTPUTS];
        reduce_part(launch, part, rows, outer * params->inner + column, results);
        if (params->kind == REDUCE_MOMENTS && plan->blocks == 1)
            for (int64_t i = 0; i < columns; i += VECTOR_FLOATS)
                vec_store(results[VARIANCE] + i, vec_load(results[VARIANCE] + i) / (float)rows);
        for (int i = 0; i < launch->output_count; i++)
            memcpy(part_results(launch, i) + (outer * plan->blocks + block) * params->inner + column, results[i],
                   (size_t)columns * sizeof(float));
    }
}

static double combine_doubles(ReduceKind kind, double a, double b) {
    if (kind == REDUCE_MAX) return a > b || isnan(a) ? a : b;
    if (kind == REDUCE_MIN) return a < b || isnan(a) ? a : b;
    return kind == REDUCE_PRODUCT ? a * b : a + b;
}

// Combines the blocks of one strip of one outer index.
static void blocks_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    const ReduceParams *params = launch->params;
    const Reduction *plan = launch->state;
    int64_t outer = task / plan->strips, column = task % plan->strips * STRIP_COLUMNS;
    int64_t columns = min64(STRIP_COLUMNS, params->inner - column),
            first = outer * plan->blocks * params->inner + column;
    const ReduceKind kind = params->kind;
    double totals[REDUCE_MAX_OUTPUTS][STRIP_COLUMNS];
    for (int output = 0; output < launch->output_count; output++) {
        double *total = totals[output];
        for (int64_t i = 0; i < columns; i++) total[i] = identity_of(kind);
        for (int64_t block = 0; block < plan->blocks; block++) {
            int64_t at = first + block * params->inner;
            const float *part = part_results(launch, output) + at, *means = part_results(launch, MEAN) + at;
            double all_rows = (double)params->reduced;
            double share = (double)min64(plan->block_rows, params->reduced - block * plan->block_rows) / all_rows;
            if (kind != REDUCE_MOMENTS)
                for (int64_t i = 0; i < columns; i++) total[i] = combine_doubles(kind, total[i], part[i]);
            else if (output == MEAN)
                for (int64_t i = 0; i < columns; i++) total[i] += share * part[i];
            else // the variance within the block, and that of its mean about the overall mean
                for (int64_t i = 0; i < columns; i++)
                    total[i] +=
                        part[i] / all_rows + share * (means[i] - totals[MEAN][i]) * (means[i] - totals[MEAN][i]);
        }
        float *result = (float *)launch->data[output_operand(launch, output)] + outer * params->inner + column;
        for (int64_t i = 0; i < columns; i++) result[i] = (float)total[i];
    }
}

static int64_t integer_identity_of(ReduceKind kind) {
    if (kind == REDUCE_MAX) return INT64_MIN;
    if (kind == REDUCE_MIN) return INT64_MAX;
    return kind == REDUCE_PRODUCT ? 1 : 0;
}

// Sums and products are unsigned, so that an overflow wraps.
static int64_t combine_integers(ReduceKind kind, int64_t a, int64_t b) {
    if (kind == REDUCE_MAX) return max64(a, b);
    if (kind == REDUCE_MIN) return min64(a, b);
    return (int64_t)(kind == REDUCE_SUM ? (uint64_t)a + (uint64_t)b : (uint64_t)a * (uint64_t)b);
}

static void reduce_integers(const ReduceParams *params, const int64_t *x, int64_t *y) {
    ReduceKind kind = params->kind;
    int64_t identity = integer_identity_of(kind);
    for (int64_t outer = 0; outer < params->outer; outer++, y += params->inner) {
        for (int64_t i = 0; i < params->inner; i++) y[i] = identity;
        for (int64_t row = 0; row < params->reduced; row++, x += params->inner)
            for (int64_t i = 0; i < params->inner; i++) y[i] = combine_integers(kind, y[i], x[i]);
    }
}

static Error *prepare_reduce(CpuLaunch *launch) {
    const ReduceParams *params = launch->params;
    Reduction *plan = launch->state = ARENA_NEW(&launch->cpu->arena, Reduction, 1);
    int64_t columns = min64(params->inner, STRIP_COLUMNS);
    // Twice as many rows are joined only while that leaves at least two joined rows.
    plan->joined = 1;
    while (plan->joined * params->inner <= NARROW && 4 * plan->joined <= params->reduced) plan->joined *= 2;
    plan->block_rows = round_up(max64(FEWEST_ROWS, rows_per_task(columns)), plan->joined);
    plan->blocks = max64(divide_up(params->reduced, plan->block_rows), 1);
    plan->strips = divide_up(params->inner, STRIP_COLUMNS);
    plan->parts_per_task = rows_per_task(min64(plan->block_rows, params->reduced) * columns);
    int64_t partials = plan->blocks > 1 ? launch->output_count * params->outer * plan->blocks * params->inner : 0;
    return cpu_reserve_scratch(launch->cpu, 0, partials * (int64_t)sizeof(float));
}

static void run_reduce(const CpuLaunch *launch) {
    const ReduceParams *params = launch->params;
    const Reduction *plan = launch->state;
    if (launch->views[REDUCE_INPUT_X].dtype == DTYPE_I64) {
        reduce_integers(params, launch->data[REDUCE_INPUT_X],
                        launch->data[output_operand(launch, REDUCE_OUTPUT_FIRST)]);
        return;
    }
    int64_t strips = params->outer * plan->strips;
    pool_run(launch->cpu->pool, divide_up(strips * plan->blocks, plan->parts_per_task), parts_task, launch);
    if (plan->blocks > 1) pool_run(launch->cpu->pool, strips, blocks_task, launch);
}

const CpuKernel KERNEL_FAMILY(reduce)[] = {
    {.name = "Reduce", .prepare = prepare_reduce, .run = run_reduce},
    {0},
};
