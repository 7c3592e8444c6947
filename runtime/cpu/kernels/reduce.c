// Reductions in two rounds: fixed blocks of rows in float32, then the blocks in order in float64.
//
// Narrow rows are read several at a time, as one wide row, so that every shape runs on whole vectors.
#include "runtime/kernels/reduce.h"

#include "runtime/cpu/kernels/families.h"
#include "runtime/cpu/kernels/vector.h"

enum { NARROW = 64, WIDEST = 512, FEWEST_ROWS = 64 };

// A part is one block of rows of one strip of columns of one outer index.
typedef struct Reduction {
    int64_t joined; // rows read as one; a power of two
    int64_t block_rows, blocks, strips, parts_per_task;
} Reduction;

typedef struct Part {
    const float *a, *b;
    int64_t count;          // elements from the first to the last, gaps included
    int64_t columns, width; // of a real row, and of a joined one
    int64_t stride;
} Part;

typedef float Row[WIDEST + LANES];

ALWAYS_INLINE float identity_of(ReduceKind kind) {
    return kind == REDUCE_MAX ? -INFINITY : kind == REDUCE_MIN ? INFINITY : kind == REDUCE_PRODUCT ? 1.F : 0.F;
}

ALWAYS_INLINE Vec combine(ReduceKind kind, Vec a, Vec b) {
    if (kind == REDUCE_MAX) return vec_max(a, b);
    return kind == REDUCE_MIN ? vec_min(a, b) : kind == REDUCE_PRODUCT ? a * b : a + b;
}

static void fill(float *row, int64_t count, float value) {
    for (int64_t i = 0; i < count; i += LANES) vec_store(row + i, vec_all(value));
}

ALWAYS_INLINE void unjoin(ReduceKind kind, const Part *part, float *row) {
    for (int64_t half = part->width / 2; half >= part->columns; half /= 2)
        for (int64_t i = 0; i < half; i += LANES)
            vec_store_upto(row + i, combine(kind, vec_load(row + i), vec_load(row + half + i)), half - i);
}

ALWAYS_INLINE void combine_rows(ReduceKind kind, Part part, float *restrict result) {
    fill(result, part.width, identity_of(kind));
    for (int64_t at = 0; at < part.count; at += part.stride) {
        for (int64_t i = 0, width = min64(part.width, part.count - at); i < width; i += LANES) {
            Vec x = vec_load_or(part.a + at + i, width - i, identity_of(kind));
            vec_store(result + i, combine(kind, vec_load(result + i), x));
        }
    }
    unjoin(kind, &part, result);
}

// With u = a, or a - center where `centers_a`: the sums of u and of u * (b - center).
ALWAYS_INLINE void centered_sums(Part part, const float *centers, bool centers_a, float *restrict sums,
                                 float *restrict products) {
    Row center;
    fill(center, part.width, 0);
    for (int64_t i = 0; i < part.width; i += part.columns)
        memcpy(center + i, centers, (size_t)part.columns * sizeof(float));
    fill(sums, part.width, 0);
    fill(products, part.width, 0);
    for (int64_t at = 0; at < part.count; at += part.stride) {
        for (int64_t i = 0, width = min64(part.width, part.count - at); i < width; i += LANES) {
            Vec b = vec_only(vec_load_upto(part.b + at + i, width - i) - vec_load(center + i), width - i, 0);
            Vec u = centers_a ? b : vec_load_upto(part.a + at + i, width - i);
            if (!centers_a) vec_store(sums + i, vec_load(sums + i) + u);
            vec_store(products + i, vec_fma(u, b, vec_load(products + i)));
        }
    }
    unjoin(REDUCE_SUM, &part, sums);
    unjoin(REDUCE_SUM, &part, products);
}

// For moments, a part's results are its mean and its sum of squares about that mean.
static void reduce_part(const CpuLaunch *launch, Part part, int64_t rows, int64_t result_at, Row results[2]) {
    Row unused;
    switch (((const ReduceParams *)launch->params)->kind) {
    case REDUCE_SUM: combine_rows(REDUCE_SUM, part, results[0]); break;
    case REDUCE_PRODUCT: combine_rows(REDUCE_PRODUCT, part, results[0]); break;
    case REDUCE_MAX: combine_rows(REDUCE_MAX, part, results[0]); break;
    case REDUCE_MIN: combine_rows(REDUCE_MIN, part, results[0]); break;
    case REDUCE_MOMENTS:
        combine_rows(REDUCE_SUM, part, results[0]);
        for (int64_t i = 0; i < part.columns; i += LANES)
            vec_store(results[0] + i, vec_load(results[0] + i) / (float)rows);
        centered_sums(part, results[0], true, unused, results[1]);
        break;
    case REDUCE_CENTERED_DOT:
        centered_sums(part, (const float *)launch->data[2] + result_at, false, results[0], results[1]);
        break;
    }
}

// The parts' results as [outer, blocks, inner]. With one block they are the outputs.
static float *partial(const CpuLaunch *launch, int output) {
    const ReduceParams *shape = launch->params;
    const Reduction *plan = launch->state;
    if (plan->blocks == 1) return launch->data[launch->input_count + output];
    return (float *)launch->cpu->shared_scratch.data + output * shape->outer * plan->blocks * shape->inner;
}

static void parts_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    const ReduceParams *shape = launch->params;
    const Reduction *plan = launch->state;
    int64_t end = min64(shape->outer * plan->blocks * plan->strips, (task + 1) * plan->parts_per_task);
    for (int64_t index = task * plan->parts_per_task; index < end; index++) {
        int64_t column = index % plan->strips * WIDEST, block = index / plan->strips % plan->blocks;
        int64_t outer = index / plan->strips / plan->blocks, columns = min64(WIDEST, shape->inner - column);
        int64_t row = block * plan->block_rows, rows = min64(plan->block_rows, shape->reduced - row);
        int64_t first = (outer * shape->reduced + row) * shape->inner + column;
        const float *a = launch->data[0], *b = launch->data[launch->input_count > 1];
        Part part = {.a = a + first,
                     .b = b + first,
                     .count = (rows - 1) * shape->inner + columns,
                     .columns = columns,
                     .width = columns * plan->joined,
                     .stride = shape->inner * plan->joined};
        Row results[2];
        reduce_part(launch, part, rows, outer * shape->inner + column, results);
        if (shape->kind == REDUCE_MOMENTS && plan->blocks == 1)
            for (int64_t i = 0; i < columns; i += LANES)
                vec_store(results[1] + i, vec_load(results[1] + i) / (float)rows);
        for (int i = 0; i < launch->output_count; i++)
            memcpy(partial(launch, i) + (outer * plan->blocks + block) * shape->inner + column, results[i],
                   (size_t)columns * sizeof(float));
    }
}

static double combine_exactly(ReduceKind kind, double a, double b) {
    if (kind == REDUCE_MAX) return a > b || isnan(a) ? a : b;
    if (kind == REDUCE_MIN) return a < b || isnan(a) ? a : b;
    return kind == REDUCE_PRODUCT ? a * b : a + b;
}

// Combines the blocks of one strip of one outer index.
static void blocks_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    const ReduceParams *shape = launch->params;
    const Reduction *plan = launch->state;
    int64_t outer = task / plan->strips, column = task % plan->strips * WIDEST;
    int64_t columns = min64(WIDEST, shape->inner - column), first = outer * plan->blocks * shape->inner + column;
    const ReduceKind kind = shape->kind;
    double totals[2][WIDEST];
    for (int output = 0; output < launch->output_count; output++) {
        double *total = totals[output];
        for (int64_t i = 0; i < columns; i++) total[i] = identity_of(kind);
        for (int64_t block = 0; block < plan->blocks; block++) {
            int64_t at = first + block * shape->inner;
            const float *part = partial(launch, output) + at, *means = partial(launch, 0) + at;
            double all = (double)shape->reduced;
            double share = (double)min64(plan->block_rows, shape->reduced - block * plan->block_rows) / all;
            if (kind != REDUCE_MOMENTS)
                for (int64_t i = 0; i < columns; i++) total[i] = combine_exactly(kind, total[i], part[i]);
            else if (output == 0)
                for (int64_t i = 0; i < columns; i++) total[i] += share * part[i];
            else
                for (int64_t i = 0; i < columns; i++)
                    total[i] += part[i] / all + share * (means[i] - totals[0][i]) * (means[i] - totals[0][i]);
        }
        float *result = (float *)launch->data[launch->input_count + output] + outer * shape->inner + column;
        for (int64_t i = 0; i < columns; i++) result[i] = (float)total[i];
    }
}

static int64_t combine_integers(ReduceKind kind, int64_t a, int64_t b) {
    if (kind == REDUCE_MAX || kind == REDUCE_MIN) return kind == REDUCE_MAX ? max64(a, b) : min64(a, b);
    return (int64_t)(kind == REDUCE_SUM ? (uint64_t)a + (uint64_t)b : (uint64_t)a * (uint64_t)b);
}

static void reduce_integers(const ReduceParams *shape, const int64_t *x, int64_t *y) {
    ReduceKind kind = shape->kind;
    int64_t identity = kind == REDUCE_MAX ? INT64_MIN : kind == REDUCE_MIN ? INT64_MAX : kind == REDUCE_PRODUCT;
    for (int64_t outer = 0; outer < shape->outer; outer++, y += shape->inner) {
        for (int64_t i = 0; i < shape->inner; i++) y[i] = identity;
        for (int64_t row = 0; row < shape->reduced; row++, x += shape->inner)
            for (int64_t i = 0; i < shape->inner; i++) y[i] = combine_integers(kind, y[i], x[i]);
    }
}

static Error *prepare_reduce(CpuLaunch *launch) {
    const ReduceParams *shape = launch->params;
    Reduction *plan = launch->state = ARENA_NEW(&launch->cpu->arena, Reduction, 1);
    int64_t columns = min64(shape->inner, WIDEST);
    plan->joined = 1;
    while (plan->joined * shape->inner <= NARROW && 4 * plan->joined <= shape->reduced) plan->joined *= 2;
    plan->block_rows = round_up(max64(FEWEST_ROWS, rows_per_task(columns)), plan->joined);
    plan->blocks = max64(divide_up(shape->reduced, plan->block_rows), 1);
    plan->strips = divide_up(shape->inner, WIDEST);
    plan->parts_per_task = rows_per_task(min64(plan->block_rows, shape->reduced) * columns);
    int64_t partials = plan->blocks > 1 ? launch->output_count * shape->outer * plan->blocks * shape->inner : 0;
    return cpu_reserve_scratch(launch->cpu, 0, partials * (int64_t)sizeof(float));
}

static void run_reduce(const CpuLaunch *launch) {
    const ReduceParams *shape = launch->params;
    const Reduction *plan = launch->state;
    if (launch->views[0].dtype == DTYPE_I64) {
        reduce_integers(shape, launch->data[0], launch->data[1]);
        return;
    }
    int64_t strips = shape->outer * plan->strips;
    pool_run(launch->cpu->pool, divide_up(strips * plan->blocks, plan->parts_per_task), parts_task, launch);
    if (plan->blocks > 1) pool_run(launch->cpu->pool, strips, blocks_task, launch);
}

const CpuKernel KERNEL_FAMILY(reduce)[] = {{"Reduce", prepare_reduce, run_reduce}, {0}};
