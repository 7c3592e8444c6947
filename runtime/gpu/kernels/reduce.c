#include "runtime/kernels/reduce.h"

#include "runtime/gpu/kernels/families.h"
#include "runtime/kernels/arithmetic.h"

// One thread can take a whole block if it is short, or if many such threads would read side by side.
static int team_threads(const GpuTuning *tuning, const ReduceParams *params, int64_t blocks) {
    bool is_plenty = params->inner >= WARP_THREADS && blocks >= tuning->enough_threads;
    return params->reduced <= SUM_PARTIALS || is_plenty ? 1 : SUM_PARTIALS;
}

static void reduce(const Kernel *kernel, Dispatches *dispatches) {
    const ReduceParams *params = kernel->params;
    const DType dtype = kernel->views[REDUCE_INPUT_X].dtype;
    ReduceArguments a = {.results = params->outer * params->inner,
                         .reduced = params->reduced,
                         .inner = divisor_of(params->inner),
                         .blocks = divisor_of(divide_up(params->reduced, SUM_BLOCK))};
    const int64_t block_count = a.results * a.blocks.value;
    const int team = team_threads(dispatches->tuning, params, block_count);
    while (team > 1 && (2 << a.column_bits) <= min64(params->inner, GROUP_THREADS / team)) a.column_bits++;
    const char *choices =
        arena_format(dispatches->arena, "#define KIND %d\n#define IS_INTEGER %d\n#define TEAM_THREADS %d\n",
                     params->kind, dtype == DTYPE_I64, team);

    // x and the first output stand in for operands that this kind lacks.
    bool is_dot = params->kind == REDUCE_CENTERED_DOT;
    DispatchOperand x = {REDUCE_INPUT_X}, other = is_dot ? operand_of(REDUCE_INPUT_OTHER) : x;
    DispatchOperand centers = is_dot ? operand_of(REDUCE_INPUT_CENTER) : x;
    DispatchOperand first = {kernel->input_count}, second = {kernel->input_count + kernel->output_count - 1};
    DispatchOperand blocks = dispatch_take_scratch(dispatches, kernel->output_count * block_count * dtype_size(dtype));
    dispatch_add(dispatches, (Dispatch){"reduce.cl", "reduce_blocks", choices, ARGUMENTS(ReduceArguments, &a),
                                        .groups = groups_for(block_count * team),
                                        OPERANDS(x, other, centers, blocks, first, second)});
    if (a.blocks.value > 1)
        dispatch_add(dispatches, (Dispatch){"reduce.cl", "finish_reduction", choices, ARGUMENTS(ReduceArguments, &a),
                                            .groups = groups_for(a.results), OPERANDS(blocks, first, second)});
}

const GpuKernel gpu_reduce_kernels[] = {{"Reduce", reduce}, {0}};
