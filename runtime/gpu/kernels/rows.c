// Kernels that sum along rows.
#include "runtime/kernels/rows.h"

#include "runtime/gpu/kernels/families.h"
#include "runtime/kernels/optimizer.h"

#define ONE_WARP "#define TEAM_WARPS 1\n"

// A row of many blocks gets a whole group, and any other a warp.
static void add_teams(Dispatches *dispatches, int64_t rows, int64_t length, Dispatch dispatch) {
    bool is_long = length > dispatches->tuning->longest_warp_row;
    dispatch.file = "rows.cl";
    dispatch.before = is_long ? arena_format(dispatches->arena, "#define TEAM_WARPS %d\n", GROUP_WARPS) : ONE_WARP;
    dispatch.groups = is_long ? rows : divide_up(rows, GROUP_WARPS);
    dispatch_add(dispatches, dispatch);
}

static RowArguments rows_of(const Kernel *kernel, int operand) {
    Shape shape = kernel->views[operand].shape;
    return (RowArguments){.rows = shape_span(shape, 0, shape.rank - 1), .length = shape.dims[shape.rank - 1]};
}

static void softmax(const Kernel *kernel, Dispatches *dispatches) {
    RowArguments a = rows_of(kernel, SOFTMAX_X);
    a.logarithm = ((const SoftmaxParams *)kernel->params)->logarithm;
    add_teams(dispatches, a.rows, a.length,
              (Dispatch){.function = "softmax", ARGUMENTS(RowArguments, &a), KERNEL_OPERANDS(kernel)});
}

static void layer_norm(const Kernel *kernel, Dispatches *dispatches) {
    RowArguments a = rows_of(kernel, LAYER_NORM_X);
    a.epsilon = ((const LayerNormParams *)kernel->params)->epsilon;
    add_teams(dispatches, a.rows, a.length,
              (Dispatch){.function = "layer_norm", ARGUMENTS(RowArguments, &a), KERNEL_OPERANDS(kernel)});
}

// The sums down the columns come first, since dx may overwrite dy.
static void layer_norm_gradient(const Kernel *kernel, Dispatches *dispatches) {
    const DispatchOperand dy = {LAYER_NORM_GRADIENT_DY}, x = {LAYER_NORM_GRADIENT_X},
                          means = {LAYER_NORM_GRADIENT_MEAN};
    const DispatchOperand inverse_deviations = {LAYER_NORM_GRADIENT_INVERSE_DEVIATION};
    RowArguments a = rows_of(kernel, LAYER_NORM_GRADIENT_DY);
    RowElementArguments columns = {.row = a, .pieces = divisor_of(a.length)};
    int64_t chain_count = divide_up(a.rows, LAYER_NORM_BLOCK_ROWS) * a.length;
    DispatchOperand chains = dispatch_take_scratch(dispatches, float_bytes(2 * chain_count));
    dispatch_add(dispatches,
                 (Dispatch){"rows.cl", "layer_norm_chains", ONE_WARP, ARGUMENTS(RowElementArguments, &columns),
                            .groups = groups_for(chain_count), OPERANDS(dy, x, means, inverse_deviations, chains)});
    dispatch_add(dispatches, (Dispatch){"rows.cl", "layer_norm_add_chains", ONE_WARP, ARGUMENTS(RowArguments, &a),
                                        .groups = groups_for(a.length),
                                        OPERANDS(chains, {LAYER_NORM_GRADIENT_DSCALE}, {LAYER_NORM_GRADIENT_DBIAS})});
    add_teams(
        dispatches, a.rows, a.length,
        (Dispatch){.function = "layer_norm_input_gradient",
                   ARGUMENTS(RowArguments, &a),
                   OPERANDS(dy, x, {LAYER_NORM_GRADIENT_SCALE}, means, inverse_deviations, {LAYER_NORM_GRADIENT_DX})});
}

static RowArguments logits_of(const Kernel *kernel, int operand) {
    const CrossEntropyParams *params = kernel->params;
    RowArguments a = rows_of(kernel, operand);
    a.ignore_index = params->ignore_index;
    a.smoothing = params->smoothing;
    a.finds_hits = params->finds_hits;
    return a;
}

static void cross_entropy(const Kernel *kernel, Dispatches *dispatches) {
    RowArguments a = logits_of(kernel, CROSS_ENTROPY_LOGITS);
    add_teams(dispatches, a.rows, a.length,
              (Dispatch){.function = "cross_entropy",
                         ARGUMENTS(RowArguments, &a),
                         OPERANDS({CROSS_ENTROPY_LOGITS}, {CROSS_ENTROPY_LABELS}, {CROSS_ENTROPY_LOSS},
                                  {CROSS_ENTROPY_LOG_SUM_EXP}, {CROSS_ENTROPY_HITS}, {OPERAND_FAULTS})});
}

static void cross_entropy_gradient(const Kernel *kernel, Dispatches *dispatches) {
    RowElementArguments a = {.row = logits_of(kernel, CROSS_ENTROPY_GRADIENT_LOGITS)};
    a.pieces = divisor_of(divide_up(a.row.length, 4));
    dispatch_add(dispatches,
                 (Dispatch){"rows.cl", "cross_entropy_gradient", ONE_WARP, ARGUMENTS(RowElementArguments, &a),
                            .groups = groups_for(a.row.rows * a.pieces.value),
                            OPERANDS({CROSS_ENTROPY_GRADIENT_DLOSS}, {CROSS_ENTROPY_GRADIENT_LOGITS},
                                     {CROSS_ENTROPY_GRADIENT_LABELS}, {CROSS_ENTROPY_GRADIENT_LOG_SUM_EXP},
                                     {CROSS_ENTROPY_GRADIENT_DLOGITS}, {OPERAND_FAULTS})});
}

void add_row_dots(Dispatches *dispatches, Strided a, Strided b, DispatchOperand dots) {
    Shape shape = a.view.shape;
    RowDotsArguments arguments = {.count = shape_span(shape, 0, shape.rank - 1),
                                  .width = shape.dims[shape.rank - 1],
                                  .rows = divisor_of(shape.dims[shape.rank - 2]),
                                  .batch = batch_shape_of(&a.view),
                                  .a = matrix_strides_of(&a.view),
                                  .b = matrix_strides_of(&b.view)};
    add_teams(
        dispatches, arguments.count, arguments.width,
        (Dispatch){.function = "row_dots", ARGUMENTS(RowDotsArguments, &arguments), OPERANDS(a.place, b.place, dots)});
}

static void block_squares(const Kernel *kernel, Dispatches *dispatches) {
    FlatArguments a = {.count = shape_count(kernel->views[BLOCK_SQUARES_X].shape)};
    add_teams(dispatches, divide_up(a.count, NORM_BLOCK), NORM_BLOCK,
              (Dispatch){.function = "block_squares", ARGUMENTS(FlatArguments, &a), KERNEL_OPERANDS(kernel)});
}

const GpuKernel gpu_rows_kernels[] = {{"BlockSquares", block_squares},
                                      {"CrossEntropy", cross_entropy},
                                      {"CrossEntropyGradient", cross_entropy_gradient},
                                      {"LayerNorm", layer_norm},
                                      {"LayerNormGradient", layer_norm_gradient},
                                      {"Softmax", softmax},
                                      {0}};
