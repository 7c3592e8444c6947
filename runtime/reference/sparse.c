// Lists of rows, one element at a time.
#include "runtime/kernels/sparse.h"

#include "runtime/reference/reference.h"

static void sum_rows(const CpuLaunch *launch) {
    const float *values = launch->data[SUM_ROWS_VALUES];
    const RowTerm *terms = launch->data[SUM_ROWS_TERMS];
    const int64_t *starts = launch->data[SUM_ROWS_STARTS], width = launch->views[SUM_ROWS_SUMS].shape.dims[1];
    float *sums = launch->data[SUM_ROWS_SUMS];
    for (int64_t i = 0; i < shape_count(launch->views[SUM_ROWS_SUMS].shape); i++) {
        float stack[DEEPEST_ROW_STACK] = {0};
        int depth = 0;
        for (int64_t t = starts[i / width]; t < starts[i / width + 1]; t++) {
            stack[depth++] = values[terms[t].value * width + i % width];
            for (int64_t m = 0; m < terms[t].merges; m++) {
                depth--;
                stack[depth - 1] += stack[depth];
            }
        }
        sums[i] = finish_sum(stack[0]);
    }
}

// The number of elements that the listed rows have.
static int64_t listed_elements(const CpuLaunch *launch, int sums, int rows) {
    int64_t count = 0;
    while (count < launch->views[sums].shape.dims[0] && ((const int64_t *)launch->data[rows])[count] >= 0) count++;
    return count * launch->views[sums].shape.dims[1];
}

static int64_t place_in_table(const CpuLaunch *launch, int sums, int rows, int64_t element) {
    int64_t width = launch->views[sums].shape.dims[1];
    return ((const int64_t *)launch->data[rows])[element / width] * width + element % width;
}

// Fills each block that has a listed element up with zeros.
static void row_squares(const CpuLaunch *launch) {
    const float *sums = launch->data[ROW_SQUARES_SUMS];
    int64_t count = listed_elements(launch, ROW_SQUARES_SUMS, ROW_SQUARES_ROWS), next = 0;
    double total = 0;
    while (next < count) {
        int64_t first = place_in_table(launch, ROW_SQUARES_SUMS, ROW_SQUARES_ROWS, next) / NORM_BLOCK * NORM_BLOCK;
        BlockedSum sum = {0};
        for (int64_t place = first; place < first + NORM_BLOCK; place++) {
            bool is_listed = next < count && place_in_table(launch, ROW_SQUARES_SUMS, ROW_SQUARES_ROWS, next) == place;
            float x = is_listed ? sums[next++] : 0;
            blocked_sum_add_product(&sum, x, x);
        }
        total += blocked_sum_unrounded(&sum);
    }
    *(double *)launch->data[ROW_SQUARES_TOTAL] = total;
}

static void update_rows(const CpuLaunch *launch) {
    const UpdateParams *params = launch->params;
    const UpdateSettings *settings = launch->data[UPDATE_ROWS_SETTINGS];
    const float *sums = launch->data[UPDATE_ROWS_SUMS];
    float *weight = launch->data[UPDATE_ROWS_WEIGHT], *state = launch->data[UPDATE_ROWS_STATE];
    for (int64_t i = 0, count = listed_elements(launch, UPDATE_ROWS_SUMS, UPDATE_ROWS_ROWS); i < count; i++) {
        int64_t place = place_in_table(launch, UPDATE_ROWS_SUMS, UPDATE_ROWS_ROWS, i);
        float missing = 0;
        reference_update(params, settings, &(float){sums[i]}, &weight[place],
                         params->kind == OPTIMIZER_ADAGRAD ? &state[place] : &missing, &missing);
    }
}

const CpuKernel reference_sparse_kernels[] = {
    {.name = "SumRows", .run = sum_rows},
    {.name = "RowSquares", .run = row_squares},
    {.name = "UpdateRows", .run = update_rows},
    {0},
};
