// runtime/cpu/memory.h: the CPU's memory, which is the host's, and its queue, which is always empty.
#pragma once

#include "runtime/device.h"

// The CPU's "buffer" is the address of its first byte.
static inline void *cpu_address(DevicePointer pointer) {
    return pointer.offset ? (char *)pointer.buffer + pointer.offset : (char *)pointer.buffer;
}

// As in DeviceOps.
Error *cpu_reserve(Device *device, int64_t bytes, DevicePointer *pointer);
Error *cpu_reserve_on_host(Device *device, int64_t bytes, void **memory);
DevicePointer cpu_borrow(Device *device, void *memory);
void cpu_freeze(Device *device, DevicePointer memory, int64_t bytes);
void cpu_upload(Device *device, DevicePointer to, const void *from, int64_t bytes);
void cpu_download(Device *device, void *to, DevicePointer from, int64_t bytes);
void cpu_fill(Device *device, DevicePointer to, float value, int64_t count);
DeviceMark cpu_mark(Device *device);
bool cpu_has_reached(Device *device, DeviceMark mark);
void cpu_wait(Device *device, DeviceMark mark);
