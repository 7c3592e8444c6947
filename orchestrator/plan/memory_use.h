// orchestrator/plan/memory_use.h: how much memory a rank will touch.
#pragma once

#include "orchestrator/plan/stage_plan.h"

typedef enum MemoryKind {
    MEMORY_WEIGHTS,
    MEMORY_GRADIENTS,
    MEMORY_OPTIMIZER,
    MEMORY_ACTIVATIONS,
    MEMORY_BUFFERS, // samples, messages, results and anchors
    MEMORY_PROGRAM, // an estimate: libraries, the programs, and any more that compiling them takes
    MEMORY_KIND_COUNT
} MemoryKind;

extern const char *const memory_kind_names[MEMORY_KIND_COUNT];

typedef struct MemoryByKind {
    int64_t bytes[MEMORY_KIND_COUNT];
    int64_t total;
} MemoryByKind;

typedef struct MemoryUse {
    MemoryByKind host; // the rank's resident set
    int64_t shared;    // the part of that which its host already counts for another replica
    MemoryByKind gpu;  // zeros on the CPU
} MemoryUse;

// `local_replicas` is how many replicas share memory.
MemoryUse memory_use(const StagePlan *plan, int replica, int local_replicas);

// The memory of a host or of a GPU, and the ranks that share it.
typedef struct MemoryPool {
    const char *name;
    int ranks;
    int64_t needed, available;
} MemoryPool;

// Bad input that says what to change, if more is needed than is available. `own` is this rank's part.
Error *memory_check(const StagePlan *plan, const MemoryByKind *own, MemoryPool pool);
