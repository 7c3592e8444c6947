#include "runtime/deferring/deferring.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <xxhash.h>

typedef struct DeviceBuffer {
    Pages pages;
    int64_t bytes;
    bool is_open; // to reading and writing
} DeviceBuffer;

typedef struct Prepared {
    void *on_cpu;
    int operand_count;
} Prepared;

typedef enum WorkKind { WORK_UPLOAD, WORK_DOWNLOAD, WORK_FILL, WORK_ADD, WORK_LAUNCH } WorkKind;

// An entry of the queue.
typedef struct Work {
    struct Work *next;
    WorkKind kind;
    int64_t count; // bytes of a transfer; floats of a fill or an addition
    char *host;    // of a transfer
    uint64_t source_hash;
    bool checks_source;
    float value;
    const Prepared *prepared;
    const char *label;
    int operand_count;
    DevicePointer operands[];
} Work;

typedef struct Deferring {
    Device device;
    Device *cpu;
    Arena arena;
    LIST(DeviceBuffer *) buffers;
    Work *oldest, *newest;
    DeviceMark queued, done; // counts of work
} Deferring;

#define REQUIRE(holds, mistake) assert((holds) && (mistake))

static void set_open(DeviceBuffer *buffer, bool is_open) {
    if (buffer->is_open == is_open || !buffer->pages.bytes) return;
    buffer->is_open = is_open;
    int failure = mprotect(buffer->pages.data, buffer->pages.bytes, is_open ? PROT_READ | PROT_WRITE : PROT_NONE);
    REQUIRE(!failure, "its memory cannot be protected");
}

static Error *reserve(Device *device, int64_t bytes, DevicePointer *pointer) {
    Deferring *self = (Deferring *)device;
    DeviceBuffer *buffer = ARENA_NEW(&self->arena, DeviceBuffer, 1);
    *buffer = (DeviceBuffer){.bytes = bytes, .is_open = true};
    TRY(pages_reserve(&buffer->pages, (size_t)bytes));
    LIST_PUSH(&self->arena, self->buffers, buffer);
    set_open(buffer, false);
    *pointer = (DevicePointer){.buffer = buffer};
    return NULL;
}

static Error *reserve_on_host(Device *device, int64_t bytes, void **memory) {
    Device *cpu = ((Deferring *)device)->cpu;
    return cpu->ops->reserve_on_host(cpu, bytes, memory);
}

static Error *prepare(Device *device, const Kernel *kernel, void **result) {
    Deferring *self = (Deferring *)device;
    Prepared *prepared = *result = ARENA_NEW(&self->arena, Prepared, 1);
    prepared->operand_count = kernel_operand_count(kernel);
    return self->cpu->ops->prepare(self->cpu, kernel, &prepared->on_cpu);
}

static void enqueue(Deferring *self, Work header, const DevicePointer *operands, int operand_count) {
    Work *work = allocate(1, sizeof *work + (size_t)operand_count * sizeof *operands);
    *work = header;
    work->operand_count = operand_count;
    memcpy(work->operands, operands, (size_t)operand_count * sizeof *operands);
    if (self->oldest)
        self->newest->next = work;
    else
        self->oldest = work;
    self->newest = work;
    self->queued++;
}

static void require_within(DevicePointer pointer, int64_t bytes) {
    REQUIRE(pointer.buffer && pointer.offset >= 0 && pointer.offset + bytes <= pointer.buffer->bytes,
            "a range leaves its buffer");
}

// Whether a transfer of that kind is waiting to use any of those bytes of the host's.
static bool is_in_transfer(const Deferring *self, WorkKind kind, const char *host, int64_t bytes) {
    uintptr_t first = (uintptr_t)host, end = first + (uintptr_t)bytes;
    for (const Work *work = self->oldest; work; work = work->next)
        if (work->kind == kind && (uintptr_t)work->host < end && first < (uintptr_t)(work->host + work->count))
            return true;
    return false;
}

static void upload(Device *device, DevicePointer to, const void *from, int64_t bytes) {
    Deferring *self = (Deferring *)device;
    require_within(to, bytes);
    Work work = {.kind = WORK_UPLOAD, .count = bytes, .host = (char *)from};
    work.checks_source = !is_in_transfer(self, WORK_DOWNLOAD, from, bytes); // which is allowed to change it
    work.source_hash = XXH3_64bits(from, (size_t)bytes);
    enqueue(self, work, &to, 1);
}

static void download(Device *device, void *to, DevicePointer from, int64_t bytes) {
    Deferring *self = (Deferring *)device;
    require_within(from, bytes);
    if (!is_in_transfer(self, WORK_UPLOAD, to, bytes)) memset(to, 0xFF, (size_t)bytes); // NaN, as floats or doubles
    enqueue(self, (Work){.kind = WORK_DOWNLOAD, .count = bytes, .host = to}, &from, 1);
}

static void fill(Device *device, DevicePointer to, float value, int64_t count) {
    require_within(to, float_bytes(count));
    enqueue((Deferring *)device, (Work){.kind = WORK_FILL, .count = count, .value = value}, &to, 1);
}

static void add(Device *device, DevicePointer sum, DevicePointer term, int64_t count) {
    require_within(sum, float_bytes(count));
    require_within(term, float_bytes(count));
    enqueue((Deferring *)device, (Work){.kind = WORK_ADD, .count = count}, (DevicePointer[]){sum, term}, 2);
}

static void launch(Device *device, void *handle, const DevicePointer *operands, const char *label) {
    const Prepared *prepared = handle;
    Work work = {.kind = WORK_LAUNCH, .prepared = prepared, .label = label};
    enqueue((Deferring *)device, work, operands, prepared->operand_count);
}

// Opens the pointer's buffer, and gives the same place as the CPU knows it.
static DevicePointer open_to_cpu(Device *cpu, DevicePointer pointer) {
    if (!pointer.buffer) return pointer;
    set_open(pointer.buffer, true);
    return device_at(cpu->ops->borrow(cpu, pointer.buffer->pages.data), pointer.offset);
}

static void carry_out(Device *cpu, Work *work) {
    DevicePointer *operands = work->operands;
    for (int i = 0; i < work->operand_count; i++) operands[i] = open_to_cpu(cpu, operands[i]);
    switch (work->kind) {
    case WORK_UPLOAD:
        REQUIRE(!work->checks_source || XXH3_64bits(work->host, (size_t)work->count) == work->source_hash,
                "the source of an upload changed before the host had waited for it");
        device_upload(cpu, operands[0], work->host, work->count);
        break;
    case WORK_DOWNLOAD: device_download(cpu, work->host, operands[0], work->count); break;
    case WORK_FILL: device_fill(cpu, operands[0], work->value, work->count); break;
    case WORK_ADD: device_add(cpu, operands[0], operands[1], work->count); break;
    case WORK_LAUNCH: cpu->ops->launch(cpu, work->prepared->on_cpu, operands, work->label); break;
    }
}

static Work *dequeue(Deferring *self) {
    Work *work = self->oldest;
    self->oldest = work->next;
    self->done++;
    return work;
}

static DeviceMark mark(Device *device) { return ((Deferring *)device)->queued; }

static void work_until(Device *device, DeviceMark goal) {
    Deferring *self = (Deferring *)device;
    if (self->done >= goal) return;
    while (self->done < goal) {
        Work *work = dequeue(self);
        carry_out(self->cpu, work);
        free(work);
    }
    for (int i = 0; i < self->buffers.count; i++) set_open(self->buffers.items[i], false);
}

static bool has_reached(Device *device, DeviceMark goal) {
    const Deferring *self = (Deferring *)device;
    if (self->done >= goal) return true;
    work_until(device, self->done + 1);
    return false;
}

static Error *take_fault(Device *device) { return device_take_fault(((Deferring *)device)->cpu); }

static void add_on_host(Device *device, float *sum, const float *a, const float *b, int64_t count) {
    Device *cpu = ((Deferring *)device)->cpu;
    cpu->ops->add_on_host(cpu, sum, a, b, count);
}

static void destroy(Device *device) {
    Deferring *self = (Deferring *)device;
    while (self->oldest) free(dequeue(self));
    for (int i = 0; i < self->buffers.count; i++) pages_release(&self->buffers.items[i]->pages);
    device_destroy(self->cpu);
    arena_free(&self->arena);
    free(self);
}

Device *deferring_device_around(Device *cpu) {
    static const DeviceOps ops = {.reserve = reserve,
                                  .reserve_on_host = reserve_on_host,
                                  .prepare = prepare,
                                  .upload = upload,
                                  .download = download,
                                  .fill = fill,
                                  .add = add,
                                  .launch = launch,
                                  .mark = mark,
                                  .has_reached = has_reached,
                                  .wait = work_until,
                                  .take_fault = take_fault,
                                  .add_on_host = add_on_host,
                                  .destroy = destroy};
    Deferring *self = allocate(1, sizeof *self);
    self->cpu = cpu;
    self->device = *cpu;
    self->device.ops = &ops;
    self->device.description = arena_format(&self->arena, "deferring, on %s", cpu->description);
    return &self->device;
}
