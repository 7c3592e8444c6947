// Lookups, scatters, and kernels that go through a row in order.
#include "runtime/gpu/kernels/families.h"
#include "runtime/kernels/lookup.h"
#include "runtime/kernels/ordering.h"
#include "runtime/kernels/scatter.h"

static DispatchOperand take_entries(Dispatches *dispatches, int64_t count) {
    return dispatch_take_scratch(dispatches, count * (int64_t)sizeof(SortEntry));
}

// Sorts each stretch of `length` entries by their keys, and returns where they end up.
static DispatchOperand add_sort(Dispatches *dispatches, DispatchOperand entries, int64_t count, int64_t length) {
    _Static_assert(MERGED_RUNS == 1 << 2, "a round adds two bits to the length of a run");
    DispatchOperand spare = take_entries(dispatches, count);
    for (MergeArguments a = {count, divisor_of(length)}; (int64_t)1 << a.run_bits < length; a.run_bits += 2) {
        dispatch_add(dispatches, (Dispatch){"sort.cl", "merge_runs", ARGUMENTS(MergeArguments, &a),
                                            .groups = groups_for(count), OPERANDS(entries, spare)});
        DispatchOperand merged = spare;
        spare = entries;
        entries = merged;
    }
    return entries;
}

static const char *value_choice(DType dtype) {
    if (dtype == DTYPE_F32) return "#define Value float\n#define IS_FLOAT 1\n";
    return dtype == DTYPE_I64 ? "#define Value long\n#define IS_FLOAT 0\n"
                              : "#define Value uint8_t\n#define IS_FLOAT 0\n";
}

// `looked_up` has an element for each index and each place in the table's other axes.
static LookupArguments lookup_arguments(const View *table, int64_t axis, const View *indices, const View *looked_up) {
    return (LookupArguments){.count = shape_count(looked_up->shape),
                             .size = table->shape.dims[axis],
                             .indices = divisor_of(shape_count(indices->shape)),
                             .inner = divisor_of(shape_span(table->shape, axis + 1, table->shape.rank))};
}

static void gather(const Kernel *kernel, Dispatches *dispatches) {
    const View *views = kernel->views;
    LookupArguments a = lookup_arguments(&views[GATHER_TABLE], ((const LookupParams *)kernel->params)->axis,
                                         &views[GATHER_INDICES], &views[GATHER_RESULT]);
    dispatch_add(dispatches, (Dispatch){"lookup.cl", "gather", value_choice(views[GATHER_TABLE].dtype),
                                        ARGUMENTS(LookupArguments, &a), .groups = groups_for(a.count),
                                        OPERANDS({GATHER_TABLE}, {GATHER_INDICES}, {GATHER_RESULT}, {OPERAND_FAULTS})});
}

// Applies the updates to what the kernel's output holds.
static void add_updates(const Kernel *kernel, int64_t axis, ScatterKind kind, int indices, int updates,
                        Dispatches *dispatches) {
    const View *table = &kernel->views[kernel->input_count];
    LookupArguments a = lookup_arguments(table, axis, &kernel->views[indices], &kernel->views[updates]);
    a.kind = kind;
    if (!a.count) return;
    DispatchOperand entries = take_entries(dispatches, a.indices.value);
    dispatch_add(dispatches,
                 (Dispatch){"lookup.cl", "list_rows", value_choice(DTYPE_F32), ARGUMENTS(LookupArguments, &a),
                            .groups = groups_for(a.indices.value), OPERANDS({indices}, entries, {OPERAND_FAULTS})});
    DispatchOperand sorted = add_sort(dispatches, entries, a.indices.value, a.indices.value);
    dispatch_add(dispatches,
                 (Dispatch){"lookup.cl", "scatter", value_choice(table->dtype), ARGUMENTS(LookupArguments, &a),
                            .groups = groups_for(a.count), OPERANDS(sorted, {updates}, {kernel->input_count})});
}

static void scatter_add(const Kernel *kernel, Dispatches *dispatches) {
    add_clear(dispatches, operand_of(SCATTER_ADD_TABLE), view_bytes(&kernel->views[SCATTER_ADD_TABLE]));
    add_updates(kernel, ((const LookupParams *)kernel->params)->axis, SCATTER_ADD, SCATTER_ADD_INDICES,
                SCATTER_ADD_UPDATES, dispatches);
}

static void scatter(const Kernel *kernel, Dispatches *dispatches) {
    add_copy(dispatches, strided_operand(kernel, SCATTER_TABLE), strided_operand(kernel, SCATTER_RESULT));
    add_updates(kernel, 0, ((const ScatterParams *)kernel->params)->kind, SCATTER_ROWS, SCATTER_UPDATES, dispatches);
}

static OrderingArguments ordering_arguments(const View *x) {
    return (OrderingArguments){.rows = shape_span(x->shape, 0, x->shape.rank - 1),
                               .length = divisor_of(x->shape.dims[x->shape.rank - 1]),
                               .is_float = x->dtype == DTYPE_F32};
}

static void top_k(const Kernel *kernel, Dispatches *dispatches) {
    enum { MOST_SELECTED = 16 }; // for more, a sort reads the row less often
    const TopKParams *params = kernel->params;
    OrderingArguments a = ordering_arguments(&kernel->views[TOP_K_X]);
    a.k = divisor_of(params->k);
    a.largest = (int32_t)params->largest;
    if (params->k <= MOST_SELECTED) {
        dispatch_add(dispatches, (Dispatch){"ordering.cl", "select_best", ARGUMENTS(OrderingArguments, &a),
                                            .groups = divide_up(a.rows, GROUP_WARPS), KERNEL_OPERANDS(kernel)});
        return;
    }
    int64_t count = a.rows * a.length.value;
    DispatchOperand entries = take_entries(dispatches, count);
    dispatch_add(dispatches, (Dispatch){"ordering.cl", "list_entries", ARGUMENTS(OrderingArguments, &a),
                                        .groups = groups_for(count), OPERANDS({TOP_K_X}, entries)});
    DispatchOperand sorted = add_sort(dispatches, entries, count, a.length.value);
    dispatch_add(dispatches, (Dispatch){"ordering.cl", "take_first", ARGUMENTS(OrderingArguments, &a),
                                        .groups = groups_for(a.rows * params->k), OPERANDS(sorted, {TOP_K_INDICES})});
}

static void cum_sum(const Kernel *kernel, Dispatches *dispatches) {
    const CumSumParams *params = kernel->params;
    OrderingArguments a = ordering_arguments(&kernel->views[CUM_SUM_X]);
    a.exclusive = params->exclusive;
    a.reverse = params->reverse;
    dispatch_add(dispatches, (Dispatch){"ordering.cl", "running_sums", ARGUMENTS(OrderingArguments, &a),
                                        .groups = groups_for(a.rows), KERNEL_OPERANDS(kernel)});
}

const GpuKernel gpu_indexing_kernels[] = {{"CumSum", cum_sum},         {"Gather", gather}, {"Scatter", scatter},
                                          {"ScatterAdd", scatter_add}, {"TopK", top_k},    {0}};
