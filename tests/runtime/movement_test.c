// Kernels that move values, or only add them: Copy, Assemble, Gather, ScatterAdd and Accumulate.
#include "runtime/kernels/accumulate.h"
#include "runtime/kernels/lookup.h"
#include "runtime/kernels/map.h"
#include "tests/support/hard_values.h"

TestSuite(movement, .timeout = 120);

static const DType types[] = {DTYPE_F32, DTYPE_I64, DTYPE_BOOL};

Test(movement, copy) {
    for (int type = 0; type < COUNT_OF(types); type++) {
        for (Layout layout = 0; layout < LAYOUT_COUNT; layout++) {
            Shape shape = SHAPE(2, 67, 131);
            TestOperand operands[] = {test_input(FLOATS(3)), test_input(test_view(types[type], shape, layout)),
                                      test_output(view_row_major(types[type], shape))};
            operands[2].expected = operands[1].values;
            expect_kernel(&(KernelCase){"Copy", NULL, 2, 1, operands}, "type %d, layout %d", type, layout);
        }
    }
}

typedef struct Assembly {
    int64_t outer, size, inner, step;
    int pieces;
    int64_t starts[3], lengths[3];
} Assembly;

static void check_assembly(const Assembly *row, DType dtype, Layout layout) {
    AssembleParams *params = arena_allocate(test_arena(), sizeof *params + sizeof row->starts);
    *params = (AssembleParams){1, row->size, row->step};
    TestOperand operands[4], *whole = &operands[row->pieces];
    *whole = test_output(test_view(dtype, SHAPE(row->outer, row->size, row->inner), layout));
    for (int piece = 0; piece < row->pieces; piece++) {
        int64_t length = row->lengths[piece];
        params->starts[piece] = row->starts[piece];
        operands[piece] =
            test_input(test_view(dtype, SHAPE(row->outer, length, row->inner), (Layout)test_below(LAYOUT_COUNT)));
        for (int64_t i = 0; i < row->outer * length * row->inner; i++) {
            int64_t outer = i / row->inner / length, place = row->starts[piece] + i / row->inner % length * row->step;
            whole->expected[(outer * row->size + place) * row->inner + i % row->inner] = operands[piece].values[i];
        }
    }
    expect_kernel(&(KernelCase){"Assemble", params, row->pieces, 1, operands}, "axis of %ld, %s, layout %d",
                  (long)row->size, dtype_name(dtype), layout);
}

Test(movement, assemble) {
    static const Assembly rows[] = {
        {3, 40, 1, 1, 3, {0, 17, 17}, {17, 0, 23}},
        {2, 9, 16, 1, 2, {6, 1}, {3, 2}},
        {1, 11, 5, 3, 1, {1}, {4}},
        {4, 7, 1, -2, 1, {6}, {4}},
        {2, 5, 3, 1, 1, {0}, {0}},
        {3, 70, 131, 1, 2, {0, 61}, {61, 9}},
    };
    for (int i = 0; i < COUNT_OF(rows); i++)
        for (int type = 0; type < COUNT_OF(types); type++)
            for (Layout layout = 0; layout <= LAYOUT_LAST_TWO_SWAPPED; layout++)
                check_assembly(&rows[i], types[type], layout);
}

typedef struct Lookup {
    int64_t outer, size, inner, count;
    const char *fault;
} Lookup;

static const Lookup lookups[] = {
    {1, 5, 1, 9},
    {3, 7, 19, 4},
    {1, 2, 4099, 11},
    {1, 301, 67, 500},
    {2, 90, 131, 70},
    {2, 3, 5, 0},
    {2, 6, 3, 4, "index 6 is outside an axis of 6"},
};

static TestOperand any_indices(const Lookup *row) {
    TestOperand indices = test_input(INTEGERS(row->count));
    for (int64_t i = 0; i < row->count; i++) indices.values[i] = (double)(test_below(2 * row->size) - row->size);
    if (row->fault) indices.values[1] = (double)row->size;
    return indices;
}

// The table's element behind an element of the result, or -1.
static int64_t looked_up(const Lookup *row, const double *indices, int64_t element) {
    int64_t index = (int64_t)indices[element / row->inner % row->count], outer = element / row->inner / row->count;
    if (index >= row->size) return -1;
    return (outer * row->size + (index + row->size) % row->size) * row->inner + element % row->inner;
}

Test(movement, gather) {
    for (const Lookup *row = lookups; row < lookups + COUNT_OF(lookups); row++) {
        for (int type = 0; type < COUNT_OF(types); type++) {
            TestOperand operands[] = {
                test_input(view_row_major(types[type], SHAPE(row->outer, row->size, row->inner))), any_indices(row),
                test_output(view_row_major(types[type], SHAPE(row->outer, row->count, row->inner)))};
            for (int64_t i = 0; i < row->outer * row->count * row->inner; i++) {
                int64_t at = looked_up(row, operands[1].values, i);
                if (at >= 0) operands[2].expected[i] = operands[0].values[at];
            }
            expect_kernel(&(KernelCase){"Gather", &(LookupParams){1, row->size}, 2, 1, operands, .fault = row->fault},
                          "axis of %ld, type %d", (long)row->size, type);
        }
    }
}

Test(movement, scatter_add_sums_in_order) {
    for (const Lookup *row = lookups; row < lookups + COUNT_OF(lookups); row++) {
        TestOperand operands[] = {test_input(FLOATS(row->outer, row->count, row->inner)), any_indices(row),
                                  test_output(FLOATS(row->outer, row->size, row->inner))};
        for (int64_t i = 0; i < row->outer * row->count * row->inner; i++) {
            int64_t at = looked_up(row, operands[1].values, i);
            if (at >= 0) operands[2].expected[at] = (float)(operands[2].expected[at] + operands[0].values[i]);
        }
        expect_kernel(&(KernelCase){"ScatterAdd", &(LookupParams){1, row->size}, 2, 1, operands, .fault = row->fault},
                      "axis of %ld", (long)row->size);
    }
}

Test(movement, accumulate_adds_from_the_left) {
    static const struct {
        int64_t length, target, count;
    } rows[] = {{1, 0, 0}, {19, 3, 0}, {64, 0, 1}, {37, 1, 3}, {33001, 2, 2}};
    enum { BUFFERS = 4 };
    enum { ROUNDS = 4 }; // after the first, the lengths are random
    for (int turn = 0; turn < ROUNDS * COUNT_OF(rows); turn++) {
        int r = turn % COUNT_OF(rows);
        int64_t length = turn == r ? rows[r].length : test_size(500), stride = length + 3, target = rows[r].target;
        double accumulation[] = {[ACCUMULATION_TARGET] = (double)target,
                                 [ACCUMULATION_COUNT] = (double)rows[r].count,
                                 [ACCUMULATION_STRIDE] = (double)stride};
        TestOperand operands[] = {
            test_input(FLOATS(length)), {INTEGERS(3), accumulation}, test_input(FLOATS(BUFFERS, stride))};
        const double *stack = operands[2].values;
        operands[2].expected = arena_copy(test_arena(), stack, BUFFERS * (size_t)stride * sizeof *stack);
        for (int64_t i = 0; i < length; i++) {
            float sum = (float)operands[0].values[i];
            for (int64_t buffer = target + rows[r].count - 1; buffer >= target; buffer--)
                sum += (float)stack[buffer * stride + i];
            operands[2].expected[target * stride + i] = sum;
        }
        expect_kernel_in_hard_cases(&(KernelCase){"Accumulate", NULL, 2, 1, operands}, "%ld elements", (long)length);
    }
}
