// A block of b is packed into the second-level cache, and a few rows of a at a time sweep across it.
#include "runtime/cpu/kernels/gemm.h"

#include "runtime/cpu/kernels/transpose.h"

enum {
    BLOCK_COLUMNS = LANES == 16 ? 192 : 128, // with BLOCK_DEPTH, under half of the second-level cache
    BLOCK_ROWS = 1536,                       // of a, where it has to be packed
    FEW_ROWS = 192,
};

void gemm_packed(const Product *product, Packed b) { gemm_strips(&(Strips){*product, b, product->a.row_stride}); }

typedef struct Block {
    Strips strips;
    int64_t task_rows, tasks; // the last task takes the rows that are left over as well
} Block;

static void rows_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Block *block = context;
    Strips some = block->strips;
    int64_t row = task * block->task_rows;
    some.product.rows = task + 1 < block->tasks ? block->task_rows : some.product.rows - row;
    some.product.a.data += row * some.a_stride;
    some.product.c += row * some.product.c_stride;
    gemm_strips(&some);
}

// Cores differ in speed from moment to moment, so a thread that is done with its own part joins in here.
static void multiply_block(const Product *product, bool a_is_packed, Packed b) {
    enum { TERMS_PER_TASK = 1 << 19 };
    Block block = {{*product, b, a_is_packed ? product->depth : product->a.row_stride,
                    a_is_packed || product->a.column_stride == 1}};
    block.task_rows = round_up(divide_up(TERMS_PER_TASK, product->columns * max64(product->depth, 1)), TILE_ROWS);
    block.tasks = max64(product->rows / block.task_rows, 1);
    pool_share(block.tasks, rows_task, &block);
}

static void pack_contiguous_rows(Matrix b, int64_t depth, int64_t columns, float *memory) {
    enum { ROWS_AHEAD = 8 };
    for (int64_t k = 0; k < depth; k++) {
        const float *row = b.data + k * b.row_stride;
        float *to = memory + k * TILE_COLUMNS;
        for (int64_t j = 0; j < columns; j += TILE_COLUMNS, to += depth * TILE_COLUMNS) {
            for (int v = 0; v < TILE_COLUMNS; v += LINE_FLOATS)
                __builtin_prefetch(row + ROWS_AHEAD * b.row_stride + j + v);
            for (int v = 0; v < TILE_COLUMNS; v += LANES)
                vec_store(to + v, j + v < columns ? vec_load_upto(row + j + v, columns - j - v) : vec_all(0));
        }
    }
}

static void pack_strided_rows(Matrix b, int64_t depth, int64_t columns, float *memory) {
    for (int64_t j = 0; j < round_up(columns, TILE_COLUMNS); j += SQUARE) {
        float *panel = memory + j / TILE_COLUMNS * depth * TILE_COLUMNS + j % TILE_COLUMNS;
        int64_t k = 0;
        for (; b.row_stride == 1 && j + SQUARE <= columns && k + SQUARE <= depth; k += SQUARE) {
            const float *from = matrix_from(b, k, j).data;
            for (int i = 0; i < SQUARE && k % LINE_FLOATS == 0; i++)
                __builtin_prefetch(from + (SQUARE + i) * b.column_stride);
            transpose_square(panel + k * TILE_COLUMNS, TILE_COLUMNS, from, b.column_stride);
        }
        for (int64_t rest = k; rest < depth; rest++) memset(panel + rest * TILE_COLUMNS, 0, sizeof(float[SQUARE]));
        for (int64_t i = 0; i < min64(SQUARE, columns - j); i++)
            for (int64_t rest = k; rest < depth; rest++)
                panel[rest * TILE_COLUMNS + i] = *matrix_from(b, rest, j + i).data;
    }
}

Packed gemm_pack(Matrix b, int64_t depth, int64_t columns, float *memory) {
    (b.column_stride == 1 ? pack_contiguous_rows : pack_strided_rows)(b, depth, columns, memory);
    return (Packed){memory, depth * TILE_COLUMNS};
}

// For a transposed a, whose tile would otherwise touch a new cache line at every step: panels of [depth, TILE_ROWS].
static void pack_transposed(Matrix a, int64_t rows, int64_t depth, float *memory) {
    enum { STRIP = 8 }; // steps of depth at a time, so that whole cache lines are written
    for (int64_t first = 0; first < depth; first += STRIP) {
        int64_t end = min64(depth, first + STRIP), row = 0;
        for (; row + TILE_ROWS <= rows; row += TILE_ROWS)
            for (int64_t k = first; k < end; k++)
                memcpy(memory + row * depth + k * TILE_ROWS, a.data + k * a.column_stride + row,
                       sizeof(float[TILE_ROWS]));
        for (int64_t k = first; k < end; k++)
            for (int64_t i = row; i < rows; i++)
                memory[row * depth + k * TILE_ROWS + i - row] = a.data[k * a.column_stride + i];
    }
}

int64_t gemm_scratch_bytes(void) { return (int64_t)sizeof(float) * BLOCK_DEPTH * (BLOCK_COLUMNS + BLOCK_ROWS); }

// One block of depth, and at most BLOCK_ROWS rows.
static void multiply_slab(Product slab, Matrix b, float *scratch) {
    int64_t columns = slab.columns;
    bool packs_a = slab.a.row_stride == 1 && slab.a.column_stride > LINE_FLOATS;
    if (packs_a) {
        float *packed = scratch + BLOCK_DEPTH * BLOCK_COLUMNS;
        pack_transposed(slab.a, slab.rows, slab.depth, packed);
        slab.a = (Matrix){packed, 1, TILE_ROWS};
    }
    int64_t widest = BLOCK_DEPTH * BLOCK_COLUMNS / max64(slab.depth, 1) / TILE_COLUMNS * TILE_COLUMNS;
    int64_t width = round_up(divide_up(columns, divide_up(columns, widest)), TILE_COLUMNS);
    float *c = slab.c;
    for (int64_t column = 0; column < columns; column += width) {
        slab.columns = min64(width, columns - column);
        slab.c = c + column;
        multiply_block(&slab, packs_a, gemm_pack(matrix_from(b, 0, column), slab.depth, slab.columns, scratch));
    }
}

static void multiply_slabs(const Product *product, Matrix b, float *scratch) {
    int64_t slabs = max64(divide_up(product->depth, BLOCK_DEPTH), 1);
    int64_t depth = round_up(divide_up(product->depth, slabs), LINE_FLOATS);
    for (int64_t row = 0; row < product->rows; row += BLOCK_ROWS) {
        for (int64_t k = 0; k == 0 || k < product->depth; k += max64(depth, 1)) {
            Product slab = *product;
            slab.rows = min64(BLOCK_ROWS, product->rows - row);
            slab.depth = min64(depth, product->depth - k);
            slab.a = matrix_from(product->a, row, k);
            slab.c += row * product->c_stride;
            slab.adds |= k > 0;
            multiply_slab(slab, matrix_from(b, k, 0), scratch);
        }
    }
}

// With few rows, packing a transposed b would cost much of the time. As (b' a')' it is read where it lies, and only the
// small a is packed. Each sum has the same terms in the same order.
static void multiply_swapped(const Product *product, Matrix b, float *scratch) {
    enum { WIDEST = 2304 };
    _Static_assert((int)WIDEST * FEW_ROWS <= BLOCK_DEPTH * BLOCK_ROWS, "the result goes where a would be packed");
    float *flipped = scratch + BLOCK_DEPTH * BLOCK_COLUMNS;
    int64_t rows = product->rows,
            width = round_up(divide_up(product->columns, divide_up(product->columns, WIDEST)), 3 * SQUARE);
    for (int64_t first = 0; first < product->columns; first += width) {
        int64_t columns = min64(width, product->columns - first), j = 0;
        Matrix a = matrix_transposed(matrix_from(b, 0, first));
        multiply_slabs(&(Product){columns, rows, product->depth, a, flipped, rows}, matrix_transposed(product->a),
                       scratch);
        float *c = product->c + first; // filled along its rows, which is faster here than transpose_floats
        for (int64_t i = 0; i < rows; i += SQUARE)
            for (j = 0; j + SQUARE <= columns; j += SQUARE)
                transpose_square(c + i * product->c_stride + j, product->c_stride, flipped + j * rows + i, rows);
        for (; j < columns; j++)
            for (int64_t i = 0; i < rows; i++) c[i * product->c_stride + j] = flipped[j * rows + i];
    }
}

void gemm(const Product *product, Matrix b, float *scratch) {
    bool few_rows = product->rows <= FEW_ROWS && product->rows % LANES == 0 && product->rows % SQUARE == 0 &&
                    3 * product->rows <= min64(product->columns, product->depth);
    if (!product->rows || !product->columns) return;
    (few_rows && b.row_stride == 1 && !product->adds ? multiply_swapped : multiply_slabs)(product, b, scratch);
}
