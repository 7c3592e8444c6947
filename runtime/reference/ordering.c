// The best entries of each row, and running sums.
#include "runtime/kernels/ordering.h"

#include "runtime/reference/reference.h"

static bool is_above(const CpuLaunch *launch, int64_t a, int64_t b) {
    const int64_t *integers = launch->data[TOP_K_X];
    const float *floats = launch->data[TOP_K_X];
    if (launch->views[TOP_K_X].dtype == DTYPE_I64) return integers[a] > integers[b];
    return !isnan(floats[b]) && (isnan(floats[a]) || floats[a] > floats[b]);
}

static bool is_better(const CpuLaunch *launch, int64_t a, int64_t b) {
    return ((const TopKParams *)launch->params)->largest ? is_above(launch, a, b) : is_above(launch, b, a);
}

// An insertion sort that keeps only the first k.
static void run_top_k(const CpuLaunch *launch) {
    Shape shape = launch->views[TOP_K_X].shape;
    int64_t k = ((const TopKParams *)launch->params)->k, length = shape.dims[shape.rank - 1];
    for (int64_t row = 0; row < shape_count(shape) / length; row++) {
        int64_t *best = (int64_t *)launch->data[TOP_K_INDICES] + row * k, first = row * length;
        for (int64_t index = 0; index < length; index++) {
            int64_t place = min64(index, k);
            while (place > 0 && is_better(launch, first + index, first + best[place - 1])) {
                if (place < k) best[place] = best[place - 1];
                place--;
            }
            if (place < k) best[place] = index;
        }
    }
}

static void run_cum_sum(const CpuLaunch *launch) {
    const CumSumParams *params = launch->params;
    const View *view = &launch->views[CUM_SUM_X];
    void *x = launch->data[CUM_SUM_X], *y = launch->data[CUM_SUM_Y];
    int64_t length = view->shape.dims[view->shape.rank - 1];
    for (int64_t row = 0; row < shape_count(view->shape) / length; row++) {
        double float_sum = 0;
        uint64_t integer_sum = 0;
        for (int64_t i = 0; i < length; i++) {
            int64_t at = row * length + (params->reverse ? length - 1 - i : i);
            if (view->dtype == DTYPE_F32) {
                double before = float_sum;
                float_sum += ((float *)x)[at];
                ((float *)y)[at] = (float)(params->exclusive ? before : float_sum);
            } else {
                uint64_t before = integer_sum;
                integer_sum += ((uint64_t *)x)[at];
                ((uint64_t *)y)[at] = params->exclusive ? before : integer_sum;
            }
        }
    }
}

const CpuKernel reference_ordering_kernels[] = {
    {.name = "CumSum", .run = run_cum_sum},
    {.name = "TopK", .run = run_top_k},
    {0},
};
