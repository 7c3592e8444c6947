// runtime/cpu/kernels/rows.h: shares the rows of a row-major operand among threads.
#pragma once

#include "runtime/cpu/kernels/families.h"

typedef void RowFunction(const CpuLaunch *launch, int64_t row, int64_t length);

typedef struct Rows {
    const CpuLaunch *launch;
    RowFunction *function;
    int64_t count, length;
} Rows;

static inline int64_t count_rows(const View *view) { return shape_span(view->shape, 0, view->shape.rank - 1); }

static inline void rows_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Rows *rows = context;
    int64_t first = task * rows_per_task(rows->length), end = min64(rows->count, first + rows_per_task(rows->length));
    for (int64_t row = first; row < end; row++) rows->function(rows->launch, row, rows->length);
}

static inline void for_each_row(const CpuLaunch *launch, int operand, RowFunction *function) {
    Rows rows = {launch, function, count_rows(&launch->views[operand]), last_dim(&launch->views[operand])};
    pool_run(launch->cpu->pool, divide_up(rows.count, rows_per_task(rows.length)), rows_task, &rows);
}

static inline float *floats_at(const CpuLaunch *launch, int operand, int64_t offset) {
    return (float *)launch->data[operand] + offset;
}
