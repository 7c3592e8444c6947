// Rows written into, or combined with, a copy of a table.
#include "runtime/kernels/scatter.h"

#include <string.h>

#include "runtime/cpu/kernels/families.h"
#include "runtime/kernels/functions.h"

static void update_floats(ScatterKind kind, float *row, const float *update, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        float old = row[i], x = update[i];
        switch (kind) {
        case SCATTER_REPLACE: row[i] = x; break;
        case SCATTER_ADD: row[i] = old + x; break;
        case SCATTER_MULTIPLY: row[i] = old * x; break;
        case SCATTER_MAX: row[i] = scalar_max(old, x); break;
        case SCATTER_MIN: row[i] = scalar_min(old, x); break;
        }
    }
}

static void update_integers(ScatterKind kind, int64_t *row, const int64_t *update, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        int64_t old = row[i], x = update[i];
        switch (kind) {
        case SCATTER_REPLACE: row[i] = x; break;
        case SCATTER_ADD: row[i] = (int64_t)((uint64_t)old + (uint64_t)x); break;
        case SCATTER_MULTIPLY: row[i] = (int64_t)((uint64_t)old * (uint64_t)x); break;
        case SCATTER_MAX: row[i] = max64(old, x); break;
        case SCATTER_MIN: row[i] = min64(old, x); break;
        }
    }
}

// Each task owns a range of the table's rows and takes their updates in order, so the number of ranges changes nothing.
static int64_t count_ranges(const CpuLaunch *launch) {
    bool worth_sharing =
        shape_count(launch->views[SCATTER_TABLE].shape) + shape_count(launch->views[SCATTER_UPDATES].shape) >
        TASK_ELEMENTS;
    return worth_sharing ? launch->cpu->threads : 1;
}

static void range_task(const void *context, int64_t range, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    const View *view = &launch->views[SCATTER_TABLE];
    ScatterKind kind = ((const ScatterParams *)launch->params)->kind;
    int64_t size = view->shape.dims[0], inner = last_dim(view), row_bytes = inner * dtype_size(view->dtype);
    int64_t first = range * size / count_ranges(launch), end = (range + 1) * size / count_ranges(launch);
    const int64_t *rows = launch->data[SCATTER_ROWS];
    const char *table = launch->data[SCATTER_TABLE], *updates = launch->data[SCATTER_UPDATES];
    char *y = launch->data[SCATTER_RESULT];
    memcpy(y + first * row_bytes, table + first * row_bytes, (size_t)((end - first) * row_bytes));
    for (int64_t i = 0, count = last_dim(&launch->views[SCATTER_ROWS]); i < count; i++) {
        if (rows[i] < first || rows[i] >= end) continue;
        void *row = y + rows[i] * row_bytes;
        const void *update = updates + i * row_bytes;
        if (view->dtype == DTYPE_F32)
            update_floats(kind, row, update, inner);
        else
            update_integers(kind, row, update, inner);
    }
}

static void run_scatter(const CpuLaunch *launch) {
    pool_run(launch->cpu->pool, count_ranges(launch), range_task, launch);
}

const CpuKernel KERNEL_FAMILY(scatter)[] = {
    {.name = "Scatter", .run = run_scatter},
    {0},
};
