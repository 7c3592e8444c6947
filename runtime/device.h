// runtime/device.h: what the executor needs of a machine that runs kernels.
#pragma once

#include "base/error.h"
#include "runtime/program.h"

typedef struct Device Device;

typedef struct DeviceOps {
    // Once for each kernel: whatever is slow or allocates. The result lives as long as the device.
    Error *(*prepare)(Device *device, const Kernel *kernel, void **prepared);
    // An error is bad data met on the way, such as an index out of range. The outputs are still written.
    Error *(*launch)(Device *device, void *prepared, void *const *operands);
    // sum = a + b, for reductions between replicas. `sum` may be either.
    void (*add)(Device *device, float *sum, const float *a, const float *b, int64_t count);
    void (*destroy)(Device *device);
} DeviceOps;

struct Device {
    const DeviceOps *ops;
    const char *description; // all that decides its bits, for logs and for comparing ranks
    bool multiplies_bf16;    // with instructions of its own; otherwise bfloat16 is no faster
};

// `instruction_set` is NULL for the best one that this CPU has.
Error *cpu_device_create(int threads, const char *instruction_set, Device **device);
// The name of instruction set `index` of this build, from the plainest, and whether this CPU has it. NULL at the end.
const char *cpu_instruction_set(int index, bool *usable);

static inline void device_destroy(Device *device) {
    if (device) device->ops->destroy(device);
}
