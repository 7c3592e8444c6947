// Reductions, one result at a time.
#include "runtime/kernels/reduce.h"

#include "runtime/reference/reference.h"

// The elements that give one result.
typedef struct Column {
    const float *x;
    int64_t count, stride;
} Column;

static float element(Column column, int64_t i) { return column.x[i * column.stride]; }

static Column block_from(Column column, int64_t first) {
    return (Column){column.x + first * column.stride, min64(SUM_BLOCK, column.count - first), column.stride};
}

static float sum_of(Column column) {
    BlockedSum sum = {0};
    for (int64_t i = 0; i < column.count; i++) blocked_sum_add(&sum, element(column, i));
    return blocked_sum_result(&sum);
}

static float product_of(Column column) {
    double product = 1;
    for (int64_t first = 0; first < column.count; first += SUM_BLOCK) {
        Column block = block_from(column, first);
        float partials[SUM_PARTIALS];
        for (int i = 0; i < SUM_PARTIALS; i++) partials[i] = 1;
        for (int64_t i = 0; i < block.count; i++) partials[i % SUM_PARTIALS] *= element(block, i);
        for (int half = SUM_PARTIALS / 2; half > 0; half /= 2)
            for (int i = 0; i < half; i++) partials[i] *= partials[i + half];
        product *= partials[0];
    }
    return (float)product;
}

static float extreme_of(ReduceKind kind, Column column) {
    float extreme = kind == REDUCE_MAX ? -INFINITY : INFINITY;
    for (int64_t i = 0; i < column.count; i++) {
        float x = element(column, i);
        if (isnan(x)) return x;
        if (kind == REDUCE_MAX ? x > extreme : x < extreme) extreme = x;
    }
    return extreme + 0.F;
}

static float mean_of(Column block) { return sum_of(block) / (float)block.count; }

static void find_moments(Column column, float *rounded_mean, float *variance) {
    double total = 0, spread = 0;
    for (int64_t first = 0; first < column.count; first += SUM_BLOCK) {
        Column block = block_from(column, first);
        total += (double)block.count * mean_of(block);
    }
    double mean = total / (double)column.count;
    for (int64_t first = 0; first < column.count; first += SUM_BLOCK) {
        Column block = block_from(column, first);
        float block_mean = mean_of(block);
        BlockedSum squares = {0};
        for (int64_t i = 0; i < block.count; i++)
            blocked_sum_add_product(&squares, element(block, i) - block_mean, element(block, i) - block_mean);
        spread += blocked_sum_result(&squares) + (double)block.count * ((block_mean - mean) * (block_mean - mean));
    }
    *rounded_mean = (float)mean;
    *variance = (float)(spread / (double)column.count);
}

static float centered_dot(Column x, Column other, float center) {
    BlockedSum sum = {0};
    for (int64_t i = 0; i < x.count; i++) blocked_sum_add_product(&sum, element(x, i), element(other, i) - center);
    return blocked_sum_result(&sum);
}

// Makes result number `index`, from the elements that start at `start`.
static void reduce_floats(const CpuLaunch *launch, int64_t start, int64_t index) {
    const ReduceParams *params = launch->params;
    void *const *outputs = launch->data + launch->input_count;
    Column x = {(const float *)launch->data[REDUCE_INPUT_X] + start, params->reduced, params->inner};
    float *first = (float *)outputs[REDUCE_OUTPUT_FIRST] + index;
    switch (params->kind) {
    case REDUCE_SUM: *first = sum_of(x); break;
    case REDUCE_PRODUCT: *first = product_of(x); break;
    case REDUCE_MAX:
    case REDUCE_MIN: *first = extreme_of(params->kind, x); break;
    case REDUCE_MOMENTS: find_moments(x, first, (float *)outputs[REDUCE_OUTPUT_SECOND] + index); break;
    case REDUCE_CENTERED_DOT: {
        Column other = {(const float *)launch->data[REDUCE_INPUT_OTHER] + start, x.count, x.stride};
        const float *centers = launch->data[REDUCE_INPUT_CENTER];
        ((float *)outputs[REDUCE_OUTPUT_SECOND])[index] = centered_dot(x, other, centers[index]);
        *first = sum_of(x);
        break;
    }
    }
}

static void reduce_integers(const CpuLaunch *launch, int64_t start, int64_t index) {
    const ReduceParams *params = launch->params;
    const int64_t *x = (const int64_t *)launch->data[REDUCE_INPUT_X] + start;
    uint64_t sum = 0, product = 1;
    int64_t largest = INT64_MIN, smallest = INT64_MAX;
    for (int64_t i = 0; i < params->reduced; i++) {
        int64_t value = x[i * params->inner];
        sum += (uint64_t)value;
        product *= (uint64_t)value;
        largest = max64(largest, value);
        smallest = min64(smallest, value);
    }
    const int64_t results[] = {[REDUCE_SUM] = (int64_t)sum,
                               [REDUCE_PRODUCT] = (int64_t)product,
                               [REDUCE_MAX] = largest,
                               [REDUCE_MIN] = smallest};
    ((int64_t *)launch->data[launch->input_count + REDUCE_OUTPUT_FIRST])[index] = results[params->kind];
}

static void reduce(const CpuLaunch *launch) {
    const ReduceParams *params = launch->params;
    for (int64_t index = 0; index < params->outer * params->inner; index++) {
        int64_t start = index / params->inner * params->reduced * params->inner + index % params->inner;
        if (launch->views[REDUCE_INPUT_X].dtype == DTYPE_I64)
            reduce_integers(launch, start, index);
        else
            reduce_floats(launch, start, index);
    }
}

const CpuKernel reference_reduce_kernels[] = {
    {.name = "Reduce", .run = reduce},
    {0},
};
