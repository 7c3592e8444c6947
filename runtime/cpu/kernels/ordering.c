// The best entries of each row, and running sums.
#include "runtime/kernels/ordering.h"

#include <math.h>

#include "runtime/cpu/kernels/rows.h"

// A binary heap of indices into a row, with the index of the worst element at its root.
typedef struct Heap {
    int64_t *indices, count;
    const void *row;
    bool of_floats, wants_largest;
} Heap;

// Whether row[a] > row[b], where NaN is above every number.
static bool is_larger(const Heap *heap, int64_t a, int64_t b) {
    if (!heap->of_floats) {
        const int64_t *row = heap->row;
        return row[a] > row[b];
    }
    const float *row = heap->row;
    return row[a] > row[b] || (isnan(row[a]) && !isnan(row[b]));
}

// Of two equal elements, the earlier is better.
static bool is_better(const Heap *heap, int64_t a, int64_t b) {
    if (is_larger(heap, a, b)) return heap->wants_largest;
    if (is_larger(heap, b, a)) return !heap->wants_largest;
    return a < b;
}

// Puts `index` at entry `at` of the heap, or as far below that as it belongs.
static void sift_down(const Heap *heap, int64_t at, int64_t index) {
    while (2 * at + 1 < heap->count) {
        int64_t child = 2 * at + 1; // the worse of the two
        if (child + 1 < heap->count && is_better(heap, heap->indices[child], heap->indices[child + 1])) child++;
        if (!is_better(heap, index, heap->indices[child])) break;
        heap->indices[at] = heap->indices[child];
        at = child;
    }
    heap->indices[at] = index;
}

// The heap lives in the output row. It starts with the first k indices, and each later one that is better than its root
// replaces that. A heapsort then puts it in order.
static void top_k_row(const CpuLaunch *launch, int64_t row, int64_t length) {
    const TopKParams *params = launch->params;
    DType dtype = launch->views[TOP_K_X].dtype;
    Heap heap = {.indices = (int64_t *)launch->data[TOP_K_INDICES] + row * params->k,
                 .count = params->k,
                 .row = (const char *)launch->data[TOP_K_X] + row * length * dtype_size(dtype),
                 .of_floats = dtype == DTYPE_F32,
                 .wants_largest = params->largest};
    for (int64_t index = params->k - 1; index >= 0; index--) sift_down(&heap, index, index);
    for (int64_t index = params->k; index < length; index++)
        if (is_better(&heap, index, heap.indices[0])) sift_down(&heap, 0, index);
    while (heap.count > 1) {
        heap.count--;
        int64_t last = heap.indices[heap.count];
        heap.indices[heap.count] = heap.indices[0];
        sift_down(&heap, 0, last);
    }
}

static void run_top_k(const CpuLaunch *launch) { for_each_row(launch, TOP_K_X, top_k_row); }

// In double, so that a long row's error does not grow with its length.
static void sum_floats(const CpuLaunch *launch, int64_t row, int64_t length) {
    const CumSumParams *params = launch->params;
    const float *x = floats_at(launch, CUM_SUM_X, row * length);
    float *y = floats_at(launch, CUM_SUM_Y, row * length);
    double sum = 0;
    for (int64_t i = 0; i < length; i++) {
        int64_t at = params->reverse ? length - 1 - i : i;
        y[at] = (float)(params->exclusive ? sum : sum + x[at]);
        sum += x[at];
    }
}

// Unsigned, so that an overflow wraps.
static void sum_integers(const CpuLaunch *launch, int64_t row, int64_t length) {
    const CumSumParams *params = launch->params;
    const uint64_t *x = (const uint64_t *)launch->data[CUM_SUM_X] + row * length;
    uint64_t *y = (uint64_t *)launch->data[CUM_SUM_Y] + row * length, sum = 0;
    for (int64_t i = 0; i < length; i++) {
        int64_t at = params->reverse ? length - 1 - i : i;
        y[at] = params->exclusive ? sum : sum + x[at];
        sum += x[at];
    }
}

static void run_cum_sum(const CpuLaunch *launch) {
    for_each_row(launch, CUM_SUM_X, launch->views[CUM_SUM_X].dtype == DTYPE_F32 ? sum_floats : sum_integers);
}

const CpuKernel KERNEL_FAMILY(ordering)[] = {
    {.name = "CumSum", .run = run_cum_sum},
    {.name = "TopK", .run = run_top_k},
    {0},
};
