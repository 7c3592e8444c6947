// Updates of whole weights, and of the rows that a step has read of a table.
#include "runtime/gpu/kernels/families.h"
#include "runtime/kernels/sparse.h"

static UpdateArguments update_arguments(const Kernel *kernel, int gradient) {
    const UpdateParams *params = kernel->params;
    return (UpdateArguments){.count = shape_count(kernel->views[gradient].shape),
                             .kind = (int32_t)params->kind,
                             .nesterov = params->nesterov,
                             .weight_decay = (float)params->weight_decay,
                             .momentum = (float)params->momentum,
                             .beta1 = (float)params->beta1,
                             .beta2 = (float)params->beta2,
                             .one_less_beta1 = (float)(1 - params->beta1),
                             .one_less_beta2 = (float)(1 - params->beta2),
                             .eps = (float)params->eps,
                             .gradient_scale = (float)params->gradient_scale};
}

static void update(const Kernel *kernel, Dispatches *dispatches) {
    UpdateArguments a = update_arguments(kernel, UPDATE_GRADIENT);
    a.has_first_state = shape_count(kernel->views[UPDATE_FIRST_STATE].shape) > 0;
    a.has_second_state = shape_count(kernel->views[UPDATE_SECOND_STATE].shape) > 0;
    dispatch_add(dispatches, (Dispatch){"optimizer.cl", "update", ARGUMENTS(UpdateArguments, &a),
                                        .groups = groups_for(divide_up(a.count, 4)), KERNEL_OPERANDS(kernel)});
}

static void update_rows(const Kernel *kernel, Dispatches *dispatches) {
    UpdateArguments a = update_arguments(kernel, UPDATE_ROWS_SUMS);
    a.width = divisor_of(kernel->views[UPDATE_ROWS_SUMS].shape.dims[1]);
    a.has_first_state = a.kind == OPTIMIZER_ADAGRAD;
    dispatch_add(dispatches, (Dispatch){"optimizer.cl", "update_rows", ARGUMENTS(UpdateArguments, &a),
                                        .groups = groups_for(a.count), KERNEL_OPERANDS(kernel)});
}

static void descend(const Kernel *kernel, Dispatches *dispatches) {
    add_flat(dispatches, "descend", kernel, shape_count(kernel->views[DESCEND_DIRECTION].shape));
}

static SparseArguments sparse_arguments(Shape sums) {
    return (SparseArguments){.rows = sums.dims[1] ? sums.dims[0] : 0,
                             .width = divisor_of(sums.dims[1]),
                             .blocks = divisor_of(divide_up(sums.dims[1], NORM_BLOCK) + 1)};
}

static void sum_rows(const Kernel *kernel, Dispatches *dispatches) {
    SparseArguments a = sparse_arguments(kernel->views[SUM_ROWS_SUMS].shape);
    dispatch_add(dispatches, (Dispatch){"sparse.cl", "sum_rows", ARGUMENTS(SparseArguments, &a),
                                        .groups = groups_for(a.rows * a.width.value), KERNEL_OPERANDS(kernel)});
}

static void row_squares(const Kernel *kernel, Dispatches *dispatches) {
    SparseArguments a = sparse_arguments(kernel->views[ROW_SQUARES_SUMS].shape);
    FlatArguments terms = {.count = a.rows * a.blocks.value};
    DispatchOperand totals = dispatch_take_scratch(dispatches, terms.count * (int64_t)sizeof(double));
    dispatch_add(dispatches, (Dispatch){"sparse.cl", "row_block_squares", ARGUMENTS(SparseArguments, &a),
                                        .groups = groups_for(terms.count),
                                        OPERANDS({ROW_SQUARES_SUMS}, {ROW_SQUARES_ROWS}, totals)});
    dispatch_add(dispatches, (Dispatch){"sparse.cl", "add_in_order", ARGUMENTS(FlatArguments, &terms), .groups = 1,
                                        OPERANDS(totals, {ROW_SQUARES_TOTAL})});
}

const GpuKernel gpu_optimizer_kernels[] = {{"Descend", descend}, {"RowSquares", row_squares}, {"SumRows", sum_rows},
                                           {"Update", update},   {"UpdateRows", update_rows}, {0}};
