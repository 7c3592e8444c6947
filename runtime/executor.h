// runtime/executor.h: runs an executable's programs on a device.
#pragma once

#include "runtime/device.h"

// Called after each kernel, with its name in the graph and its operands in memory.
typedef void Observer(void *context, const Kernel *kernel, const char *label, void *const *operands);

typedef struct Executor {
    Device *device;
    const Executable *executable;
    void **slots; // the owner binds these, and may bind them anew between runs
    Observer *observer;
    void *observer_context;
    void **prepared, **operands;
} Executor;

// Prepares every kernel. Close the executor whether or not this succeeds.
Error *executor_open(Executor *executor, Device *device, const Executable *executable);
// Runs the whole program even after an error, so that ranks stay in step, and returns the first one.
Error *executor_run(Executor *executor, int program_index);
void executor_close(Executor *executor);
