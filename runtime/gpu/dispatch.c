#include "runtime/gpu/dispatch.h"

#include <inttypes.h>
#include <string.h>

#include "runtime/gpu/kernels/families.h"

// For a GPU of about 128 multiprocessors.
const GpuTuning usual_gpu_tuning = {
    .round_bytes = 256 << 20, .enough_groups = 128, .enough_threads = 1 << 16, .longest_warp_row = 4096};

const DispatchOperand first_operands[] = {{0}, {1}, {2}, {3}, {4}, {5}};

void dispatch_add(Dispatches *dispatches, Dispatch dispatch) {
    if (!dispatch.groups) return;
    Arena *arena = dispatches->arena;
    dispatch.arguments = arena_copy(arena, dispatch.arguments, dispatch.argument_bytes);
    dispatch.operands =
        arena_copy(arena, dispatch.operands, (size_t)dispatch.operand_count * sizeof *dispatch.operands);
    LIST_PUSH(arena, dispatches->list, dispatch);
}

DispatchOperand dispatch_take_scratch(Dispatches *dispatches, int64_t bytes) {
    enum { ALIGNMENT = 256 };
    DispatchOperand scratch = {.index = OPERAND_SCRATCH, .offset = dispatches->scratch_bytes};
    dispatches->scratch_bytes += round_up(bytes, ALIGNMENT);
    return scratch;
}

Divisor divisor_of(int64_t value) {
    Divisor divisor = {.value = max64(value, 1)};
    while (((int64_t)1 << divisor.shift) < divisor.value) divisor.shift++;
    unsigned __int128 excess = ((uint64_t)1 << divisor.shift) - (uint64_t)divisor.value;
    divisor.multiplier = (uint64_t)((excess << 64) / (uint64_t)divisor.value) + 1;
    return divisor;
}

static const GpuKernel *find_kernel(const char *name) {
#define LIST_FAMILY(family) gpu_##family##_kernels,
    static const GpuKernel *const families[] = {GPU_FAMILIES(LIST_FAMILY)};
    for (int i = 0; i < COUNT_OF(families); i++)
        for (const GpuKernel *code = families[i]; code->name; code++)
            if (!strcmp(code->name, name)) return code;
    return NULL;
}

Error *dispatches_find(const Kernel *kernel, Dispatches *dispatches) {
    const GpuKernel *code = find_kernel(kernel->name);
    if (!code) return error_failure("GPUs have no such kernel");
    if (kernel_has_work(kernel)) code->add_dispatches(kernel, dispatches);
    for (int i = 0; i < dispatches->list.count; i++)
        if (dispatches->list.items[i].groups > INT32_MAX)
            return error_input("its tensors would need %" PRId64 " groups of threads, which is more than a GPU can run "
                               "at once; lower batch.micro",
                               dispatches->list.items[i].groups);
    return NULL;
}

int64_t gpu_scratch_bytes(const Kernel *kernel) {
    Arena arena = {0};
    Dispatches dispatches = {&arena, &usual_gpu_tuning};
    error_free(dispatches_find(kernel, &dispatches)); // preparing the kernel reports it
    arena_free(&arena);
    return dispatches.scratch_bytes;
}
