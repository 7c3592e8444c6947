#include "runtime/cpu/memory.h"

#include <string.h>

#include "runtime/cpu/cpu.h"

Error *cpu_reserve_on_host(Device *device, int64_t bytes, void **memory) {
    Cpu *cpu = (Cpu *)device;
    Pages pages = {0};
    TRY(pages_reserve(&pages, (size_t)bytes));
    LIST_PUSH(&cpu->arena, cpu->reserved, pages);
    *memory = pages.data;
    return NULL;
}

DevicePointer cpu_borrow(Device *device, void *memory) {
    (void)device;
    return (DevicePointer){.buffer = memory};
}

Error *cpu_reserve(Device *device, int64_t bytes, DevicePointer *pointer) {
    void *memory = NULL;
    TRY(cpu_reserve_on_host(device, bytes, &memory));
    *pointer = cpu_borrow(device, memory);
    return NULL;
}

// The two sides of a mirror are the same bytes.
static void copy_unless_same(void *to, const void *from, int64_t bytes) {
    if (to != from) memcpy(to, from, (size_t)bytes);
}

void cpu_upload(Device *device, DevicePointer to, const void *from, int64_t bytes) {
    (void)device;
    copy_unless_same(cpu_address(to), from, bytes);
}

void cpu_download(Device *device, void *to, DevicePointer from, int64_t bytes) {
    (void)device;
    copy_unless_same(to, cpu_address(from), bytes);
}

void cpu_fill(Device *device, DevicePointer to, float value, int64_t count) {
    (void)device;
    float *values = cpu_address(to);
    for (int64_t i = 0; i < count; i++) values[i] = value;
}

DeviceMark cpu_mark(Device *device) {
    (void)device;
    return 0;
}

bool cpu_has_reached(Device *device, DeviceMark mark) {
    (void)device, (void)mark;
    return true;
}

void cpu_wait(Device *device, DeviceMark mark) { (void)device, (void)mark; }
