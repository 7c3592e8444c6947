// "MatMul" and "MatMulOnward", and the cutting of a product into parts for threads.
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

static int64_t first_column(const ProductCut *cut, int64_t part) {
    return part % cut->column_parts * cut->part_columns;
}

static Product product_part(const Product *whole, const ProductCut *cut, int64_t part) {
    int64_t row = part / cut->column_parts * cut->part_rows, column = first_column(cut, part);
    Product product = *whole;
    product.rows = min64(cut->part_rows, whole->rows - row);
    product.columns = min64(cut->part_columns, whole->columns - column);
    product.a = matrix_from(whole->a, row, 0);
    product.c += row * whole->c_stride + column;
    return product;
}

void gemm_part(const Product *whole, Matrix b, const ProductCut *cut, int64_t part, float *scratch) {
    Product product = product_part(whole, cut, part);
    gemm(&product, matrix_from(b, 0, first_column(cut, part)), scratch);
}

typedef struct CutProduct {
    Cpu *cpu;
    const Product *product;
    Matrix b;
    ProductCut cut;
} CutProduct;

static void part_task(const void *context, int64_t task, int thread) {
    const CutProduct *whole = context;
    gemm_part(whole->product, whole->b, &whole->cut, task, cpu_thread_scratch(whole->cpu, thread));
}

void multiply_on_threads(Cpu *cpu, const Product *product, Matrix b) {
    const CutProduct whole = {cpu, product, b, product_cut(product, 1, cpu->threads)};
    pool_run(cpu->pool, whole.cut.count, part_task, &whole);
}

// In a batch of products, a task is one part of one matrix of the result.
typedef struct MatMul {
    int64_t batches;
    Product product; // without the addresses of a and c, which each task fills in
    ProductCut cut;
} MatMul;

static Error *prepare_matmul(CpuLaunch *launch) {
    const View *a = &launch->views[MATMUL_A], *c = &launch->views[launch->input_count];
    int64_t rank = c->shape.rank;
    MatMul *plan = launch->state = ARENA_NEW(&launch->cpu->arena, MatMul, 1);
    plan->batches = shape_span(c->shape, 0, rank - 2);
    plan->product = (Product){.rows = c->shape.dims[rank - 2],
                              .columns = last_dim(c),
                              .depth = last_dim(a),
                              .a = {NULL, a->strides[rank - 2], a->strides[rank - 1]},
                              .c_stride = c->strides[rank - 2],
                              .continues = launch->input_count > MATMUL_ONWARD_SUMS};
    plan->cut = product_cut(&plan->product, plan->batches, launch->cpu->threads);
    return cpu_reserve_scratch(launch->cpu, gemm_scratch_bytes(), 0);
}

static void matmul_task(const void *context, int64_t task, int thread) {
    const CpuLaunch *launch = context;
    const MatMul *plan = launch->state;
    int64_t batch = task / plan->cut.count;
    Product product = plan->product;
    product.a = matrix_of(&launch->views[MATMUL_A], launch->data[MATMUL_A], batch);
    product.c = (float *)matrix_of(&launch->views[launch->input_count], launch->data[launch->input_count], batch).data;
    gemm_part(&product, matrix_of(&launch->views[MATMUL_B], launch->data[MATMUL_B], batch), &plan->cut,
              task % plan->cut.count, cpu_thread_scratch(launch->cpu, thread));
}

static PackedMatrix *find_or_add_matrix(Cpu *cpu, Frozen *frozen, const Product *product, Matrix b) {
    for (int i = 0; i < frozen->matrices.count; i++) {
        PackedMatrix *known = &frozen->matrices.items[i];
        if (known->source == b.data && known->rows == product->depth && known->columns == product->columns &&
            known->row_stride == b.row_stride && known->column_stride == b.column_stride)
            return known;
    }
    void *memory = NULL;
    int64_t bytes = float_bytes(packed_floats(product->depth, product->columns));
    error_free(cpu->device.ops->reserve_on_host(&cpu->device, bytes, &memory));
    LIST_PUSH(&cpu->arena, frozen->matrices,
              (PackedMatrix){b.data, product->depth, product->columns, b.row_stride, b.column_stride, memory});
    return &frozen->matrices.items[frozen->matrices.count - 1];
}

// A frozen b is packed at its first use, for all the kernels that read it. Any other gives NULL.
static const float *packed_for_good(Cpu *cpu, const Product *product, Matrix b) {
    Frozen *frozen = cpu_frozen_at(cpu, b.data);
    if (!frozen) return NULL;
    PackedMatrix *matrix = find_or_add_matrix(cpu, frozen, product, b);
    if (matrix->packed && !matrix->is_current) gemm_pack(b, product->depth, product->columns, matrix->packed);
    matrix->is_current = true;
    return matrix->packed;
}

typedef struct PackedRun {
    Product product;
    const ProductCut *cut;
    Packed b;
} PackedRun;

static void packed_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const PackedRun *run = context;
    Product product = product_part(&run->product, run->cut, task);
    gemm_prepacked(&product, packed_from(run->b, 0, first_column(run->cut, task)));
}

static bool run_with_packed_b(Cpu *cpu, const Product *product, Matrix b, const ProductCut *cut) {
    if (!cpu->frozen.count || !product->depth || gemm_is_narrow(product)) return false;
    if (product->a.column_stride != 1 && product->rows > TILE_ROWS) return false; // `gemm` packs such an a
    Packed packed = {packed_for_good(cpu, product, b), product->depth * TILE_COLUMNS, TILE_COLUMNS};
    if (packed.data) pool_run(cpu->pool, cut->count, packed_task, &(PackedRun){*product, cut, packed});
    return packed.data != NULL;
}

static void run_matmul(const CpuLaunch *launch) {
    const MatMul *plan = launch->state;
    if (plan->batches != 1) {
        pool_run(launch->cpu->pool, plan->batches * plan->cut.count, matmul_task, launch);
        return;
    }
    Product product = plan->product;
    product.a.data = launch->data[MATMUL_A];
    product.c = launch->data[launch->input_count];
    Matrix b = matrix_of(&launch->views[MATMUL_B], launch->data[MATMUL_B], 0);
    if (!run_with_packed_b(launch->cpu, &product, b, &plan->cut)) multiply_without_zeros(launch->cpu, &product, b);
}

const CpuKernel KERNEL_FAMILY(matmul)[] = {
    {.name = "MatMul", .prepare = prepare_matmul, .run = run_matmul},
    {.name = "MatMulOnward", .prepare = prepare_matmul, .run = run_matmul},
    {0},
};
