// runtime/cpu/cpu.h: what a CPU kernel sees of its device.
//
// The files in kernels/ are compiled once for each instruction set. Their results must not depend on the number of
// threads: cut sums by shape alone, and add the parts in order.
#pragma once

#include <stdatomic.h>

#include "runtime/cpu/pool.h"
#include "runtime/device.h"

// A matrix within frozen memory, in the order in which products read it.
typedef struct PackedMatrix {
    const float *source;
    int64_t rows, columns, row_stride, column_stride;
    float *packed; // NULL where there was no memory for it
    bool is_current;
} PackedMatrix;

// Memory that does not change, unless it is frozen again.
typedef struct Frozen {
    const char *start;
    int64_t bytes;
    LIST(PackedMatrix) matrices;
} Frozen;

typedef struct Cpu {
    Device device;
    Arena arena; // for what kernels prepare
    Pool *pool;
    int threads;
    const struct CpuKernelSet *kernels;
    LIST(struct CpuLaunch *) launches;
    LIST(Pages) reserved;
    LIST(Frozen) frozen; // by address
    Pages thread_scratch, shared_scratch;
    size_t scratch_per_thread;
    _Atomic(Error *) fault; // of the launch that is running
    Error *first_fault;     // that nobody has taken yet
} Cpu;

typedef struct CpuLaunch {
    Cpu *cpu;
    const struct CpuKernel *code;
    const View *views; // inputs, then outputs
    int input_count, output_count;
    const void *params;
    void *state; // set by prepare
    void **data; // set for each run, in the order of `views`
    bool guarded;
} CpuLaunch;

typedef struct CpuKernel {
    const char *name;
    Error *(*prepare)(CpuLaunch *launch); // optional
    void (*run)(const CpuLaunch *launch); // skipped where every output is empty
    void (*release)(void *state);         // optional; also called after a failed prepare that set the state
} CpuKernel;

typedef struct CpuKernelSet {
    const CpuKernel *const *families; // each ends with a nameless kernel, and the list with NULL
    void (*add)(Cpu *cpu, float *sum, const float *a, const float *b, int64_t count);
} CpuKernelSet;

// For prepare. Scratch is aligned to cache lines, and holds nothing from one launch to the next.
Error *cpu_reserve_scratch(Cpu *cpu, int64_t bytes_per_thread, int64_t shared_bytes);

static inline void *cpu_thread_scratch(const Cpu *cpu, int thread) {
    return (char *)cpu->thread_scratch.data + (size_t)thread * cpu->scratch_per_thread;
}

// The frozen memory that holds this address, or NULL.
Frozen *cpu_frozen_at(const Cpu *cpu, const void *address);

// Reports bad data from any thread. The first report of a launch becomes its error.
void cpu_report_fault(Cpu *cpu, Error *error);

// Work of about this many elements outweighs the cost of handing it to a thread.
enum { TASK_ELEMENTS = 16384 };
// A tensor of this many elements does not stay in a core's own caches, so it is worth prefetching.
enum { LARGE_ELEMENTS = 1 << 18 };

// Gives a symbol of kernels/ the suffix of the instruction set that it is being compiled for.
#define FOR_THIS_SET(name) JOIN_SET(name, INSTRUCTION_SET)
#define JOIN_SET(name, set) JOIN_SET_NOW(name, set)
#define JOIN_SET_NOW(name, set) name##_##set
