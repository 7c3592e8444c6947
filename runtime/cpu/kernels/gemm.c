// Cuts a product into blocks that fit the caches, and packs them. From the outside in, the loops are:
//
//   multiply_in_blocks     over blocks of rows, and then blocks of the depth
//   multiply_depth_block   over blocks of columns; each block of b is packed, and stays in the second-level cache
//   multiply_packed_block  over groups of strips, which idle threads may take
//   gemm_strips            over strips, and then panels (in gemm_tiles.c)
//
// Scratch holds one packed block of b, after it one of a, and last the running sums of multiply_then_add.
#include "runtime/cpu/kernels/gemm.h"

#include "runtime/cpu/kernels/transpose.h"

enum {
    BLOCK_COLUMNS = VECTOR_FLOATS == 16 ? 192 : 128, // so that a block of b takes under half of the second-level cache
    BLOCK_ROWS = 1536,
    B_BLOCK_FLOATS = BLOCK_DEPTH * BLOCK_COLUMNS,
    A_BLOCK_FLOATS = BLOCK_DEPTH * BLOCK_ROWS,
    SUMS_SIDE = 384, // the most rows and columns of running sums
    FEW_ROWS = 192,  // the most for multiply_swapped
};

void gemm_packed(const Product *product, Packed b) {
    gemm_strips(&(Strips){.product = *product, .b = b, .a_stride = product->a.row_stride});
}

typedef struct Block {
    Strips strips;
    int64_t task_rows, tasks; // the last task takes the rows that are left over as well
} Block;

static void rows_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Block *block = context;
    Strips own = block->strips;
    int64_t row = task * block->task_rows;
    own.product.rows = task + 1 < block->tasks ? block->task_rows : own.product.rows - row;
    own.product.a.data += row * own.a_stride;
    own.product.c += row * own.product.c_stride;
    own.product.upcoming = upcoming_part(own.product.upcoming, task, block->tasks);
    gemm_strips(&own);
}

// Cores differ in speed from moment to moment, so a thread that is done with its own part joins in here.
static void multiply_packed_block(const Product *product, bool a_is_packed, Packed b) {
    enum { TERMS_PER_TASK = 1 << 19 };
    Block block = {.strips = {.product = *product,
                              .b = b,
                              .a_stride = a_is_packed ? product->depth : product->a.row_stride,
                              .prefetches = a_is_packed || product->a.column_stride == 1}};
    block.task_rows = round_up(divide_up(TERMS_PER_TASK, product->columns * max64(product->depth, 1)), TILE_ROWS);
    block.tasks = max64(product->rows / block.task_rows, 1);
    pool_share(block.tasks, rows_task, &block);
}

// The two ways of packing b are not inlined, so that each has all the registers to itself.
static __attribute__((noinline)) void pack_contiguous_rows(Matrix b, int64_t depth, int64_t columns, float *memory) {
    enum { ROWS_AHEAD = 8, FLOATS_AHEAD = 1024 };
    const int64_t ahead = max64(ROWS_AHEAD, FLOATS_AHEAD / max64(columns, 1)) * b.row_stride;
    for (int64_t k = 0; k < depth; k++) {
        const float *row = b.data + k * b.row_stride;
        float *to = memory + k * TILE_COLUMNS;
        for (int64_t j = 0; j < columns; j += TILE_COLUMNS, to += depth * TILE_COLUMNS) {
            const int64_t width = min64(TILE_COLUMNS, columns - j);
            UNROLL_FULLY
            for (int v = 0; v < TILE_COLUMNS; v += VECTOR_FLOATS) {
                if (v >= width) break;
                if (v % LINE_FLOATS == 0) __builtin_prefetch(row + ahead + j + v);
                vec_store(to + v, vec_load_upto(row + j + v, width - v));
            }
        }
    }
}

// SQUARE columns at a time. Where they are contiguous, whole squares are transposed at once.
static __attribute__((noinline)) void pack_strided_rows(Matrix b, int64_t depth, int64_t columns, float *memory) {
    for (int64_t j = 0; j < round_up(columns, VECTOR_FLOATS); j += SQUARE) {
        float *panel = memory + j / TILE_COLUMNS * depth * TILE_COLUMNS + j % TILE_COLUMNS;
        int64_t k = 0;
        // The rows that whole squares cover.
        const int64_t square_depth = b.row_stride == 1 && j + SQUARE <= columns ? depth / SQUARE * SQUARE : 0;
        for (; k < square_depth; k += SQUARE) {
            const float *from = matrix_from(b, k, j).data;
            if (k % LINE_FLOATS == 0) // once for each cache line, prefetch the next columns
                for (int i = 0; i < SQUARE; i++) __builtin_prefetch(from + (SQUARE + i) * b.column_stride);
            transpose_square(panel + k * TILE_COLUMNS, TILE_COLUMNS, from, b.column_stride);
        }
        // The other rows go element by element, over zeros that pad the last vector.
        for (int64_t row = k; row < depth; row++) memset(panel + row * TILE_COLUMNS, 0, sizeof(float[SQUARE]));
        for (int64_t i = 0; i < min64(SQUARE, columns - j); i++)
            for (int64_t row = k; row < depth; row++) panel[row * TILE_COLUMNS + i] = *matrix_from(b, row, j + i).data;
    }
}

Packed gemm_pack(Matrix b, int64_t depth, int64_t columns, float *memory) {
    if (b.column_stride == 1)
        pack_contiguous_rows(b, depth, columns, memory);
    else
        pack_strided_rows(b, depth, columns, memory);
    return (Packed){memory, depth * TILE_COLUMNS, TILE_COLUMNS};
}

// Packs each strip of a column-major a as [depth, TILE_ROWS]. Unpacked, each term would touch a new cache line.
static void pack_column_major_a(Matrix a, int64_t rows, int64_t depth, float *memory) {
    enum { COLUMNS_AT_ONCE = 8 }; // so that whole cache lines are written
    for (int64_t first = 0; first < depth; first += COLUMNS_AT_ONCE) {
        int64_t end = min64(depth, first + COLUMNS_AT_ONCE), row = 0;
        for (; row + TILE_ROWS <= rows; row += TILE_ROWS)
            for (int64_t k = first; k < end; k++)
                memcpy(memory + row * depth + k * TILE_ROWS, a.data + k * a.column_stride + row,
                       sizeof(float[TILE_ROWS]));
        // The last strip may be short of rows.
        for (int64_t k = first; k < end; k++)
            for (int64_t i = row; i < rows; i++)
                memory[row * depth + k * TILE_ROWS + i - row] = a.data[k * a.column_stride + i];
    }
}

int64_t gemm_scratch_bytes(void) {
    return (int64_t)sizeof(float) * (B_BLOCK_FLOATS + A_BLOCK_FLOATS + SUMS_SIDE * SUMS_SIDE);
}

// For a product of at most BLOCK_ROWS rows and BLOCK_DEPTH depth.
static void multiply_depth_block(Product block, Matrix b, float *scratch) {
    int64_t columns = block.columns;
    // With one panel, each element of a is read only once, so packing it pays only if its columns lie far apart.
    const int64_t near = columns <= TILE_COLUMNS ? 4 * LINE_FLOATS : LINE_FLOATS;
    bool packs_a = block.a.row_stride == 1 && block.a.column_stride > near;
    if (packs_a) {
        float *packed = scratch + B_BLOCK_FLOATS;
        pack_column_major_a(block.a, block.rows, block.depth, packed);
        block.a = (Matrix){packed, 1, TILE_ROWS};
    }
    if (is_as_if_packed(b, columns)) {
        multiply_packed_block(&block, packs_a, (Packed){.data = b.data, .row_stride = columns});
        return;
    }
    // Blocks of whole panels, about equally wide. With less depth, more columns fit.
    int64_t widest = B_BLOCK_FLOATS / max64(block.depth, 1) / TILE_COLUMNS * TILE_COLUMNS;
    int64_t width = round_up(divide_up(columns, divide_up(columns, widest)), TILE_COLUMNS);
    float *c = block.c;
    for (int64_t column = 0; column < columns; column += width) {
        block.columns = min64(width, columns - column);
        block.c = c + column;
        Packed packed_b = gemm_pack(matrix_from(b, 0, column), block.depth, block.columns, scratch);
        multiply_packed_block(&block, packs_a, packed_b);
    }
}

// Cuts a depth above 0 into blocks that are about equal.
static int64_t even_block_depth(int64_t depth) {
    return round_up(divide_up(depth, divide_up(depth, BLOCK_DEPTH)), LINE_FLOATS);
}

static void multiply_in_blocks(const Product *product, Matrix b, float *scratch) {
    int64_t end = max64(product->depth, 1); // an empty sum takes one block too, which writes its zeros
    int64_t block_depth = even_block_depth(end);
    for (int64_t row = 0; row < product->rows; row += BLOCK_ROWS) {
        for (int64_t k = 0; k < end; k += block_depth) {
            Product block = *product;
            block.rows = min64(BLOCK_ROWS, product->rows - row);
            block.depth = min64(block_depth, product->depth - k);
            block.a = matrix_from(product->a, row, k);
            block.c += row * product->c_stride;
            block.continues = product->continues || k > 0;
            multiply_depth_block(block, matrix_from(b, k, 0), scratch);
        }
    }
}

// c keeps its values until the chains are finished, so chains of several blocks must run elsewhere.
static void multiply_then_add(const Product *product, Matrix b, float *scratch) {
    float *sums = scratch + B_BLOCK_FLOATS + A_BLOCK_FLOATS;
    for (int64_t row = 0; row < product->rows; row += SUMS_SIDE) {
        for (int64_t column = 0; column < product->columns; column += SUMS_SIDE) {
            int64_t rows = min64(SUMS_SIDE, product->rows - row), columns = min64(SUMS_SIDE, product->columns - column);
            Product piece = {rows, columns, product->depth, matrix_from(product->a, row, 0), sums, columns};
            multiply_in_blocks(&piece, matrix_from(b, 0, column), scratch);
            for (int64_t i = 0; i < rows; i++) {
                float *c = product->c + (row + i) * product->c_stride + column;
                for (int64_t j = 0; j < columns; j++) c[j] += sums[i * columns + j];
            }
        }
    }
}

// With few rows, packing a column-major b would take much of the time. So this computes the transpose of c, as b' a'
// (a prime marks a transpose): b is then read where it lies, and only the small a is packed. Each sum has the same
// terms in the same order.
static void multiply_swapped(const Product *product, Matrix b, float *scratch) {
    enum { WIDEST = 2304 }; // columns of c at a time
    _Static_assert((int)WIDEST * FEW_ROWS <= A_BLOCK_FLOATS, "the result goes where a would be packed");
    float *transposed_c = scratch + B_BLOCK_FLOATS;
    int64_t rows = product->rows;
    // 3 * SQUARE is a whole number of both squares and strips.
    int64_t width = round_up(divide_up(product->columns, divide_up(product->columns, WIDEST)), 3 * SQUARE);
    for (int64_t first = 0; first < product->columns; first += width) {
        int64_t columns = min64(width, product->columns - first), j = 0;
        Product swapped = {.rows = columns,
                           .columns = rows,
                           .depth = product->depth,
                           .a = matrix_transposed(matrix_from(b, 0, first)),
                           .c = transposed_c,
                           .c_stride = rows};
        multiply_in_blocks(&swapped, matrix_transposed(product->a), scratch);
        float *c = product->c + first; // filled along its rows, which is faster here than transpose_floats
        for (int64_t i = 0; i < rows; i += SQUARE)
            for (j = 0; j + SQUARE <= columns; j += SQUARE)
                transpose_square(c + i * product->c_stride + j, product->c_stride, transposed_c + j * rows + i, rows);
        for (; j < columns; j++)
            for (int64_t i = 0; i < rows; i++) c[i * product->c_stride + j] = transposed_c[j * rows + i];
    }
}

static bool is_faster_swapped(const Product *product, Matrix b) {
    if (b.row_stride != 1 || product->adds || product->continues) return false;
    if (product->rows % VECTOR_FLOATS != 0 || product->rows % SQUARE != 0) return false;
    return product->rows <= FEW_ROWS && 3 * product->rows <= min64(product->columns, product->depth);
}

enum { NARROW_ROWS = 64 }; // at a time

// A few columns would fill little of each vector, so here a vector holds neighbouring rows: each column of c is the
// one-row product of b's column and the transpose of a. Each sum has the same terms in the same order.
static void multiply_narrow(const Product *product, Matrix b, float *scratch) {
    float sums[NARROW_ROWS];
    for (int64_t row = 0; row < product->rows; row += NARROW_ROWS) {
        int64_t rows = min64(NARROW_ROWS, product->rows - row);
        Packed a = gemm_pack(matrix_transposed(matrix_from(product->a, row, 0)), product->depth, rows, scratch);
        for (int64_t column = 0; column < product->columns; column++) {
            Matrix factors = matrix_transposed(matrix_from(b, 0, column));
            gemm_one_row(&(Product){.rows = 1, .columns = rows, .depth = product->depth, .a = factors, .c = sums}, a);
            for (int64_t i = 0; i < rows; i++) product->c[(row + i) * product->c_stride + column] = sums[i];
        }
    }
}

bool gemm_is_narrow(const Product *product) {
    if (product->adds || product->continues || product->a.column_stride != 1) return false;
    return product->columns <= VECTOR_FLOATS / 4 && product->rows >= NARROW_ROWS / 2 && product->depth >= 2 * SQUARE &&
           product->depth <= B_BLOCK_FLOATS / NARROW_ROWS;
}

void gemm(const Product *product, Matrix b, float *scratch) {
    if (!product->rows || !product->columns) return;
    if (gemm_is_narrow(product))
        multiply_narrow(product, b, scratch);
    else if (is_faster_swapped(product, b))
        multiply_swapped(product, b, scratch);
    else if (product->adds && product->depth > BLOCK_DEPTH)
        multiply_then_add(product, b, scratch);
    else
        multiply_in_blocks(product, b, scratch);
}

void gemm_prepacked(const Product *product, Packed b) {
    enum { SMALL = 1 << 20 }; // multiplications
    if (product->rows == 1 && !product->continues && b.row_stride == TILE_COLUMNS) {
        gemm_one_row(product, b);
        return;
    }
    if (product->depth * product->columns <= B_BLOCK_FLOATS &&
        product->rows * product->depth * product->columns <= SMALL) {
        gemm_packed(product, b);
        return;
    }
    int64_t block_depth = even_block_depth(product->depth);
    int64_t width = B_BLOCK_FLOATS / block_depth / TILE_COLUMNS * TILE_COLUMNS;
    const int64_t blocks = divide_up(product->columns, width) * divide_up(product->depth, block_depth);
    for (int64_t column = 0, done = 0; column < product->columns; column += width) {
        for (int64_t k = 0; k < product->depth; k += block_depth) {
            Product block = *product;
            block.columns = min64(width, product->columns - column);
            block.depth = min64(block_depth, product->depth - k);
            block.a = matrix_from(product->a, 0, k);
            block.c += column;
            block.continues = product->continues || k > 0;
            block.upcoming = upcoming_part(product->upcoming, done++, blocks);
            multiply_packed_block(&block, false, packed_from(b, k, column));
        }
    }
}
