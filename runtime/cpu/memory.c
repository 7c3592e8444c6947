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

// How many frozen ranges start at or before the address.
static int frozen_up_to(const Cpu *cpu, const void *address) {
    int low = 0, high = cpu->frozen.count;
    while (low < high) {
        int middle = (low + high) / 2;
        if ((uintptr_t)cpu->frozen.items[middle].start <= (uintptr_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void cpu_freeze(Device *device, DevicePointer memory, int64_t bytes) {
    Cpu *cpu = (Cpu *)device;
    Frozen frozen = {.start = cpu_address(memory), .bytes = bytes}, *known = cpu_frozen_at(cpu, frozen.start);
    for (int i = 0; known && i < known->matrices.count; i++) known->matrices.items[i].is_current = false;
    if (known || !bytes) return;
    int place = frozen_up_to(cpu, frozen.start), later = cpu->frozen.count - place;
    LIST_PUSH(&cpu->arena, cpu->frozen, frozen);
    memmove(&cpu->frozen.items[place + 1], &cpu->frozen.items[place], (size_t)later * sizeof frozen);
    cpu->frozen.items[place] = frozen;
}

Frozen *cpu_frozen_at(const Cpu *cpu, const void *address) {
    int before = frozen_up_to(cpu, address);
    if (!before) return NULL;
    Frozen *frozen = &cpu->frozen.items[before - 1];
    return (uintptr_t)address - (uintptr_t)frozen->start < (uintptr_t)frozen->bytes ? frozen : NULL;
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
