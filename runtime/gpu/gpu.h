// runtime/gpu/gpu.h: the device that runs kernels on a GPU, through a driver.
#pragma once

#include "runtime/gpu/dispatch.h"
#include "runtime/gpu/driver.h"

// Takes over the driver, and the CPU device that adds on the host. Borrows the tuning. Destroy the device even after an
// error.
Error *gpu_device_create(Driver *driver, Device *cpu, const GpuTuning *tuning, Device **device);

// Bad input unless the GPU gives the CPU's bits on numbers that tell arithmetics apart. OpenCL leaves a device free to
// keep denormal numbers, so only a trial can show that.
Error *gpu_check_arithmetic(Device *gpu, Device *cpu);
