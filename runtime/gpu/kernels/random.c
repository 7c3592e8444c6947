#include "runtime/kernels/random.h"

#include "runtime/gpu/kernels/families.h"

static DispatchOperand setting(int index) {
    return (DispatchOperand){.index = UNIFORM_SETTINGS, .offset = index * (int64_t)sizeof(int64_t)};
}

// Both kernels have the same operands. Sixteen threads draw 64 elements, and the result may start anywhere in those.
static void add_draws(Dispatches *dispatches, const char *choices, RandomArguments a) {
    dispatch_add(dispatches, (Dispatch){"random.cl", "draw_randomly", choices, ARGUMENTS(RandomArguments, &a),
                                        .groups = groups_for(16 * (divide_up(a.count, 64) + 1)),
                                        OPERANDS(setting(RANDOM_SEED), setting(RANDOM_STEP),
                                                 setting(RANDOM_FIRST_SAMPLE), {UNIFORM_NODE_KEY}, {UNIFORM_RESULT})});
}

static void dropout_mask(const Kernel *kernel, Dispatches *dispatches) {
    const DropoutMaskParams *params = kernel->params;
    add_draws(dispatches, "#define IS_MASK 1\n#define Result uint8_t\n",
              (RandomArguments){.count = shape_count(params->shape),
                                .per_sample = params->per_sample,
                                .threshold = params->ratio < 1 ? (uint32_t)(params->ratio * 0x1p32) : UINT32_MAX});
}

static void uniform(const Kernel *kernel, Dispatches *dispatches) {
    const UniformParams *params = kernel->params;
    add_draws(dispatches, "#define IS_MASK 0\n#define Result float\n",
              (RandomArguments){.count = shape_count(params->shape), .per_sample = params->per_sample});
}

const GpuKernel gpu_random_kernels[] = {{"Keep", dropout_mask}, {"Uniform", uniform}, {0}};
