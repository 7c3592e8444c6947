// runtime/gpu/dispatch.h: how a GPU computes a kernel.
//
// A DISPATCH runs one function of a .cl file in runtime/gpu/kernels/, on many groups of threads. A kernel takes one or
// more, in order. Finding them needs no GPU, so `tutti plan` and the tests can do it anywhere.
#pragma once

#include "runtime/gpu/kernels/arguments.h"
#include "runtime/program.h"

// Memory that a dispatch uses: a place within the kernel's operand of that index, or within one of these.
enum {
    OPERAND_SCRATCH = -1, // holds nothing from one kernel to the next
    OPERAND_FAULTS = -2,  // reaches the function as a `Faults`
};

typedef struct DispatchOperand {
    int index;
    int64_t offset; // in bytes
} DispatchOperand;

static inline DispatchOperand operand_of(int index) { return (DispatchOperand){.index = index}; }
static inline DispatchOperand operand_past(DispatchOperand operand, int64_t bytes) {
    return (DispatchOperand){.index = operand.index, .offset = operand.offset + bytes};
}

typedef struct Dispatch {
    // These make its source. Sizes are arguments instead, so that kernels of many shapes share one compiled program.
    const char *file, *function;
    const char *before, *after; // optional text around the file
    const char *arguments_type;

    int64_t groups;
    const void *arguments;
    size_t argument_bytes;
    const DispatchOperand *operands;
    int operand_count;
} Dispatch;

// For initialising a Dispatch.
#define ARGUMENTS(Type, pointer)                                                                                       \
    .arguments_type = #Type, .arguments = (const Type *){pointer}, .argument_bytes = sizeof(Type)
#define OPERANDS(...)                                                                                                  \
    .operands = (DispatchOperand[]){__VA_ARGS__}, .operand_count = COUNT_OF(((DispatchOperand[]){__VA_ARGS__}))
// The kernel's own, in their order.
#define KERNEL_OPERANDS(kernel)                                                                                        \
    .operands = first_operands, .operand_count = (kernel)->input_count + (kernel)->output_count
extern const DispatchOperand first_operands[];

static inline int64_t groups_for(int64_t threads) { return divide_up(threads, GROUP_THREADS); }

// These choose between ways to compute a kernel. None of them changes a bit.
typedef struct GpuTuning {
    int64_t round_bytes;      // work that would need more scratch is done in rounds, where it can be
    int64_t enough_groups;    // to keep a GPU busy
    int64_t enough_threads;   // to hide the time that its memory takes
    int64_t longest_warp_row; // a longer row is summed by a whole group
} GpuTuning;
extern const GpuTuning usual_gpu_tuning;

// Starts as {arena, tuning}.
typedef struct Dispatches {
    Arena *arena;
    const GpuTuning *tuning;
    LIST(Dispatch) list;
    int64_t scratch_bytes;
} Dispatches;

// Copies the arguments and the operands. One with no groups is left out.
void dispatch_add(Dispatches *dispatches, Dispatch dispatch);
DispatchOperand dispatch_take_scratch(Dispatches *dispatches, int64_t bytes);

// A length of 0 counts as 1.
Divisor divisor_of(int64_t value);

// A kernel whose outputs are all empty has none. The guard is left to whoever runs them.
Error *dispatches_find(const Kernel *kernel, Dispatches *dispatches);
