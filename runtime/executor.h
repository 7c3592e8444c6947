// runtime/executor.h: walks through a program, and hands its launches to a device.
#pragma once

#include "runtime/device.h"

// A kernel that has just been put in the device's queue.
typedef struct Launch {
    const Kernel *kernel;
    const char *label; // its node's name in the graph
    const DevicePointer *operands;
} Launch;

// How the executor's owner follows a program. Any function may be NULL.
typedef struct Listener {
    void (*before_use)(void *context, int slot); // for each operand of a launch that is in a named slot
    void (*after_launch)(void *context, const Launch *launch);
    void (*on_event)(void *context, const Event *event, const Address *operands);
    void *context;
} Listener;

typedef struct Executor {
    Device *device;
    const Executable *executable;
    DevicePointer *slots; // the owner binds these, and may bind them anew between runs
    Listener listener;
    bool skips_launches;     // so that only the events of a program take place
    void **prepared;         // by kernel
    DevicePointer *operands; // room for those of one launch
} Executor;

// Uploads the constants, and prepares every kernel. Close the executor whether or not this succeeds.
Error *executor_open(Executor *executor, Device *device, const Executable *executable);
// Puts one of the executable's programs in the device's queue. Its faults are the device's to report.
void executor_run(Executor *executor, const Program *program);
void executor_close(Executor *executor);

// Waits until the launch is done. False if its guard kept the kernel from running.
bool launch_wait(Device *device, const Launch *launch);
