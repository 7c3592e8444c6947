// The best entries of each row, and running sums.
#include "runtime/kernels/ordering.h"

#include <math.h>

#include "runtime/cpu/kernels/rows.h"

// A binary heap of places in a row, with the worst at its root.
typedef struct Heap {
    int64_t *places, count;
    const void *row;
    bool of_floats, largest;
} Heap;

// The sign of row[a] - row[b].
static int compare(const Heap *heap, int64_t a, int64_t b) {
    if (!heap->of_floats) {
        const int64_t *row = heap->row;
        return (row[a] > row[b]) - (row[a] < row[b]);
    }
    const float *row = heap->row;
    return (row[a] > row[b] || isnan(row[a])) - (row[a] < row[b] || isnan(row[b]));
}

static bool is_better(const Heap *heap, int64_t a, int64_t b) {
    int sign = compare(heap, a, b);
    return sign ? (sign > 0) == heap->largest : a < b;
}

// Puts `place` at entry `at`, or as far below it as it belongs.
static void sink(const Heap *heap, int64_t at, int64_t place) {
    for (int64_t child = 2 * at + 1; child < heap->count; at = child, child = 2 * at + 1) {
        child += child + 1 < heap->count && is_better(heap, heap->places[child], heap->places[child + 1]);
        if (!is_better(heap, place, heap->places[child])) break;
        heap->places[at] = heap->places[child];
    }
    heap->places[at] = place;
}

// The heap lives in the output row, which a heapsort then puts in order.
static void top_k_row(const CpuLaunch *launch, int64_t row, int64_t length) {
    const TopKParams *params = launch->params;
    DType dtype = launch->views[0].dtype;
    Heap heap = {(int64_t *)launch->data[1] + row * params->k, params->k,
                 (const char *)launch->data[0] + row * length * dtype_size(dtype), dtype == DTYPE_F32, params->largest};
    for (int64_t place = params->k - 1; place >= 0; place--) sink(&heap, place, place);
    for (int64_t place = params->k; place < length; place++)
        if (is_better(&heap, place, heap.places[0])) sink(&heap, 0, place);
    while (--heap.count > 0) {
        int64_t last = heap.places[heap.count];
        heap.places[heap.count] = heap.places[0];
        sink(&heap, 0, last);
    }
}

static void run_top_k(const CpuLaunch *launch) { for_each_row(launch, 0, top_k_row); }

// In double, so that a long row's error does not grow with its length.
static void sum_floats(const CpuLaunch *launch, int64_t row, int64_t length) {
    const CumSumParams *params = launch->params;
    const float *x = floats_at(launch, 0, row * length);
    float *y = floats_at(launch, 1, row * length);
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
    const uint64_t *x = (const uint64_t *)launch->data[0] + row * length;
    uint64_t *y = (uint64_t *)launch->data[1] + row * length, sum = 0;
    for (int64_t i = 0; i < length; i++) {
        int64_t at = params->reverse ? length - 1 - i : i;
        y[at] = params->exclusive ? sum : sum + x[at];
        sum += x[at];
    }
}

static void run_cum_sum(const CpuLaunch *launch) {
    for_each_row(launch, 0, launch->views[0].dtype == DTYPE_F32 ? sum_floats : sum_integers);
}

const CpuKernel KERNEL_FAMILY(ordering)[] = {{"CumSum", .run = run_cum_sum}, {"TopK", .run = run_top_k}, {0}};
