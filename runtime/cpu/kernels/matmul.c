// Shares batched matrix products among threads.
#include "runtime/cpu/kernels/families.h"
#include "runtime/cpu/kernels/gemm.h"

// A task is one part of one matrix of the result.
typedef struct MatMul {
    int64_t batches, rows, columns, depth;
    int64_t part_rows, part_columns, row_parts, column_parts;
} MatMul;

static Error *prepare_matmul(CpuLaunch *launch) {
    enum { WORTH_A_THREAD = 1 << 18, NARROWEST = 96 };
    Shape shape = launch->views[2].shape;
    MatMul *plan = launch->state = ARENA_NEW(&launch->cpu->arena, MatMul, 1);
    *plan = (MatMul){shape_span(shape, 0, shape.rank - 2), shape.dims[shape.rank - 2], last_dim(&launch->views[2]),
                     last_dim(&launch->views[0])};
    double work = (double)plan->rows * (double)plan->columns * (double)plan->depth;
    int64_t wanted = divide_up(launch->cpu->threads, max64(plan->batches, 1));
    int64_t parts = max64((int64_t)fmin((double)wanted, work / WORTH_A_THREAD + 1), 1);
    // Parts that share columns each pack them, and likewise the rows of a transposed a: cut what costs less.
    bool packs_a = launch->views[0].strides[shape.rank - 1] != 1;
    plan->column_parts = packs_a && plan->rows > plan->columns ? 1 : parts;
    while (plan->column_parts > 1 && (parts % plan->column_parts || plan->columns < plan->column_parts * NARROWEST))
        plan->column_parts--;
    plan->part_columns = round_up(divide_up(plan->columns, plan->column_parts), TILE_COLUMNS);
    plan->part_rows = round_up(divide_up(plan->rows, max64(parts / plan->column_parts, 1)), TILE_ROWS);
    plan->column_parts = divide_up(plan->columns, plan->part_columns);
    plan->row_parts = divide_up(plan->rows, plan->part_rows);
    return cpu_reserve_scratch(launch->cpu, gemm_scratch_bytes(), 0);
}

static void matmul_task(const void *context, int64_t task, int thread) {
    const CpuLaunch *launch = context;
    const MatMul *plan = launch->state;
    int64_t column = task % plan->column_parts * plan->part_columns;
    int64_t row = task / plan->column_parts % plan->row_parts * plan->part_rows;
    int64_t batch = task / plan->column_parts / plan->row_parts;
    Matrix a = matrix_of(&launch->views[0], launch->data[0], batch);
    Matrix b = matrix_of(&launch->views[1], launch->data[1], batch);
    Matrix c = matrix_from(matrix_of(&launch->views[2], launch->data[2], batch), row, column);
    Product product = {.rows = min64(plan->part_rows, plan->rows - row),
                       .columns = min64(plan->part_columns, plan->columns - column),
                       .depth = plan->depth,
                       .a = matrix_from(a, row, 0),
                       .c = (float *)c.data,
                       .c_stride = c.row_stride};
    gemm(&product, matrix_from(b, 0, column), cpu_thread_scratch(launch->cpu, thread));
}

static void run_matmul(const CpuLaunch *launch) {
    const MatMul *plan = launch->state;
    pool_run(launch->cpu->pool, plan->batches * plan->row_parts * plan->column_parts, matmul_task, launch);
}

const CpuKernel KERNEL_FAMILY(matmul)[] = {{"MatMul", prepare_matmul, run_matmul}, {0}};
