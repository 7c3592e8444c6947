// For each outer index, x is a matrix [reduced, inner] whose rows are to be combined into one. The matrix is cut into
// blocks of SUM_BLOCK rows, and strips of columns. Each block is reduced in float32, and then the blocks' results are
// combined in order, in float64.
//
// Vectors run across the columns, so each partial sum of a block is a row: that of every SUM_PARTIALS-th row of x.
// Narrow rows are joined: several are read as one wide row, so that every shape runs on whole vectors. A joined row
// holds that many partial sums side by side.
#include "runtime/kernels/reduce.h"

#include "runtime/cpu/kernels/families.h"
#include "runtime/cpu/kernels/row_passes.h"

enum { WIDEST_STRIP = 1024 }; // also the widest joined row; a page of memory, which the CPU prefetches well

// The outputs of REDUCE_MOMENTS.
enum { MEAN = REDUCE_OUTPUT_FIRST, VARIANCE = REDUCE_OUTPUT_SECOND };

typedef struct Reduction {
    int64_t joined; // rows read as one; a power of two, up to SUM_PARTIALS
    int64_t blocks, strips, strip_columns, parts_per_task;
    bool prefetches;
} Reduction;

// One block of one strip of one outer index, and what to find in it.
typedef struct Part {
    ReduceKind kind;        // here REDUCE_MOMENTS is only the sum of the squares of x - center
    const float *x, *other; // `other` is x too, except in REDUCE_CENTERED_DOT
    const float *center;    // as wide as a joined row
    int64_t count;          // elements from the first to the last, including those of other strips between them
    int64_t columns, width; // of a real row, and of a joined one
    int64_t stride;         // from one joined row to the next
    int64_t period;         // from one term of a partial sum to the next
    bool prefetches;
} Part;

// With room for a last vector to overrun.
typedef float Row[WIDEST_STRIP + VECTOR_FLOATS];

// Only REDUCE_CENTERED_DOT has a second sum.
typedef struct Sums {
    _Alignas(CACHE_LINE) Row first;
    _Alignas(CACHE_LINE) Row second;
} Sums;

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

// Some terms for each partial sum of a joined row.
typedef struct Terms {
    int64_t at; // of the first, in elements from the part's start
    int count;
    bool are_first;
} Terms;

enum { AT_ONCE = 4 }; // terms for each load and store of a sum

// Each of a sum's terms lies in a page of its own, and the CPU does not foresee the next ones. Moments go through a
// block twice, and the second pass finds it in the cache, so that one prefetches the next block.
ALWAYS_INLINE void prefetch_after(ReduceKind kind, Part part, int64_t place) {
    const int64_t ahead = part.period * (kind == REDUCE_MOMENTS ? SUM_BLOCK / SUM_PARTIALS : AT_ONCE);
    prefetch_for_later(part.x + place + ahead);
    if (kind == REDUCE_CENTERED_DOT) prefetch_for_later(part.other + place + ahead);
}

// For one vector of sums: those from `i` on, of which `left` have terms.
ALWAYS_INLINE void add_to_vector(ReduceKind kind, Part part, Terms terms, int64_t i, int64_t left,
                                 Sums *restrict sums) {
    Vec first = terms.are_first ? vec_all(identity_of(kind)) : vec_load(sums->first + i);
    Vec second = terms.are_first || kind != REDUCE_CENTERED_DOT ? vec_all(0) : vec_load(sums->second + i);
    UNROLL_FULLY
    for (int term = 0; term < terms.count; term++) {
        int64_t place = terms.at + term * part.period + i;
        Vec x = vec_load_or(part.x + place, left, identity_of(kind));
        if (part.prefetches) prefetch_after(kind, part, place);
        if (kind == REDUCE_MOMENTS) {
            Vec centered = vec_only(x - vec_load(part.center + i), left, 0);
            first = vec_fma(centered, centered, first);
        } else {
            first = combine(kind, first, x);
        }
        if (kind == REDUCE_CENTERED_DOT) {
            Vec centered = vec_only(vec_load_upto(part.other + place, left) - vec_load(part.center + i), left, 0);
            second = vec_fma(x, centered, second);
        }
    }
    vec_store(sums->first + i, first);
    if (kind == REDUCE_CENTERED_DOT) vec_store(sums->second + i, second);
}

// For the first `width` sums.
ALWAYS_INLINE void add_terms(ReduceKind kind, Part part, Terms terms, int64_t width, Sums *restrict sums) {
    int64_t i = 0;
    for (; i + VECTOR_FLOATS <= width; i += VECTOR_FLOATS) add_to_vector(kind, part, terms, i, VECTOR_FLOATS, sums);
    if (i < width) add_to_vector(kind, part, terms, i, width - i, sums);
}

// The partial sums whose first terms are the joined row that lies `start` elements into the part.
ALWAYS_INLINE void find_partials_of(ReduceKind kind, Part part, int64_t start, Sums *sums) {
    if (start + part.width > part.count) { // some of the sums have no term at all
        fill(sums->first, part.width, identity_of(kind));
        fill(sums->second, part.width, 0);
    }
    const int64_t reach = (AT_ONCE - 1) * part.period + part.width;
    int64_t at = start;
    for (; at + reach <= part.count; at += AT_ONCE * part.period)
        add_terms(kind, part, (Terms){at, AT_ONCE, at == start}, part.width, sums);
    for (; at < part.count; at += part.period)
        add_terms(kind, part, (Terms){at, 1, at == start}, min64(part.width, part.count - at), sums);
}

// With the kind a constant, each gets a loop of its own.
static void find_partials(const Part *part, int64_t at, Sums *sums) {
    switch (part->kind) {
    case REDUCE_SUM: find_partials_of(REDUCE_SUM, *part, at, sums); break;
    case REDUCE_PRODUCT: find_partials_of(REDUCE_PRODUCT, *part, at, sums); break;
    case REDUCE_MAX: find_partials_of(REDUCE_MAX, *part, at, sums); break;
    case REDUCE_MIN: find_partials_of(REDUCE_MIN, *part, at, sums); break;
    case REDUCE_MOMENTS: find_partials_of(REDUCE_MOMENTS, *part, at, sums); break;
    case REDUCE_CENTERED_DOT: find_partials_of(REDUCE_CENTERED_DOT, *part, at, sums); break;
    }
}

ALWAYS_INLINE void merge_rows(ReduceKind kind, float *lower, const float *upper, int64_t count) {
    for (int64_t i = 0; i < count; i += VECTOR_FLOATS)
        vec_store(lower + i, combine(kind, vec_load(lower + i), vec_load(upper + i)));
}

// Combines `count` sums of `upper`, from `start` on, into the first of `lower`. It may spoil those that follow.
static void merge(ReduceKind kind, Sums *lower, const Sums *upper, int64_t start, int64_t count) {
    switch (kind) {
    case REDUCE_PRODUCT: merge_rows(REDUCE_PRODUCT, lower->first, upper->first + start, count); break;
    case REDUCE_MAX: merge_rows(REDUCE_MAX, lower->first, upper->first + start, count); break;
    case REDUCE_MIN: merge_rows(REDUCE_MIN, lower->first, upper->first + start, count); break;
    default: merge_rows(REDUCE_SUM, lower->first, upper->first + start, count); break;
    }
    if (kind == REDUCE_CENTERED_DOT) merge_rows(REDUCE_SUM, lower->second, upper->second + start, count);
}

// Combines the joined rows of partial sums that start at `at`, `at + step` and so on. Halving comes to the same as
// combining the even ones among them with the odd ones, and this way few rows exist at once.
static void combine_partials(const Part *part, int64_t at, int64_t step, Sums *sums) {
    if (step == part->period || at + step >= part->count) {
        find_partials(part, at, sums);
        return;
    }
    Sums odd;
    combine_partials(part, at, 2 * step, sums);
    combine_partials(part, at + step, 2 * step, &odd);
    merge(part->kind, sums, &odd, 0, part->width);
}

// The last halvings are within a joined row, until one real row is left.
static void reduce_part(const Part *part, Sums *sums) {
    if (part->kind == REDUCE_SUM && part->period == SUM_PARTIALS) { // a lone column, whose sums fit in registers
        vec_store(sums->first, vec_all(row_total(part->x, part->count)));
        return;
    }
    combine_partials(part, 0, part->stride, sums);
    for (int64_t half = part->width / 2; half >= part->columns; half /= 2) merge(part->kind, sums, sums, half, half);
}

// `centers` has one for each column.
static void reduce_centered_part(Part part, const float *centers, Sums *sums) {
    _Alignas(CACHE_LINE) Row joined;
    fill(joined, part.width, 0);
    memcpy(joined, centers, (size_t)part.columns * sizeof(float));
    for (int64_t done = part.columns; done < part.width; done *= 2)
        memcpy(joined + done, joined, (size_t)done * sizeof(float));
    part.center = joined;
    reduce_part(&part, sums);
}

// A part's mean, and its sum of squares about that mean.
static void find_moments(Part part, int64_t rows, Sums *results) {
    Part total = part;
    total.kind = REDUCE_SUM;
    reduce_part(&total, results);
    for (int64_t i = 0; i < part.columns; i += VECTOR_FLOATS)
        vec_store(results->first + i, vec_load(results->first + i) / (float)rows);
    Sums squares;
    reduce_centered_part(part, results->first, &squares);
    memcpy(results->second, squares.first, (size_t)part.columns * sizeof(float));
}

// Some neighbouring results.
typedef struct Strip {
    int64_t outer, column, columns;
} Strip;

static Strip strip_of(const CpuLaunch *launch, int64_t outer, int64_t index) {
    const ReduceParams *params = launch->params;
    const Reduction *plan = launch->state;
    int64_t column = index * plan->strip_columns;
    return (Strip){outer, column, min64(plan->strip_columns, params->inner - column)};
}

static float *strip_in(const CpuLaunch *launch, int operand, Strip strip) {
    const ReduceParams *params = launch->params;
    return floats_at(launch, operand, strip.outer * params->inner + strip.column);
}

static int64_t rows_of_block(const ReduceParams *params, int64_t block) {
    return min64(SUM_BLOCK, params->reduced - block * SUM_BLOCK);
}

static double combine_doubles(ReduceKind kind, double a, double b) {
    if (kind == REDUCE_MAX) return a > b || isnan(a) ? a : b;
    if (kind == REDUCE_MIN) return a < b || isnan(a) ? a : b;
    return kind == REDUCE_PRODUCT ? a * b : a + b;
}

// In the next two, the results of a strip's blocks lie `inner` apart.
static void finish_output(const CpuLaunch *launch, Strip strip, int output, const float *results) {
    const ReduceParams *params = launch->params;
    const Reduction *plan = launch->state;
    const ReduceKind kind = params->kind;
    float *y = strip_in(launch, output_operand(launch, output), strip);
    const float zero = kind == REDUCE_PRODUCT ? -0.F : 0.F; // adding -0 changes nothing
    if (plan->blocks == 1) {
        for (int64_t i = 0; i < strip.columns; i++) y[i] = results[i] + zero;
        return;
    }
    double totals[WIDEST_STRIP];
    for (int64_t i = 0; i < strip.columns; i++) totals[i] = identity_of(kind);
    for (int64_t block = 0; block < plan->blocks; block++, results += params->inner)
        for (int64_t i = 0; i < strip.columns; i++) totals[i] = combine_doubles(kind, totals[i], results[i]);
    for (int64_t i = 0; i < strip.columns; i++) y[i] = (float)totals[i] + zero;
}

static void finish_moments(const CpuLaunch *launch, Strip strip, const float *block_means, const float *squares) {
    const ReduceParams *params = launch->params;
    const Reduction *plan = launch->state;
    double means[WIDEST_STRIP], spreads[WIDEST_STRIP], n = (double)params->reduced;
    for (int64_t i = 0; i < strip.columns; i++) means[i] = spreads[i] = 0;
    for (int64_t block = 0, at = 0; block < plan->blocks; block++, at += params->inner) {
        double count = (double)rows_of_block(params, block);
        for (int64_t i = 0; i < strip.columns; i++) means[i] += count * block_means[at + i];
    }
    for (int64_t i = 0; i < strip.columns; i++) means[i] /= n;
    for (int64_t block = 0, at = 0; block < plan->blocks; block++, at += params->inner) {
        double count = (double)rows_of_block(params, block);
        for (int64_t i = 0; i < strip.columns; i++) {
            double offset = block_means[at + i] - means[i];
            spreads[i] += squares[at + i] + count * (offset * offset);
        }
    }
    float *mean = strip_in(launch, output_operand(launch, MEAN), strip);
    float *variance = strip_in(launch, output_operand(launch, VARIANCE), strip);
    for (int64_t i = 0; i < strip.columns; i++) {
        mean[i] = (float)means[i];
        variance[i] = (float)(spreads[i] / n);
    }
}

static void finish_strip(const CpuLaunch *launch, Strip strip, const float *first, const float *second) {
    const ReduceParams *params = launch->params;
    if (params->kind == REDUCE_MOMENTS) {
        finish_moments(launch, strip, first, second);
        return;
    }
    finish_output(launch, strip, REDUCE_OUTPUT_FIRST, first);
    if (params->kind == REDUCE_CENTERED_DOT) finish_output(launch, strip, REDUCE_OUTPUT_SECOND, second);
}

// Where there are several blocks, their results wait in shared scratch, as [outer, outputs, blocks, inner].
static float *block_results(const CpuLaunch *launch, Strip strip, int output, int64_t block) {
    const ReduceParams *params = launch->params;
    const Reduction *plan = launch->state;
    int64_t row = (strip.outer * launch->output_count + output) * plan->blocks + block;
    return (float *)launch->cpu->shared_scratch.data + row * params->inner + strip.column;
}

static void reduce_block(const CpuLaunch *launch, Strip strip, int64_t block) {
    const ReduceParams *params = launch->params;
    const Reduction *plan = launch->state;
    int64_t rows = rows_of_block(params, block);
    int64_t start = (strip.outer * params->reduced + block * SUM_BLOCK) * params->inner + strip.column;
    int other = params->kind == REDUCE_CENTERED_DOT ? REDUCE_INPUT_OTHER : REDUCE_INPUT_X;
    Part part = {.kind = params->kind,
                 .x = floats_at(launch, REDUCE_INPUT_X, start),
                 .other = floats_at(launch, other, start),
                 .count = (rows - 1) * params->inner + strip.columns,
                 .columns = strip.columns,
                 .width = strip.columns * plan->joined,
                 .stride = params->inner * plan->joined,
                 .period = params->inner * SUM_PARTIALS,
                 .prefetches = plan->prefetches};
    Sums results;
    if (params->kind == REDUCE_MOMENTS)
        find_moments(part, rows, &results);
    else if (params->kind == REDUCE_CENTERED_DOT)
        reduce_centered_part(part, strip_in(launch, REDUCE_INPUT_CENTER, strip), &results);
    else
        reduce_part(&part, &results);

    if (plan->blocks == 1) {
        finish_strip(launch, strip, results.first, results.second);
        return;
    }
    size_t bytes = (size_t)strip.columns * sizeof(float);
    memcpy(block_results(launch, strip, REDUCE_OUTPUT_FIRST, block), results.first, bytes);
    if (launch->output_count > 1)
        memcpy(block_results(launch, strip, REDUCE_OUTPUT_SECOND, block), results.second, bytes);
}

static void parts_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    const ReduceParams *params = launch->params;
    const Reduction *plan = launch->state;
    int64_t end = min64(params->outer * plan->blocks * plan->strips, (task + 1) * plan->parts_per_task);
    for (int64_t index = task * plan->parts_per_task; index < end; index++) {
        Strip strip = strip_of(launch, index / plan->strips / plan->blocks, index % plan->strips);
        reduce_block(launch, strip, index / plan->strips % plan->blocks);
    }
}

// Combines the blocks of one strip of one outer index.
static void blocks_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    const Reduction *plan = launch->state;
    Strip strip = strip_of(launch, task / plan->strips, task % plan->strips);
    finish_strip(launch, strip, block_results(launch, strip, REDUCE_OUTPUT_FIRST, 0),
                 block_results(launch, strip, REDUCE_OUTPUT_SECOND, 0));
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

// Wide strips read memory best. But where the blocks are too few to go round, narrower ones give each thread a share.
static int64_t choose_strip_columns(const ReduceParams *params, int64_t blocks, int threads) {
    enum { NARROWEST_STRIP = 64 };
    int64_t shares = divide_up(threads, max64(params->outer * blocks, 1));
    int64_t tasks = min64(params->reduced, SUM_BLOCK) * params->inner / TASK_ELEMENTS;
    shares = max64(min64(min64(shares, tasks), params->inner / NARROWEST_STRIP), 1);
    int64_t columns = max64(params->inner, 1), strips = round_up(divide_up(columns, WIDEST_STRIP), shares);
    return round_up(divide_up(columns, strips), LINE_FLOATS);
}

static Error *prepare_reduce(CpuLaunch *launch) {
    const ReduceParams *params = launch->params;
    Reduction *plan = launch->state = ARENA_NEW(&launch->cpu->arena, Reduction, 1);
    plan->blocks = max64(divide_up(params->reduced, SUM_BLOCK), 1);
    plan->strip_columns = choose_strip_columns(params, plan->blocks, launch->cpu->threads);
    plan->strips = divide_up(params->inner, plan->strip_columns);
    int64_t most_joined = plan->strips == 1 ? min64(SUM_PARTIALS, WIDEST_STRIP / params->inner) : 1;
    plan->joined = 1;
    while (2 * plan->joined <= most_joined && plan->joined < params->reduced) plan->joined *= 2;
    plan->parts_per_task = rows_per_task(rows_of_block(params, 0) * min64(plan->strip_columns, params->inner));
    plan->prefetches = params->reduced > SUM_BLOCK && params->reduced * params->inner >= LARGE_ELEMENTS;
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
