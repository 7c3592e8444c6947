// The interpreter for elementwise chains. It walks the operands in blocks that fit the first-level cache, and runs all
// the operations on one block before it goes on. So a chain reads and writes memory once.
//
// Each value of the formula, be it an input or an operation's result, has a register: a dense array that holds the
// current block of it, in the type that the chain computes on. An operand that is already like that is used in place.
#include "runtime/cpu/kernels/map.h"

#include "runtime/cpu/kernels/transpose.h"
#include "runtime/map_axes.h"

enum { MAX_VALUES = MAP_MAX_INPUTS + MAP_MAX_OPERATIONS };

// The plan has axes of its own, from the innermost outward. A block spans only the first two.
enum { COLUMN_AXIS, ROW_AXIS };

typedef struct Operand {
    DType dtype;
    int64_t element_bytes;
    int64_t strides[MAX_RANK]; // along the plan's axes
    bool is_dense;             // a block of it is contiguous and of the computed type, so it can serve as a register
    const int32_t *offsets;    // of each element of a block, or NULL where the strides say it; see plan_short_rows
} Operand;

// A block is part of one row, or several whole rows. Where an operand is transposed against the output, a block is
// instead a rectangle of which both sides are at least a cache line long.
struct MapPlan {
    Cpu *cpu;
    const MapParams *formula;
    int inputs, outputs, rank;
    DType computed; // the type of every register
    int64_t dims[MAX_RANK];
    int64_t block_columns, block_rows, blocks, blocks_per_task;
    bool adds_and_activates; // the whole formula is one for map_add_and_activate
    int prefetched_count;
    uint8_t prefetched[MAP_MAX_OPERANDS]; // the operands whose next block is prefetched while the operations run
    Operand operands[];                   // the inputs, then the outputs
};

typedef struct Block {
    int64_t rows, columns;
    int64_t at[MAX_RANK]; // the index of its first element along each axis
} Block;

typedef struct MapRun {
    const MapPlan *plan;
    void *const *data;
} MapRun;

static void plan_axes(MapPlan *plan, const View *views) {
    const int count = plan->inputs + plan->outputs;
    MapAxis axes[MAX_RANK];
    plan->rank = map_find_axes(views, count, plan->inputs, axes);
    for (int axis = 0; axis < plan->rank; axis++) {
        plan->dims[axis] = axes[axis].length;
        for (int i = 0; i < count; i++) plan->operands[i].strides[axis] = axes[axis].strides[i];
    }
    while (plan->rank <= ROW_AXIS) plan->dims[plan->rank++] = 1; // blocks need both of their axes
}

static void swap_with_row_axis(int64_t *by_axis, int axis) {
    int64_t of_rows = by_axis[ROW_AXIS];
    by_axis[ROW_AXIS] = by_axis[axis];
    by_axis[axis] = of_rows;
}

// Looks for a transposed operand: one that is contiguous along another axis than the output. If there is one, makes
// that axis the row axis, so that a block is contiguous one way or the other in both, and returns true.
static bool plan_transposition(MapPlan *plan) {
    int count = plan->inputs + plan->outputs, contiguous_axis = COLUMN_AXIS;
    for (const Operand *operand = plan->operands; operand < plan->operands + count; operand++) {
        if (operand->strides[COLUMN_AXIS] <= 1) continue;
        for (int axis = ROW_AXIS; axis < plan->rank; axis++)
            if (operand->strides[axis] == 1 && plan->dims[axis] >= SQUARE) contiguous_axis = axis;
    }
    if (contiguous_axis == COLUMN_AXIS || plan->dims[COLUMN_AXIS] < SQUARE) return false;
    swap_with_row_axis(plan->dims, contiguous_axis);
    for (int i = 0; i < count; i++) swap_with_row_axis(plan->operands[i].strides, contiguous_axis);
    return true;
}

// As many rows as fit in a block or, if some number of them makes a whole number of vectors, the largest such number.
static int64_t rows_per_block(int64_t columns) {
    const int64_t most = MAP_BLOCK / max64(columns, 1);
    for (int64_t rows = most; rows > 0; rows--)
        if (rows * columns % VECTOR_FLOATS == 0) return rows;
    return most;
}

// The offsets of a block that has the first `axes` axes whole, and `rows` of the next. NULL if they count up from 0.
static const int32_t *list_offsets(const MapPlan *plan, const Operand *operand, int axes, int64_t rows) {
    int32_t offsets[MAP_BLOCK] = {0};
    int64_t count = 1;
    bool counts_up = true;
    for (int axis = 0; axis <= axes; axis++) {
        const int64_t inner = count;
        for (; count < inner * (axis < axes ? plan->dims[axis] : rows); count++) {
            offsets[count] = offsets[count - inner] + (int32_t)operand->strides[axis];
            counts_up &= offsets[count] == count;
        }
    }
    return counts_up ? NULL : arena_copy(&plan->cpu->arena, offsets, (size_t)count * sizeof *offsets);
}

static void drop_axes_after_first(int64_t *by_axis, int dropped, int rank) {
    for (int axis = ROW_AXIS; axis + dropped < rank; axis++) by_axis[axis] = by_axis[axis + dropped];
}

// Rows of a few floats, such as complex numbers, would each cost a call, and leave blocks nearly empty. So as many axes
// as fit become the columns, and an operand whose block is scattered gets a list of its offsets.
static void plan_short_rows(MapPlan *plan, const View *views) {
    const int count = plan->inputs + plan->outputs;
    int64_t columns = plan->dims[COLUMN_AXIS];
    if (columns >= WIDEST_VECTOR_FLOATS || !shape_count(views[plan->inputs].shape)) return;
    for (int i = 0; i < count; i++) {
        if (views[i].dtype != DTYPE_F32) return;
        for (int axis = 0; axis < plan->rank; axis++)
            if (llabs(plan->operands[i].strides[axis]) > INT32_MAX / MAP_BLOCK) return;
    }
    int axes = 1;
    while (axes + 1 < plan->rank && columns * plan->dims[axes] <= MAP_BLOCK / 2) columns *= plan->dims[axes++];
    const int64_t rows = min64(rows_per_block(columns), plan->dims[axes]);
    for (Operand *operand = plan->operands; operand < plan->operands + count; operand++) {
        operand->offsets = list_offsets(plan, operand, axes, rows);
        operand->strides[COLUMN_AXIS] = operand->offsets ? 0 : 1;
        drop_axes_after_first(operand->strides, axes - 1, plan->rank);
    }
    plan->dims[COLUMN_AXIS] = columns;
    drop_axes_after_first(plan->dims, axes - 1, plan->rank);
    plan->rank -= axes - 1;
}

static void plan_blocks(MapPlan *plan, const View *views) {
    enum { TRANSPOSED_COLUMNS = 32, TASKS_PER_THREAD = 8 };
    const bool is_transposed = plan_transposition(plan);
    if (!is_transposed) plan_short_rows(plan, views);
    int64_t columns = max64(plan->dims[COLUMN_AXIS], 1), widest = is_transposed ? TRANSPOSED_COLUMNS : MAP_BLOCK;
    int64_t even_width = divide_up(columns, divide_up(columns, widest));
    plan->block_columns = min64(round_up(even_width, WIDEST_VECTOR_FLOATS), columns);
    plan->block_rows = max64(min64(rows_per_block(plan->block_columns), plan->dims[ROW_AXIS]), 1);
    plan->blocks =
        divide_up(plan->dims[COLUMN_AXIS], plan->block_columns) * divide_up(plan->dims[ROW_AXIS], plan->block_rows);
    for (int axis = ROW_AXIS + 1; axis < plan->rank; axis++) plan->blocks *= plan->dims[axis];
    // Each task has to load the broadcast inputs anew, so there are only enough tasks to balance the threads.
    const int64_t work = plan->block_rows * plan->block_columns * min64(plan->formula->operation_count, 4);
    plan->blocks_per_task = max64(rows_per_task(work), plan->blocks / (TASKS_PER_THREAD * plan->cpu->threads));
}

// While a chain works on its registers, the memory bus is idle. For operands too large for any cache, that time is used
// to prefetch their next block.
static void plan_prefetches(MapPlan *plan, const View *views) {
    if (plan->formula->operation_count <= 1) return;
    for (int i = 0; i < plan->inputs + plan->outputs; i++)
        if (plan->operands[i].is_dense && shape_count(views[i].shape) >= LARGE_ELEMENTS)
            plan->prefetched[plan->prefetched_count++] = (uint8_t)i;
}

static bool has_contiguous_blocks(const MapPlan *plan, const Operand *operand) {
    if (operand->strides[COLUMN_AXIS] != 1) return false;
    if (plan->block_rows == 1) return true;
    return plan->block_columns == plan->dims[COLUMN_AXIS] && operand->strides[ROW_AXIS] == plan->dims[COLUMN_AXIS];
}

static bool adds_and_activates(const MapPlan *plan) {
    const MapParams *formula = plan->formula;
    if (formula->operation_count != 2 || plan->outputs != 1 || formula->results[0] != 1) return false;
    const MapOperation *first = &formula->operations[0], *second = &formula->operations[1];
    bool activates = second->code == MAP_RELU || second->code == MAP_TANH;
    return first->code == MAP_ADD && activates && second->operands[0] == plan->inputs;
}

Error *map_plan(Cpu *cpu, const MapParams *formula, const View *views, int inputs, int outputs, MapPlan **result) {
    MapPlan *plan = arena_allocate(&cpu->arena, sizeof *plan + (size_t)(inputs + outputs) * sizeof(Operand));
    *plan = (MapPlan){.cpu = cpu, .formula = formula, .inputs = inputs, .outputs = outputs, .computed = DTYPE_F32};
    for (int i = 0; i < inputs + outputs; i++)
        if (views[i].dtype == DTYPE_I64) plan->computed = DTYPE_I64;
    plan_axes(plan, views);
    plan_blocks(plan, views);
    for (int i = 0; i < inputs + outputs; i++) {
        Operand *operand = &plan->operands[i];
        operand->dtype = views[i].dtype;
        operand->element_bytes = dtype_size(operand->dtype);
        operand->is_dense = operand->dtype == plan->computed && has_contiguous_blocks(plan, operand);
    }
    plan_prefetches(plan, views);
    plan->adds_and_activates = adds_and_activates(plan);
    *result = plan;
    return cpu_reserve_scratch(cpu, (int64_t)MAX_VALUES * MAP_BLOCK * dtype_size(plan->computed), 0);
}

// The body of copy_row for one pair of types. The common strides have loops of their own, so that they vectorise.
#define COPY_ROW(to_type, from_type, value)                                                                            \
    do {                                                                                                               \
        to_type *restrict y = to; /* NOLINT(bugprone-macro-parentheses): a type */                                     \
        const from_type *restrict row = from;                                                                          \
        if (to_stride == 1 && from_stride == 1)                                                                        \
            for (int64_t i = 0; i < count; i++) y[i] = value(row[i]);                                                  \
        else if (to_stride == 1 && from_stride == 0)                                                                   \
            for (int64_t i = 0; i < count; i++) y[i] = value(row[0]);                                                  \
        else                                                                                                           \
            for (int64_t i = 0; i < count; i++) y[i * to_stride] = value(row[i * from_stride]);                        \
    } while (0)
#define AS_IS(x) (x)
#define IS_TRUE(x) ((x) != 0)
#define TRUNCATED(x) (fabsf(x) < 0x1p63F ? (int64_t)(x) : INT64_MIN)

// Copies and converts. One side is a register, so bools are never on both.
// This and move_transposed are not inlined, since they would slow the loop over blocks.
static __attribute__((noinline)) void copy_row(void *to, DType to_type, int64_t to_stride, const void *from,
                                               DType from_type, int64_t from_stride, int64_t count) {
    if (to_type == DTYPE_F32) {
        if (from_type == DTYPE_F32) COPY_ROW(float, float, AS_IS);
        if (from_type == DTYPE_I64) COPY_ROW(float, int64_t, (float));
        if (from_type == DTYPE_BOOL) COPY_ROW(float, uint8_t, (float));
    } else if (to_type == DTYPE_I64) {
        if (from_type == DTYPE_F32) COPY_ROW(int64_t, float, TRUNCATED);
        if (from_type == DTYPE_I64) COPY_ROW(int64_t, int64_t, AS_IS);
        if (from_type == DTYPE_BOOL) COPY_ROW(int64_t, uint8_t, AS_IS);
    } else {
        if (from_type == DTYPE_F32) COPY_ROW(uint8_t, float, IS_TRUE);
        if (from_type == DTYPE_I64) COPY_ROW(uint8_t, int64_t, IS_TRUE);
    }
}

typedef enum Direction { LOAD, STORE } Direction; // from an operand to a register, or back

// move_block for a transposed operand. Returns false for a case too rare to have code here.
static __attribute__((noinline)) bool move_transposed(const Operand *operand, const Block *block, void *memory,
                                                      float *buffer, Direction direction) {
    int64_t stride = operand->strides[COLUMN_AXIS];
    if (direction == STORE && operand->dtype != DTYPE_F32) return false;
    if (direction == STORE) {
        transpose_floats(memory, stride, buffer, block->columns, block->rows, block->columns);
    } else if (operand->dtype == DTYPE_F32) {
        // Each column is in a cache line of its own, and the CPU does not foresee those of the next block.
        for (int64_t j = block->columns; j < 2 * block->columns; j++) prefetch_for_later((float *)memory + j * stride);
        transpose_floats(buffer, block->columns, memory, stride, block->columns, block->rows);
    } else { // bools, such as a dropout mask over channels-last images
        float widened[MAP_BLOCK] = {0};
        for (int64_t j = 0; j < block->columns; j++)
            for (int64_t i = 0; i < block->rows; i++)
                widened[j * block->rows + i] = ((const uint8_t *)memory)[j * stride + i];
        transpose_floats(buffer, block->columns, widened, block->rows, block->columns, block->rows);
    }
    return true;
}

static void move_scattered(const int32_t *offsets, int64_t count, float *restrict memory, float *restrict buffer,
                           Direction direction) {
    if (direction == STORE)
        for (int64_t i = 0; i < count; i++) memory[offsets[i]] = buffer[i];
    else
        for (int64_t i = 0; i < count; i++) buffer[i] = memory[offsets[i]];
}

static void copy_float_rows(float *to, int64_t to_stride, const float *from, int64_t from_stride, const Block *block) {
    const int64_t rows = block->rows, columns = block->columns;
    for (int64_t row = 0; row < rows; row++, to += to_stride, from += from_stride)
        for (int64_t i = 0; i < columns; i += VECTOR_FLOATS)
            vec_store_upto(to + i, vec_load_upto(from + i, columns - i), columns - i);
}

// move_block for floats whose rows are contiguous.
static void move_float_rows(const MapPlan *plan, const Operand *operand, const Block *block, float *memory,
                            float *buffer, Direction direction) {
    const int64_t rows = block->rows, columns = block->columns, stride = operand->strides[ROW_AXIS];
    // A few lines in each of many rows are more than the CPU can follow, so the next block's are prefetched.
    if (rows > 1 && columns < plan->dims[COLUMN_AXIS]) {
        for (int64_t row = 0; row < rows; row++)
            for (int64_t i = columns; i < 2 * columns; i += LINE_FLOATS) prefetch_for_later(memory + row * stride + i);
    }
    if (direction == STORE)
        copy_float_rows(memory, stride, buffer, columns, block);
    else
        copy_float_rows(buffer, columns, memory, stride, block);
}

// Moves a block between an operand's `memory` and a register's `buffer`.
static void move_block(const MapPlan *plan, const Operand *operand, const Block *block, char *memory, char *buffer,
                       Direction direction) {
    int64_t rows = block->rows, columns = block->columns, size = dtype_size(plan->computed);
    if (operand->offsets) {
        move_scattered(operand->offsets, rows * columns, (void *)memory, (void *)buffer, direction);
        return;
    }
    bool is_transposed = operand->strides[ROW_AXIS] == 1 && operand->strides[COLUMN_AXIS] > 1;
    if (is_transposed && plan->computed == DTYPE_F32) {
        if (move_transposed(operand, block, memory, (void *)buffer, direction)) return;
    }
    if (plan->computed == DTYPE_F32 && operand->dtype == DTYPE_F32 && operand->strides[COLUMN_AXIS] == 1) {
        move_float_rows(plan, operand, block, (void *)memory, (void *)buffer, direction);
        return;
    }
    // Rows that follow each other move as one.
    if (operand->strides[ROW_AXIS] == operand->strides[COLUMN_AXIS] * columns) {
        columns *= rows;
        rows = 1;
    }
    for (int64_t row = 0; row < rows; row++) {
        char *in_operand = memory + row * operand->strides[ROW_AXIS] * operand->element_bytes;
        char *in_register = buffer + row * columns * size;
        if (direction == STORE)
            copy_row(in_operand, operand->dtype, operand->strides[COLUMN_AXIS], in_register, plan->computed, 1,
                     columns);
        else
            copy_row(in_register, plan->computed, 1, in_operand, operand->dtype, operand->strides[COLUMN_AXIS],
                     columns);
    }
}

static int64_t block_extent(const MapPlan *plan, int axis) {
    if (axis == COLUMN_AXIS) return plan->block_columns;
    return axis == ROW_AXIS ? plan->block_rows : 1;
}

// The last block along an axis may be short. Were both sides measured together, gcc would load `at` as one vector,
// and so wait for every store of the block before.
static void measure_side(const MapPlan *plan, Block *block, int axis) {
    if (axis == COLUMN_AXIS) block->columns = min64(plan->block_columns, plan->dims[axis] - block->at[axis]);
    if (axis == ROW_AXIS) block->rows = min64(plan->block_rows, plan->dims[axis] - block->at[axis]);
}

static Block block_at(const MapPlan *plan, int64_t index) {
    Block block = {0};
    for (int axis = 0; axis < plan->rank; axis++) {
        int64_t extent = block_extent(plan, axis), count = divide_up(plan->dims[axis], extent);
        block.at[axis] = index % count * extent;
        measure_side(plan, &block, axis);
        index /= count;
    }
    return block;
}

static void next_block(const MapPlan *plan, Block *block) {
    for (int axis = 0; axis < plan->rank; axis++) {
        block->at[axis] += block_extent(plan, axis);
        const bool wraps = block->at[axis] >= plan->dims[axis];
        if (wraps) block->at[axis] = 0;
        measure_side(plan, block, axis);
        if (!wraps) return;
    }
}

// Where a block starts in operand number `index`.
static char *locate(const MapRun *run, int index, const Block *block) {
    const Operand *operand = &run->plan->operands[index];
    int64_t offset = 0;
    for (int axis = 0; axis < run->plan->rank; axis++) offset += block->at[axis] * operand->strides[axis];
    return (char *)run->data[index] + offset * operand->element_bytes;
}

typedef struct Register {
    char *buffer; // its own memory, in the thread's scratch
    char *value;  // the current block: in the buffer, or in a dense operand
    // What was last loaded into the buffer. A broadcast input often stays the same from one block to the next.
    const char *loaded_from;
    int64_t loaded_rows, loaded_columns;
} Register;

static bool is_loaded(const Register *input, const char *memory, const Block *block) {
    if (input->loaded_from != memory || input->loaded_rows < block->rows) return false;
    return input->loaded_columns == block->columns || (block->rows == 1 && input->loaded_columns > block->columns);
}

// Lists where the prefetched operands go on after this block, and returns the list's length. An output may have the
// memory of an input, and is then listed only once.
static int find_next_blocks(const MapRun *run, const Block *block, const float **next) {
    int count = 0;
    for (int i = 0; i < run->plan->prefetched_count; i++) {
        const float *start = (const float *)locate(run, run->plan->prefetched[i], block) + block->rows * block->columns;
        bool is_listed = false;
        for (int j = 0; j < count; j++)
            if (next[j] == start) is_listed = true;
        if (!is_listed) next[count++] = start;
    }
    return count;
}

static void run_block(const MapRun *run, const Block *block, Register *registers) {
    const MapPlan *plan = run->plan;
    const MapParams *formula = plan->formula;
    int64_t count = block->rows * block->columns, padded_count = round_up(count, VECTOR_FLOATS);
    // Operations work on whole vectors, so a block with a tail would overrun an operand that is used in place.
    bool whole_vectors = count % VECTOR_FLOATS == 0;

    for (int i = 0; i < plan->inputs; i++) {
        Register *input = &registers[i];
        char *memory = locate(run, i, block);
        input->value = plan->operands[i].is_dense && whole_vectors ? memory : input->buffer;
        if (input->value == memory || is_loaded(input, memory, block)) continue;
        move_block(plan, &plan->operands[i], block, memory, input->buffer, LOAD);
        *input = (Register){.buffer = input->buffer,
                            .value = input->buffer,
                            .loaded_from = memory,
                            .loaded_rows = block->rows,
                            .loaded_columns = block->columns};
    }

    // Only the last operation may write straight to an output, which may have the memory of an input that others read.
    Register *results = registers + plan->inputs;
    int last = formula->operation_count - 1, direct_output = -1;
    if (whole_vectors) {
        for (int i = 0; i < plan->outputs; i++)
            if (formula->results[i] == last && plan->operands[plan->inputs + i].is_dense) direct_output = i;
    }
    results[last].value = direct_output >= 0 ? locate(run, plan->inputs + direct_output, block) : results[last].buffer;

    // Each operation first prefetches an equal share of the next blocks.
    const float *next[MAP_MAX_OPERANDS];
    int next_count = find_next_blocks(run, block, next);
    const int64_t share = next_count ? round_up(divide_up(count, last + 1), LINE_FLOATS) : 0;
    for (int i = 0; i <= last; i++) {
        for (int64_t at = i * share; at < min64((i + 1) * share, count); at += LINE_FLOATS)
            for (int j = 0; j < next_count; j++) prefetch_for_later(next[j] + at);
        const void *x[MAP_MAX_ARITY];
        for (int j = 0; j < MAP_MAX_ARITY; j++) x[j] = registers[formula->operations[i].operands[j]].value;
        if (plan->computed != DTYPE_F32)
            map_operate_on_integers(formula->operations[i].code, (void *)results[i].value, x, count);
        else if (!plan->adds_and_activates)
            map_operate_on_floats(formula->operations[i].code, (void *)results[i].value, x, padded_count);
        else if (i == 0)
            map_add_and_activate(formula->operations[last].code, (void *)results[last].value, x, padded_count);
    }

    for (int i = 0, index = plan->inputs; i < plan->outputs; i++, index++) {
        if (i == direct_output) continue;
        move_block(plan, &plan->operands[index], block, locate(run, index, block), results[formula->results[i]].value,
                   STORE);
    }
}

static void map_task(const void *context, int64_t task, int thread) {
    const MapRun *run = context;
    const MapPlan *plan = run->plan;
    Register registers[MAX_VALUES];
    char *buffer = cpu_thread_scratch(plan->cpu, thread);
    const int64_t buffer_bytes = MAP_BLOCK * dtype_size(plan->computed);
    for (int i = 0; i < MAX_VALUES; i++, buffer += buffer_bytes) {
        registers[i].buffer = registers[i].value = buffer;
        registers[i].loaded_from = NULL; // the other fields count only once it is set, and clearing them takes long
    }
    int64_t first = task * plan->blocks_per_task, end = min64(plan->blocks, first + plan->blocks_per_task);
    Block block = block_at(plan, first);
    for (int64_t i = first; i < end; i++, next_block(plan, &block)) run_block(run, &block, registers);
}

void map_run(const MapPlan *plan, void *const *data) {
    pool_run(plan->cpu->pool, divide_up(plan->blocks, plan->blocks_per_task), map_task, &(MapRun){plan, data});
}

static Error *prepare_map(CpuLaunch *launch) {
    MapPlan *plan = NULL;
    TRY(map_plan(launch->cpu, launch->params, launch->views, launch->input_count, launch->output_count, &plan));
    launch->state = plan;
    return NULL;
}

static void run_map(const CpuLaunch *launch) { map_run(launch->state, launch->data); }

const CpuKernel KERNEL_FAMILY(map)[] = {
    {.name = "Map", .prepare = prepare_map, .run = run_map},
    {0},
};
