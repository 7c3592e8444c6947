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

// Calls the function for each row of that operand, where a row runs along its last axis.
static inline void for_each_row(const CpuLaunch *launch, int operand, RowFunction *function) {
    const View *view = &launch->views[operand];
    Rows rows = {.launch = launch, .function = function, .count = count_rows(view), .length = last_dim(view)};
    pool_run(launch->cpu->pool, divide_up(rows.count, rows_per_task(rows.length)), rows_task, &rows);
}
