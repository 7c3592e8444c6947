// Chooses the device.
#include "runtime/device.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/deferring/deferring.h"
#include "runtime/gpu/gpu.h"

const char *const device_kind_names[] = {[DEVICE_CPU] = "cpu", [DEVICE_CUDA] = "cuda", [DEVICE_OPENCL] = "opencl"};

Error *host_device_create(int threads, Device **device) {
    return cpu_device_create(threads, getenv("TUTTI_INSTRUCTION_SET"), device);
}

static Error *create_gpu(DeviceKind kind, int turn, int threads, Device **device) {
    Device *cpu = NULL;
    Driver *driver = NULL;
    TRY(host_device_create(threads, &cpu));
    Error *error = kind == DEVICE_CUDA ? cuda_open(turn, &driver) : opencl_open(turn, &driver);
    if (error) {
        device_destroy(cpu);
        return error;
    }
    TRY(gpu_device_create(driver, cpu, &usual_gpu_tuning, device));
    if (!driver->divides_exactly)
        return error_input("%s cannot divide exactly, so it would not give the CPU's bits", driver->name);
    return gpu_check_arithmetic(*device, cpu);
}

Error *device_create(DeviceKind kind, int turn, int threads, Device **device) {
    if (kind != DEVICE_CPU) return create_gpu(kind, turn, threads, device);
    TRY(host_device_create(threads, device));
#ifdef HAVE_DEFERRING_DEVICE
    const char *name = getenv("TUTTI_DEVICE");
    if (name && !strcmp(name, "deferring")) *device = deferring_device_around(*device);
#endif
    return NULL;
}
