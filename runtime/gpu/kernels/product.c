// Matrix products, and adding to the stack of gradients.
#include "runtime/kernels/product.h"

#include "runtime/gpu/kernels/families.h"

BatchShape batch_shape_of(const View *matrices) {
    BatchShape batch;
    for (int axis = 0; axis < BATCH_AXES; axis++) {
        int64_t own = matrices->shape.rank - 3 - axis;
        batch.lengths[axis] = divisor_of(own >= 0 ? matrices->shape.dims[own] : 1);
    }
    return batch;
}

MatrixStrides matrix_strides_of(const View *matrices) {
    const int64_t rank = matrices->shape.rank;
    MatrixStrides strides = {.down = matrices->strides[rank - 2], .across = matrices->strides[rank - 1]};
    for (int64_t axis = 0; axis < rank - 2; axis++) strides.batch[axis] = matrices->strides[rank - 3 - axis];
    return strides;
}

TileGrid tile_grid(int64_t rows, int64_t columns, int64_t tile_rows, int64_t tile_columns) {
    return (TileGrid){divisor_of(divide_up(rows, tile_rows)), divisor_of(divide_up(columns, tile_columns))};
}

// A large tile loads half as much for each product. It pays once there are enough to keep the GPU busy.
int choose_tile(const Dispatches *dispatches, int64_t matrices, int64_t rows, int64_t columns) {
    int64_t large = matrices * tiles_of(tile_grid(rows, columns, LARGE_TILE, LARGE_TILE));
    return large >= dispatches->tuning->enough_groups && min64(rows, columns) > SMALL_TILE ? LARGE_TILE : SMALL_TILE;
}

// All but the function and the operands.
static Dispatch product_dispatch(Dispatches *dispatches, const View *a, const View *b, const View *c,
                                 bool is_bfloat16) {
    Arena *arena = dispatches->arena;
    const int64_t rank = a->shape.rank, matrices = shape_span(a->shape, 0, rank - 2);
    ProductArguments *p = ARENA_NEW(arena, ProductArguments, 1);
    *p = (ProductArguments){.rows = a->shape.dims[rank - 2],
                            .columns = b->shape.dims[rank - 1],
                            .depth = a->shape.dims[rank - 1],
                            .batch = batch_shape_of(a),
                            .a = matrix_strides_of(a),
                            .b = matrix_strides_of(b),
                            .c = matrix_strides_of(c)};
    int tile = choose_tile(dispatches, matrices, p->rows, p->columns);
    p->tiles = tile_grid(p->rows, p->columns, tile, tile);
    const char *choices = arena_format(
        arena, "#define TILE %d\n#define A_ALONG_DEPTH %d\n#define B_ALONG_DEPTH %d\n#define IS_BFLOAT16 %d\n", tile,
        p->a.across == 1 || p->a.down != 1, p->b.down == 1 && p->b.across != 1, is_bfloat16);
    return (Dispatch){"product.cl", .before = choices, ARGUMENTS(ProductArguments, p),
                      .groups = matrices * tiles_of(p->tiles)};
}

static void add_variant(Dispatches *dispatches, const char *function, Strided a, Strided b, Strided c,
                        bool is_bfloat16) {
    Dispatch dispatch = product_dispatch(dispatches, &a.view, &b.view, &c.view, is_bfloat16);
    const DispatchOperand places[] = {a.place, b.place, c.place};
    dispatch.function = function;
    dispatch.operands = places;
    dispatch.operand_count = COUNT_OF(places);
    dispatch_add(dispatches, dispatch);
}

void add_product(Dispatches *dispatches, Strided a, Strided b, Strided c) {
    add_variant(dispatches, "product", a, b, c, /* is_bfloat16 = */ false);
}

static void add_kernel(const Kernel *kernel, Dispatches *dispatches, const char *function, bool is_bfloat16) {
    add_variant(dispatches, function, strided_operand(kernel, MATMUL_A), strided_operand(kernel, MATMUL_B),
                strided_operand(kernel, kernel->input_count), is_bfloat16);
}

static void matmul(const Kernel *kernel, Dispatches *dispatches) {
    add_kernel(kernel, dispatches, "product", /* is_bfloat16 = */ false);
}

static void matmul_bf16(const Kernel *kernel, Dispatches *dispatches) {
    add_kernel(kernel, dispatches, "product", /* is_bfloat16 = */ true);
}

static void matmul_onward(const Kernel *kernel, Dispatches *dispatches) {
    add_kernel(kernel, dispatches, "product_onward", /* is_bfloat16 = */ false);
}

static void matmul_accumulate(const Kernel *kernel, Dispatches *dispatches) {
    const View *a = &kernel->views[MATMUL_A], *b = &kernel->views[MATMUL_B];
    View sums = view_row_major(DTYPE_F32, SHAPE(a->shape.dims[0], b->shape.dims[1]));
    Dispatch dispatch = product_dispatch(dispatches, a, b, &sums, /* is_bfloat16 = */ false);
    dispatch.function = "accumulate_product";
    dispatch.operands = first_operands;
    dispatch.operand_count = kernel->input_count + kernel->output_count;
    dispatch_add(dispatches, dispatch);
}

static void accumulate(const Kernel *kernel, Dispatches *dispatches) {
    add_flat(dispatches, "accumulate", kernel, shape_count(kernel->views[0].shape));
}

const GpuKernel gpu_product_kernels[] = {{"Accumulate", accumulate},
                                         {"MatMul", matmul},
                                         {"MatMulAccumulate", matmul_accumulate},
                                         {"MatMulBf16", matmul_bf16},
                                         {"MatMulOnward", matmul_onward},
                                         {0}};
