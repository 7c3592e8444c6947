// Sums a table's gradient as a list of rows, and finds its norm. "UpdateRows" is in optimizer.c.
#include "runtime/kernels/sparse.h"

#include "runtime/cpu/kernels/blocked_sum.h"
#include "runtime/cpu/kernels/families.h"

static void sum_row(const CpuLaunch *launch, int64_t row, int64_t width) {
    const RowTerm *terms = launch->data[SUM_ROWS_TERMS];
    const int64_t *starts = launch->data[SUM_ROWS_STARTS];
    for (int64_t column = 0; column < width; column += VECTOR_FLOATS) {
        Vec stack[DEEPEST_ROW_STACK];
        int depth = 0;
        stack[0] = vec_all(0);
        for (int64_t t = starts[row]; t < starts[row + 1]; t++) {
            Vec top =
                vec_load_upto(floats_at(launch, SUM_ROWS_VALUES, terms[t].value * width + column), width - column);
            for (int64_t m = 0; m < terms[t].merges; m++) top += stack[--depth];
            stack[depth++] = top;
        }
        vec_store_upto(floats_at(launch, SUM_ROWS_SUMS, row * width + column), stack[0] + vec_all(0), width - column);
    }
}

static void sum_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    Shape shape = launch->views[SUM_ROWS_SUMS].shape;
    int64_t rows = rows_per_task(shape.dims[1]), end = min64(shape.dims[0], (task + 1) * rows);
    for (int64_t row = task * rows; row < end; row++) sum_row(launch, row, shape.dims[1]);
}

static void run_sum_rows(const CpuLaunch *launch) {
    Shape shape = launch->views[SUM_ROWS_SUMS].shape;
    pool_run(launch->cpu->pool, divide_up(shape.dims[0], rows_per_task(shape.dims[1])), sum_task, launch);
}

// The blocks of the dense sums that are under way: one of SUM_BLOCK elements, within one of NORM_BLOCK.
typedef struct Squares {
    BlockedSum block;
    int64_t place; // in the table, of an element of both
    double total;
} Squares;

_Static_assert(NORM_BLOCK % SUM_BLOCK == 0, "a block of the norm holds whole blocks of its sum");

static void move_to(Squares *squares, int64_t place) {
    if (place / SUM_BLOCK != squares->place / SUM_BLOCK) end_block(&squares->block);
    if (place / NORM_BLOCK != squares->place / NORM_BLOCK) {
        squares->total += squares->block.earlier_blocks;
        squares->block.earlier_blocks = 0;
    }
    squares->place = place;
}

// A row is taken in pieces, each of which lies in one of the table's vectors. The rest of that vector counts as zeros.
static void add_row(Squares *squares, const float *row, int64_t first_place, int64_t width) {
    int64_t done = 0;
    while (done < width) {
        int64_t place = first_place + done, lane = place % VECTOR_FLOATS,
                count = min64(VECTOR_FLOATS - lane, width - done);
        Vec x = vec_all(0);
        if (count == VECTOR_FLOATS)
            x = vec_load_upto(row + done, count);
        else
            for (int64_t i = 0; i < count; i++) x[lane + i] = row[done + i];
        move_to(squares, place);
        Vec *partial = &squares->block.partials[place % SUM_PARTIALS / VECTOR_FLOATS];
        *partial = vec_fma(x, x, *partial);
        done += count;
    }
}

static void run_row_squares(const CpuLaunch *launch) {
    const int64_t *rows = launch->data[ROW_SQUARES_ROWS];
    Shape shape = launch->views[ROW_SQUARES_SUMS].shape;
    Squares squares = {0};
    for (int64_t i = 0; i < shape.dims[0]; i++) {
        if (rows[i] < 0) break;
        add_row(&squares, floats_at(launch, ROW_SQUARES_SUMS, i * shape.dims[1]), rows[i] * shape.dims[1],
                shape.dims[1]);
    }
    *(double *)launch->data[ROW_SQUARES_TOTAL] = squares.total + sum_unrounded(&squares.block);
}

const CpuKernel KERNEL_FAMILY(sparse)[] = {
    {.name = "SumRows", .run = run_sum_rows},
    {.name = "RowSquares", .run = run_row_squares},
    {0},
};
