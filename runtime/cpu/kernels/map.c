// Walks operands in blocks that fit the first-level cache, so a chain of operations reads and writes memory once.
#include "runtime/cpu/kernels/map.h"

#include "runtime/cpu/kernels/transpose.h"

enum { BLOCK = 512, MAX_OPERANDS = MAP_MAX_INPUTS + MAP_MAX_OUTPUTS, MAX_VALUES = MAP_MAX_INPUTS + MAP_MAX_OPERATIONS };

typedef struct Operand {
    DType dtype;
    int64_t size;
    int64_t strides[MAX_RANK]; // of the plan's axes
    bool flat;                 // a block of it is contiguous, in the type that the operations compute on
} Operand;

// Axis 0 is the innermost. A block is part of one row or several whole rows, or, where an operand lies across the
// others, a patch that is some cache lines long both ways.
struct MapPlan {
    Cpu *cpu;
    const MapParams *formula;
    int inputs, outputs, rank;
    DType computed;
    int64_t dims[MAX_RANK];
    int64_t block_columns, block_rows, blocks, blocks_per_task;
    int fetched_count;
    uint8_t fetched[MAX_OPERANDS]; // the operands whose next block is asked for while the operations run
    Operand operands[];
};

typedef struct Block {
    int64_t rows, columns;
    int64_t at[MAX_RANK];
} Block;

typedef struct MapRun {
    const MapPlan *plan;
    void *const *data;
} MapRun;

// Orders the axes as the first output does, and joins those that every operand operations through evenly.
static void plan_axes(MapPlan *plan, const View *views) {
    const View *output = &views[plan->inputs];
    int count = plan->inputs + plan->outputs;
    View spread[MAX_OPERANDS];
    for (int i = 0; i < count; i++) spread[i] = view_broadcast(&views[i], output->shape);
    AxisOrder order = view_order(output);
    for (int64_t place = output->shape.rank - 1; place >= 0; place--) {
        int axis = order.axes[place], last = plan->rank - 1;
        if (output->shape.dims[axis] == 1) continue;
        bool joins = last >= 0;
        for (int i = 0; i < count && joins; i++)
            joins = spread[i].strides[axis] == plan->operands[i].strides[last] * plan->dims[last];
        if (joins) {
            plan->dims[last] *= output->shape.dims[axis];
            continue;
        }
        for (int i = 0; i < count; i++) plan->operands[i].strides[plan->rank] = spread[i].strides[axis];
        plan->dims[plan->rank++] = output->shape.dims[axis];
    }
    for (; plan->rank < 2; plan->rank++) plan->dims[plan->rank] = 1;
}

static void swap_first_with(int64_t *numbers, int other) {
    int64_t first = numbers[0];
    numbers[0] = numbers[other];
    numbers[other] = first;
}

// Where an operand is contiguous along another axis than the output, makes that axis 1.
static bool plan_crossing(MapPlan *plan) {
    int count = plan->inputs + plan->outputs, across = 0;
    for (const Operand *operand = plan->operands; operand < plan->operands + count; operand++)
        for (int axis = 1; axis < plan->rank && operand->strides[0] > 1; axis++)
            if (operand->strides[axis] == 1 && plan->dims[axis] >= SQUARE) across = axis;
    if (!across || plan->dims[0] < SQUARE) return false;
    swap_first_with(plan->dims + 1, across - 1);
    for (int i = 0; i < count; i++) swap_first_with(plan->operands[i].strides + 1, across - 1);
    return true;
}

static void plan_blocks(MapPlan *plan) {
    enum { PATCH_COLUMNS = 32 };
    int64_t columns = max64(plan->dims[0], 1), widest = plan_crossing(plan) ? PATCH_COLUMNS : BLOCK;
    plan->block_columns = min64(round_up(divide_up(columns, divide_up(columns, widest)), MOST_LANES), columns);
    plan->block_rows = BLOCK / plan->block_columns;
    int64_t whole_vectors = plan->block_rows;
    while (whole_vectors * plan->block_columns % LANES) whole_vectors--;
    plan->block_rows = max64(min64(whole_vectors ? whole_vectors : plan->block_rows, plan->dims[1]), 1);
    plan->blocks = divide_up(plan->dims[0], plan->block_columns) * divide_up(plan->dims[1], plan->block_rows);
    for (int axis = 2; axis < plan->rank; axis++) plan->blocks *= plan->dims[axis];
    // A task spreads its broadcasts out anew, so there are only enough to even out the threads.
    plan->blocks_per_task =
        max64(rows_per_task(plan->block_rows * plan->block_columns), plan->blocks / (8 * plan->cpu->threads));
}

// A operation that reads only registers leaves the memory idle, unless it is asked for more. That pays for what no
// cache holds.
static void plan_fetches(MapPlan *plan, const View *views) {
    enum { LARGE = 1 << 21 };
    for (int i = 0; i < plan->inputs + plan->outputs && plan->formula->operation_count > 1; i++)
        if (plan->operands[i].flat && shape_count(views[i].shape) >= LARGE)
            plan->fetched[plan->fetched_count++] = (uint8_t)i;
}

Error *map_plan(Cpu *cpu, const MapParams *formula, const View *views, int inputs, int outputs, MapPlan **result) {
    MapPlan *plan = arena_allocate(&cpu->arena, sizeof *plan + (size_t)(inputs + outputs) * sizeof(Operand));
    *plan = (MapPlan){cpu, formula, inputs, outputs, .computed = DTYPE_F32};
    for (int i = 0; i < inputs + outputs; i++)
        if (views[i].dtype == DTYPE_I64) plan->computed = DTYPE_I64;
    plan_axes(plan, views);
    plan_blocks(plan);
    for (int i = 0; i < inputs + outputs; i++) {
        Operand *operand = &plan->operands[i];
        operand->dtype = views[i].dtype;
        operand->size = dtype_size(operand->dtype);
        operand->flat =
            operand->dtype == plan->computed && operand->strides[0] == 1 &&
            (plan->block_rows == 1 || (plan->block_columns == plan->dims[0] && operand->strides[1] == plan->dims[0]));
    }
    plan_fetches(plan, views);
    *result = plan;
    return cpu_reserve_scratch(cpu, (int64_t)MAX_VALUES * BLOCK * dtype_size(plan->computed), 0);
}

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

static void copy_row(void *to, DType to_type, int64_t to_stride, const void *from, DType from_type, int64_t from_stride,
                     int64_t count) {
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

// For an operand that is contiguous down the block's columns. Returns false for a case too rare to have code here.
static bool move_across(const Operand *operand, const Block *block, void *memory, float *buffer, bool storing) {
    int64_t stride = operand->strides[0];
    if (storing && operand->dtype != DTYPE_F32) return false;
    if (storing) {
        transpose_floats(memory, stride, buffer, block->columns, block->rows, block->columns);
    } else if (operand->dtype == DTYPE_F32) {
        transpose_floats(buffer, block->columns, memory, stride, block->columns, block->rows);
    } else { // as a dropout mask over channels-last images
        float widened[BLOCK] = {0};
        for (int64_t j = 0; j < block->columns; j++)
            for (int64_t i = 0; i < block->rows; i++)
                widened[j * block->rows + i] = ((const uint8_t *)memory)[j * stride + i];
        transpose_floats(buffer, block->columns, widened, block->rows, block->columns, block->rows);
    }
    return true;
}

// Moves a block between an operand and a register, in either direction.
static void move_block(const MapPlan *plan, const Operand *operand, const Block *block, char *memory, char *buffer,
                       bool storing) {
    int64_t rows = block->rows, columns = block->columns, size = dtype_size(plan->computed);
    if (operand->strides[1] == 1 && operand->strides[0] > 1 && plan->computed == DTYPE_F32 &&
        move_across(operand, block, memory, (void *)buffer, storing))
        return;
    if (operand->strides[1] == operand->strides[0] * columns) {
        columns *= rows;
        rows = 1;
    }
    for (int64_t row = 0; row < rows; row++) {
        char *there = memory + row * operand->strides[1] * operand->size, *here = buffer + row * columns * size;
        if (storing)
            copy_row(there, operand->dtype, operand->strides[0], here, plan->computed, 1, columns);
        else
            copy_row(here, plan->computed, 1, there, operand->dtype, operand->strides[0], columns);
    }
}

static int64_t block_extent(const MapPlan *plan, int axis) {
    return axis == 0 ? plan->block_columns : axis == 1 ? plan->block_rows : 1;
}

static Block find_block(const MapPlan *plan, int64_t index) {
    Block block;
    for (int axis = 0; axis < plan->rank; axis++) {
        int64_t extent = block_extent(plan, axis), count = divide_up(plan->dims[axis], extent);
        block.at[axis] = index % count * extent;
        index /= count;
    }
    return block;
}

static void advance(const MapPlan *plan, Block *block) {
    for (int axis = 0; axis < plan->rank; axis++) {
        block->at[axis] += block_extent(plan, axis);
        if (block->at[axis] < plan->dims[axis]) return;
        block->at[axis] = 0;
    }
}

static char *locate(const MapRun *run, int index, const Block *block) {
    const Operand *operand = &run->plan->operands[index];
    int64_t offset = 0;
    for (int axis = 0; axis < run->plan->rank; axis++) offset += block->at[axis] * operand->strides[axis];
    return (char *)run->data[index] + offset * operand->size;
}

// A block of one value. It remembers what was loaded, so that a broadcast is spread out once and not for every block.
typedef struct Register {
    char *own, *value; // the second is the first, or else the operand's memory
    const char *loaded_from;
    int64_t loaded_rows, loaded_columns;
} Register;

static bool holds(const Register *input, const char *memory, const Block *block) {
    if (input->loaded_from != memory || input->loaded_rows < block->rows) return false;
    return input->loaded_columns == block->columns || (block->rows == 1 && input->loaded_columns > block->columns);
}

// Each place once, since an output may lie on an input. Returns how many there are.
static int find_next_blocks(const MapRun *run, const Block *block, const float **next) {
    int count = 0;
    for (int i = 0; i < run->plan->fetched_count; i++) {
        int earlier = 0;
        next[count] = (const float *)locate(run, run->plan->fetched[i], block) + block->rows * block->columns;
        while (next[earlier] != next[count]) earlier++;
        count += earlier == count;
    }
    return count;
}

static void run_block(const MapRun *run, const Block *block, Register *registers) {
    const MapPlan *plan = run->plan;
    const MapParams *formula = plan->formula;
    int64_t count = block->rows * block->columns;
    bool whole_vectors = count % LANES == 0;
    for (int i = 0; i < plan->inputs; i++) {
        Register *input = &registers[i];
        char *memory = locate(run, i, block);
        input->value = plan->operands[i].flat && whole_vectors ? memory : input->own;
        if (input->value == memory || holds(input, memory, block)) continue;
        move_block(plan, &plan->operands[i], block, memory, input->own, false);
        *input = (Register){input->own, input->own, memory, block->rows, block->columns};
    }
    // Only the last operation may write straight to memory: an output can lie on an input that later operations read.
    Register *operations = registers + plan->inputs;
    int last = formula->operation_count - 1, written = -1;
    for (int i = 0; i < plan->outputs && whole_vectors; i++)
        if (formula->results[i] == last && plan->operands[plan->inputs + i].flat) written = i;
    operations[last].value = written >= 0 ? locate(run, plan->inputs + written, block) : operations[last].own;
    const float *next[MAX_OPERANDS];
    int next_count = find_next_blocks(run, block, next);
    const int64_t share = next_count ? round_up(divide_up(count, last + 1), LINE_FLOATS) : 0;
    for (int i = 0; i <= last; i++) {
        for (int64_t at = i * share; at < min64((i + 1) * share, count); at += LINE_FLOATS)
            for (int j = 0; j < next_count; j++) __builtin_prefetch(next[j] + at, 0, 2);
        const void *x[MAP_MAX_ARITY];
        for (int j = 0; j < MAP_MAX_ARITY; j++) x[j] = registers[formula->operations[i].operands[j]].value;
        if (plan->computed == DTYPE_F32)
            map_operate_on_floats(formula->operations[i].code, (void *)operations[i].value, x, round_up(count, LANES));
        else
            map_operate_on_integers(formula->operations[i].code, (void *)operations[i].value, x, count);
    }
    for (int i = 0, index = plan->inputs; i < plan->outputs; i++, index++)
        if (i != written)
            move_block(plan, &plan->operands[index], block, locate(run, index, block),
                       operations[formula->results[i]].value, true);
}

static void map_task(const void *context, int64_t task, int thread) {
    const MapRun *run = context;
    const MapPlan *plan = run->plan;
    Register registers[MAX_VALUES] = {0};
    for (int i = 0; i < MAX_VALUES; i++)
        registers[i].own = registers[i].value =
            (char *)cpu_thread_scratch(plan->cpu, thread) + i * BLOCK * dtype_size(plan->computed);
    int64_t first = task * plan->blocks_per_task, end = min64(plan->blocks, first + plan->blocks_per_task);
    Block block = find_block(plan, first);
    for (int64_t i = first; i < end; i++, advance(plan, &block)) {
        block.columns = min64(plan->block_columns, plan->dims[0] - block.at[0]);
        block.rows = min64(plan->block_rows, plan->dims[1] - block.at[1]);
        run_block(run, &block, registers);
    }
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

const CpuKernel KERNEL_FAMILY(map)[] = {{"Map", prepare_map, run_map}, {0}};
