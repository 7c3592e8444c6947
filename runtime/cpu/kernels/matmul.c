// Shares batched matrix products among threads.
#include "runtime/cpu/kernels/families.h"
#include "runtime/cpu/kernels/gemm.h"

// A task is one part of one matrix of the result.
typedef struct MatMul {
    int64_t batches, rows, columns, depth;
    int64_t part_rows, part_columns, row_parts, column_parts;
} MatMul;

// Into at most that many parts of whole tiles. Returns how many there are.
static int64_t cut(int64_t size, int64_t parts, int64_t tile, int64_t *part_size) {
    *part_size = round_up(max64(divide_up(size, max64(parts, 1)), 1), tile);
    return divide_up(size, *part_size);
}

static Error *prepare_matmul(CpuLaunch *launch) {
    enum { WORTH_A_THREAD = 1 << 18, NARROWEST = 96 };
    Shape shape = launch->views[2].shape;
    MatMul *plan = launch->state = ARENA_NEW(&launch->cpu->arena, MatMul, 1);
    *plan = (MatMul){shape_span(shape, 0, shape.rank - 2), shape.dims[shape.rank - 2], last_dim(&launch->views[2]),
                     last_dim(&launch->views[0])};
    double work = (double)plan->rows * (double)plan->columns * (double)plan->depth;
    int64_t parts = (int64_t)fmin(ceil(launch->cpu->threads / (double)plan->batches), work / WORTH_A_THREAD + 1);
    // Parts that share columns each pack them, and likewise the rows of a transposed a: cut what costs less.
    bool packs_a = launch->views[0].strides[shape.rank - 1] != 1;
    int64_t across = 1;
    for (int64_t n = 2; n <= parts && !(packs_a && plan->rows > plan->columns); n++)
        if (parts % n == 0 && plan->columns >= n * NARROWEST) across = n;
    plan->column_parts = cut(plan->columns, across, TILE_COLUMNS, &plan->part_columns);
    plan->row_parts = cut(plan->rows, parts / across, TILE_ROWS, &plan->part_rows);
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
