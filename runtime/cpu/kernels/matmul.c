// The "MatMul" kernel, and the cutting of a product into parts for threads.
#include "runtime/cpu/kernels/matmul.h"

#include "runtime/cpu/kernels/families.h"
#include "runtime/kernels/product.h"

// Cuts an axis into at most `parts` parts of whole tiles. Returns how many there are.
static int64_t cut_axis(int64_t size, int64_t parts, int64_t tile, int64_t *part_size) {
    *part_size = round_up(max64(divide_up(size, max64(parts, 1)), 1), tile);
    return divide_up(size, *part_size);
}

// The memory that a part reads, with `across` of the parts side by side: its rows of a, and its columns of b. Rows are
// weighted to favour parts of whole rows. Other kernels share a tensor out by rows, so such a part finds them in cache.
static double part_cost(const Product *product, int64_t parts, int64_t across) {
    return 1.5 * (double)product->rows * (double)across / (double)parts + (double)product->columns / (double)across;
}

ProductCut product_cut(const Product *product, int64_t products, int threads) {
    enum { WORTH_A_THREAD = 1 << 18, NARROWEST = 96 }; // multiplications, and columns of a part
    double work = (double)product->rows * (double)product->columns * (double)product->depth;
    int64_t parts = (int64_t)fmin(ceil(threads / (double)products), work / WORTH_A_THREAD + 1);
    int64_t across = 1;
    int64_t most_across = min64(parts, product->columns / NARROWEST);
    for (int64_t n = 2; n <= most_across; n++)
        if (parts % n == 0 && part_cost(product, parts, n) < part_cost(product, parts, across)) across = n;
    ProductCut cut;
    cut.column_parts = cut_axis(product->columns, across, TILE_COLUMNS, &cut.part_columns);
    cut.count = cut.column_parts * cut_axis(product->rows, parts / across, TILE_ROWS, &cut.part_rows);
    return cut;
}

void gemm_part(const Product *whole, Matrix b, const ProductCut *cut, int64_t part, float *scratch) {
    int64_t row = part / cut->column_parts * cut->part_rows, column = part % cut->column_parts * cut->part_columns;
    Product product = *whole;
    product.rows = min64(cut->part_rows, whole->rows - row);
    product.columns = min64(cut->part_columns, whole->columns - column);
    product.a = matrix_from(whole->a, row, 0);
    product.c += row * whole->c_stride + column;
    gemm(&product, matrix_from(b, 0, column), scratch);
}

// A task is one part of one matrix of the result.
typedef struct MatMul {
    int64_t batches;
    Product product; // without the addresses of a and c, which each task fills in
    ProductCut cut;
} MatMul;

static Error *prepare_matmul(CpuLaunch *launch) {
    const View *a = &launch->views[MATMUL_A], *c = &launch->views[MATMUL_C];
    int64_t rank = c->shape.rank;
    MatMul *plan = launch->state = ARENA_NEW(&launch->cpu->arena, MatMul, 1);
    plan->batches = shape_span(c->shape, 0, rank - 2);
    plan->product = (Product){.rows = c->shape.dims[rank - 2],
                              .columns = last_dim(c),
                              .depth = last_dim(a),
                              .a = {NULL, a->strides[rank - 2], a->strides[rank - 1]},
                              .c_stride = c->strides[rank - 2]};
    plan->cut = product_cut(&plan->product, plan->batches, launch->cpu->threads);
    return cpu_reserve_scratch(launch->cpu, gemm_scratch_bytes(), 0);
}

static void matmul_task(const void *context, int64_t task, int thread) {
    const CpuLaunch *launch = context;
    const MatMul *plan = launch->state;
    int64_t batch = task / plan->cut.count;
    Product product = plan->product;
    product.a = matrix_of(&launch->views[MATMUL_A], launch->data[MATMUL_A], batch);
    product.c = (float *)matrix_of(&launch->views[MATMUL_C], launch->data[MATMUL_C], batch).data;
    gemm_part(&product, matrix_of(&launch->views[MATMUL_B], launch->data[MATMUL_B], batch), &plan->cut,
              task % plan->cut.count, cpu_thread_scratch(launch->cpu, thread));
}

static void run_matmul(const CpuLaunch *launch) {
    const MatMul *plan = launch->state;
    pool_run(launch->cpu->pool, plan->batches * plan->cut.count, matmul_task, launch);
}

const CpuKernel KERNEL_FAMILY(matmul)[] = {
    {.name = "MatMul", .prepare = prepare_matmul, .run = run_matmul},
    {0},
};
