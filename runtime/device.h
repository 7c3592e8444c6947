// runtime/device.h: a machine that owns memory and runs kernels on it, such as the CPU or a GPU.
//
// The host cannot touch a device's memory; it uploads and downloads. A device may also work asynchronously: a call
// only adds work to its queue, and the work is done later, in the order of the calls. So
//
//     device_download(device, &loss, pointer, sizeof loss);
//     device_finish(device);      // only now does `loss` hold the value
//
// and the source of an upload must stay as it is until the host has waited. The CPU does everything at once and would
// forgive any mistake here, so the tests also run on a device that forgives none: see runtime/deferring/.
//
// Only one thread may call a device.
#pragma once

#include "base/error.h"
#include "runtime/program.h"

// A place in a device's memory, which the host cannot dereference. {0} points nowhere.
typedef struct DevicePointer {
    struct DeviceBuffer *buffer; // only its device knows what this is
    int64_t offset;              // in bytes
} DevicePointer;

static inline DevicePointer device_at(DevicePointer pointer, int64_t bytes) {
    return (DevicePointer){.buffer = pointer.buffer, .offset = pointer.offset + bytes};
}

static inline int64_t float_bytes(int64_t count) { return count * (int64_t)sizeof(float); }

// A point in a device's queue. The device has reached it once all the work before it is done. 0 is always reached.
typedef int64_t DeviceMark;

typedef struct Device Device;

typedef struct DeviceOps {
    // Memory, which starts as zeros and lasts as long as the device.
    Error *(*reserve)(Device *device, int64_t bytes, DevicePointer *pointer);
    // The same in the host's memory, of the kind that this device transfers fastest.
    Error *(*reserve_on_host)(Device *device, int64_t bytes, void **memory);
    // Only a device that computes in the host's memory has this: a pointer to those very bytes.
    DevicePointer (*borrow)(Device *device, void *memory);
    // Optional. Promises that these bytes stay as the queue leaves them, so the device may keep a faster copy of them.
    // They may change only if they are frozen again before the next launch.
    void (*freeze)(Device *device, DevicePointer memory, int64_t bytes);

    // Once for each kernel: whatever is slow or allocates. The result lasts as long as the device.
    Error *(*prepare)(Device *device, const Kernel *kernel, void **prepared);

    // These add work to the queue.
    void (*upload)(Device *device, DevicePointer to, const void *from, int64_t bytes);
    void (*download)(Device *device, void *to, DevicePointer from, int64_t bytes);
    void (*fill)(Device *device, DevicePointer to, float value, int64_t count);
    void (*add)(Device *device, DevicePointer sum, DevicePointer term, int64_t count); // floats: sum += term
    // `label` names the graph's node in a fault, and must last until the launch is done.
    void (*launch)(Device *device, void *prepared, const DevicePointer *operands, const char *label);

    DeviceMark (*mark)(Device *device); // the present end of the queue
    bool (*has_reached)(Device *device, DeviceMark mark);
    void (*wait)(Device *device, DeviceMark mark);
    // The first fault since the last call, in the work that is done. A fault is bad data that a kernel met, such as an
    // index out of range. The kernel still writes its outputs, and the queue goes on. A device may hold a fault back
    // until the host has waited for all of its queue.
    Error *(*take_fault)(Device *device);

    // sum = a + b, at once and in the host's memory, with the bits that `add` gives. `sum` may be `a` or `b`.
    void (*add_on_host)(Device *device, float *sum, const float *a, const float *b, int64_t count);
    // Drops the work that is still in the queue.
    void (*destroy)(Device *device);
} DeviceOps;

struct Device {
    const DeviceOps *ops;
    const char *description; // for logs
    bool multiplies_bf16;    // with instructions of its own; otherwise bfloat16 is no faster
    struct {
        int index;          // among the host's
        int64_t free_bytes; // when it was opened
    } gpu;
};

typedef enum DeviceKind { DEVICE_CPU, DEVICE_CUDA, DEVICE_OPENCL, DEVICE_KIND_COUNT } DeviceKind;
extern const char *const device_kind_names[DEVICE_KIND_COUNT];

// The device that jobs run on. The ranks of a host take its GPUs in turn, so `turn` is the rank's place among them.
// The environment variable TUTTI_INSTRUCTION_SET can name the CPU's instruction set. Destroy it even after an error.
Error *device_create(DeviceKind kind, int turn, int threads, Device **device);
// The memory that a GPU needs for that kernel, beside its operands. Its kernels all share the most that any needs.
int64_t gpu_scratch_bytes(const Kernel *kernel);
// The CPU with that same instruction set, whichever device jobs run on.
Error *host_device_create(int threads, Device **device);
// `instruction_set` is NULL for the best one that this CPU has.
Error *cpu_device_create(int threads, const char *instruction_set, Device **device);
// The name of instruction set `index` of this build, from the plainest, and whether this CPU has it. NULL at the end.
const char *cpu_instruction_set(int index, bool *usable);

static inline void device_destroy(Device *device) {
    if (device) device->ops->destroy(device);
}

static inline Error *device_reserve(Device *device, int64_t bytes, DevicePointer *pointer) {
    return device->ops->reserve(device, bytes, pointer);
}

static inline void device_freeze(Device *device, DevicePointer memory, int64_t bytes) {
    if (device->ops->freeze) device->ops->freeze(device, memory, bytes);
}

static inline void device_upload(Device *device, DevicePointer to, const void *from, int64_t bytes) {
    if (bytes) device->ops->upload(device, to, from, bytes);
}

static inline void device_download(Device *device, void *to, DevicePointer from, int64_t bytes) {
    if (bytes) device->ops->download(device, to, from, bytes);
}

static inline void device_fill(Device *device, DevicePointer to, float value, int64_t count) {
    if (count) device->ops->fill(device, to, value, count);
}

static inline void device_add(Device *device, DevicePointer sum, DevicePointer term, int64_t count) {
    if (count) device->ops->add(device, sum, term, count);
}

static inline DeviceMark device_mark(Device *device) { return device->ops->mark(device); }
static inline bool device_has_reached(Device *device, DeviceMark mark) {
    return device->ops->has_reached(device, mark);
}
static inline void device_wait(Device *device, DeviceMark mark) { device->ops->wait(device, mark); }
static inline Error *device_take_fault(Device *device) { return device->ops->take_fault(device); }

// Waits until the queue is empty.
static inline void device_finish(Device *device) { device_wait(device, device_mark(device)); }

// Downloads, and waits for it.
static inline void device_read(Device *device, void *to, DevicePointer from, int64_t bytes) {
    device_download(device, to, from, bytes);
    device_finish(device);
}
