// runtime/cpu/kernels/families.h: the kernels of one instruction set. A family is one file's array.
#pragma once

#include "runtime/cpu/cpu.h"

// clang-format off
#define KERNEL_FAMILIES(X) \
    X(accumulate) \
    X(assemble) \
    X(attention) \
    X(conv) \
    X(layer_norm) \
    X(lookup) \
    X(map) \
    X(matmul) \
    X(matmul_bf16) \
    X(optimizer) \
    X(ordering) \
    X(pooling) \
    X(random) \
    X(reduce) \
    X(scatter) \
    X(softmax) \
    X(sparse)
// clang-format on

#define KERNEL_FAMILY(name) FOR_THIS_SET(name##_kernels)
#define DECLARE_FAMILY(name) extern const CpuKernel KERNEL_FAMILY(name)[];
KERNEL_FAMILIES(DECLARE_FAMILY)
#undef DECLARE_FAMILY

#define add_arrays FOR_THIS_SET(add_arrays)
void add_arrays(Cpu *cpu, float *sum, const float *a, const float *b, int64_t count);

static inline int64_t last_dim(const View *view) { return view->shape.dims[view->shape.rank - 1]; }

static inline float *floats_at(const CpuLaunch *launch, int operand, int64_t offset) {
    return (float *)launch->data[operand] + offset;
}

// The operand position of an output, for a kernel whose number of inputs varies.
static inline int output_operand(const CpuLaunch *launch, int output) { return launch->input_count + output; }

// How many rows of this length make a task.
static inline int64_t rows_per_task(int64_t length) { return divide_up(TASK_ELEMENTS, max64(length, 1)); }
