#include "runtime/gpu/gpu.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/table.h"
#include "runtime/gpu/source.h"
#include "runtime/kernels/faults.h"

// Pinned pages are resident from the start. Larger mirrors, such as those of the weights, are seldom transferred.
enum { LARGEST_PINNED_BYTES = 256 << 20 };

typedef struct Prepared {
    Dispatches dispatches;
    void **functions; // by dispatch
    int guard;        // its place among the kernel's operands, or -1
    bool may_fault;
} Prepared;

typedef struct HostMemory {
    Pages pages;
    bool is_pinned;
} HostMemory;

typedef struct Gpu {
    Device device;
    Driver *driver;
    Device *cpu;
    const GpuTuning *tuning;
    Arena arena;
    LIST(struct DeviceBuffer *) buffers;
    LIST(HostMemory) host_memory;
    Table functions; // by the outline of their source
    void *fill, *add;
    DevicePointer scratch;
    int64_t scratch_bytes;

    // Marks count from 1. Those above `reached` have an event each, from the oldest.
    LIST(void *) events;
    DeviceMark reached;
    bool has_unmarked_work;

    DevicePointer fault; // a FaultRecord
    bool may_have_fault;
    Strings labels;      // of the nodes that may fault
    Table label_numbers; // each an int32_t
} Gpu;

static Error *allocate_buffer(Gpu *gpu, int64_t bytes, DevicePointer *pointer) {
    *pointer = (DevicePointer){0};
    return error_wrap(gpu->driver->ops->allocate(gpu->driver, max64(bytes, 1), &pointer->buffer),
                      "GPU %d (%s) cannot give %" PRId64 " MB more", gpu->driver->index, gpu->driver->name,
                      divide_up(bytes, 1 << 20));
}

static Error *reserve(Device *device, int64_t bytes, DevicePointer *pointer) {
    Gpu *gpu = (Gpu *)device;
    TRY(allocate_buffer(gpu, bytes, pointer));
    LIST_PUSH(&gpu->arena, gpu->buffers, pointer->buffer);
    return NULL;
}

static Error *reserve_on_host(Device *device, int64_t bytes, void **result) {
    Gpu *gpu = (Gpu *)device;
    HostMemory memory = {0};
    TRY(pages_reserve(&memory.pages, (size_t)bytes));
    if (gpu->driver->ops->pin && bytes > 0 && bytes <= LARGEST_PINNED_BYTES)
        memory.is_pinned = gpu->driver->ops->pin(gpu->driver, memory.pages);
    LIST_PUSH(&gpu->arena, gpu->host_memory, memory);
    *result = memory.pages.data;
    return NULL;
}

static Error *find_function(Gpu *gpu, const Dispatch *dispatch, bool is_guarded, void **function) {
    Text outline = {0}, source = {0};
    source_outline(dispatch, is_guarded, &outline);
    Error *error = NULL;
    *function = table_get(&gpu->functions, outline.chars);
    if (!*function) {
        source_expand(outline.chars, &source);
        error = gpu->driver->ops->build(gpu->driver, source.chars, function);
        if (!error) table_put(&gpu->arena, &gpu->functions, arena_take_text(&gpu->arena, &outline), *function);
    }
    text_free(&outline);
    text_free(&source);
    return error_wrap(error, "compiling %s of %s for %s", dispatch->function, dispatch->file, gpu->driver->name);
}

static Error *grow_scratch(Gpu *gpu, int64_t bytes) {
    if (bytes <= gpu->scratch_bytes) return NULL;
    device_finish(&gpu->device);
    if (gpu->scratch.buffer) gpu->driver->ops->release(gpu->driver, gpu->scratch.buffer);
    gpu->scratch_bytes = 0;
    TRY(allocate_buffer(gpu, bytes, &gpu->scratch));
    gpu->scratch_bytes = bytes;
    return NULL;
}

static Error *prepare(Device *device, const Kernel *kernel, void **result) {
    Gpu *gpu = (Gpu *)device;
    Prepared *prepared = *result = ARENA_NEW(&gpu->arena, Prepared, 1);
    prepared->dispatches = (Dispatches){&gpu->arena, gpu->tuning};
    prepared->guard = kernel->guarded ? kernel_operand_count(kernel) - 1 : -1;
    TRY(dispatches_find(kernel, &prepared->dispatches));
    prepared->functions = ARENA_NEW(&gpu->arena, void *, prepared->dispatches.list.count);
    for (int i = 0; i < prepared->dispatches.list.count; i++) {
        const Dispatch *dispatch = &prepared->dispatches.list.items[i];
        TRY(find_function(gpu, dispatch, kernel->guarded, &prepared->functions[i]));
        for (int j = 0; j < dispatch->operand_count; j++)
            if (dispatch->operands[j].index == OPERAND_FAULTS) prepared->may_fault = true;
    }
    return grow_scratch(gpu, prepared->dispatches.scratch_bytes);
}

static void upload(Device *device, DevicePointer to, const void *from, int64_t bytes) {
    Gpu *gpu = (Gpu *)device;
    gpu->has_unmarked_work = true;
    gpu->driver->ops->upload(gpu->driver, to, from, bytes);
}

static void download(Device *device, void *to, DevicePointer from, int64_t bytes) {
    Gpu *gpu = (Gpu *)device;
    gpu->has_unmarked_work = true;
    gpu->driver->ops->download(gpu->driver, to, from, bytes);
}

static void call(Gpu *gpu, const DriverCall *what) {
    gpu->has_unmarked_work = true;
    gpu->driver->ops->call(gpu->driver, what);
}

static void call_flat(Gpu *gpu, void *function, FlatArguments arguments, const DevicePointer *operands, int count) {
    call(gpu, &(DriverCall){.function = function,
                            .groups = groups_for(divide_up(arguments.count, 4)),
                            .arguments = &arguments,
                            .argument_bytes = sizeof arguments,
                            .operands = operands,
                            .operand_count = count});
}

static void fill(Device *device, DevicePointer to, float value, int64_t count) {
    Gpu *gpu = (Gpu *)device;
    call_flat(gpu, gpu->fill, (FlatArguments){.count = count, .value = value}, &to, 1);
}

static void add(Device *device, DevicePointer sum, DevicePointer term, int64_t count) {
    Gpu *gpu = (Gpu *)device;
    call_flat(gpu, gpu->add, (FlatArguments){.count = count}, (DevicePointer[]){sum, term}, 2);
}

static int32_t number_of_label(Gpu *gpu, const char *label) {
    int32_t *number = table_get(&gpu->label_numbers, label);
    if (number) return *number;
    number = ARENA_NEW(&gpu->arena, int32_t, 1);
    *number = gpu->labels.count;
    LIST_PUSH(&gpu->arena, gpu->labels, arena_format(&gpu->arena, "%s", label));
    table_put(&gpu->arena, &gpu->label_numbers, gpu->labels.items[*number], number);
    return *number;
}

static DevicePointer locate(const Gpu *gpu, const DevicePointer *of_kernel, DispatchOperand operand) {
    if (operand.index == OPERAND_FAULTS) return gpu->fault;
    return device_at(operand.index == OPERAND_SCRATCH ? gpu->scratch : of_kernel[operand.index], operand.offset);
}

static void launch(Device *device, void *handle, const DevicePointer *of_kernel, const char *label) {
    Gpu *gpu = (Gpu *)device;
    const Prepared *prepared = handle;
    int32_t node = prepared->may_fault ? number_of_label(gpu, label) : 0;
    gpu->may_have_fault |= prepared->may_fault;
    for (int i = 0; i < prepared->dispatches.list.count; i++) {
        const Dispatch *dispatch = &prepared->dispatches.list.items[i];
        DevicePointer operands[MOST_CALL_OPERANDS];
        int count = 0;
        for (; count < dispatch->operand_count; count++)
            operands[count] = locate(gpu, of_kernel, dispatch->operands[count]);
        if (prepared->guard >= 0) operands[count++] = of_kernel[prepared->guard];
        call(gpu, &(DriverCall){.function = prepared->functions[i],
                                .groups = dispatch->groups,
                                .arguments = dispatch->arguments,
                                .argument_bytes = dispatch->argument_bytes,
                                .node = node,
                                .operands = operands,
                                .operand_count = count});
    }
}

static DeviceMark mark(Device *device) {
    Gpu *gpu = (Gpu *)device;
    if (gpu->has_unmarked_work) LIST_PUSH(&gpu->arena, gpu->events, gpu->driver->ops->record(gpu->driver));
    gpu->has_unmarked_work = false;
    return gpu->reached + gpu->events.count;
}

static void pass_oldest_mark(Gpu *gpu) {
    gpu->reached++;
    gpu->events.count--;
    memmove(gpu->events.items, gpu->events.items + 1, (size_t)gpu->events.count * sizeof *gpu->events.items);
}

static bool has_reached(Device *device, DeviceMark goal) {
    Gpu *gpu = (Gpu *)device;
    while (gpu->reached < goal && gpu->driver->ops->is_done(gpu->driver, gpu->events.items[0])) pass_oldest_mark(gpu);
    return gpu->reached >= goal;
}

static void wait_for(Device *device, DeviceMark goal) {
    Gpu *gpu = (Gpu *)device;
    while (gpu->reached < goal) {
        gpu->driver->ops->wait(gpu->driver, gpu->events.items[0]);
        pass_oldest_mark(gpu);
    }
}

// Reading the record means waiting, so it is done only where the host has just waited anyway.
static Error *take_fault(Device *device) {
    Gpu *gpu = (Gpu *)device;
    if (!gpu->may_have_fault || gpu->has_unmarked_work || gpu->events.count) return NULL;
    gpu->may_have_fault = false;
    FaultRecord record;
    device_read(device, &record, gpu->fault, sizeof record);
    if (record.kind == FAULT_NONE) return NULL;
    device_fill(device, gpu->fault, 0, sizeof record / sizeof(float));
    Error *fault = record.kind == FAULT_LABEL ? fault_of_label(record.value, record.limit)
                                              : fault_of_index(record.value, record.limit);
    return error_wrap(fault, "node \"%s\"", gpu->labels.items[record.node]);
}

static void add_on_host(Device *device, float *sum, const float *a, const float *b, int64_t count) {
    Device *cpu = ((Gpu *)device)->cpu;
    cpu->ops->add_on_host(cpu, sum, a, b, count);
}

static void destroy(Device *device) {
    Gpu *gpu = (Gpu *)device;
    Driver *driver = gpu->driver;
    device_finish(device);
    for (int i = 0; i < gpu->buffers.count; i++) driver->ops->release(driver, gpu->buffers.items[i]);
    if (gpu->scratch.buffer) driver->ops->release(driver, gpu->scratch.buffer);
    for (int i = 0; i < gpu->host_memory.count; i++) {
        HostMemory *memory = &gpu->host_memory.items[i];
        if (memory->is_pinned) driver->ops->unpin(driver, memory->pages);
        pages_release(&memory->pages);
    }
    driver->ops->close(driver);
    device_destroy(gpu->cpu);
    arena_free(&gpu->arena);
    free(gpu);
}

static Error *find_flat_function(Gpu *gpu, const char *name, int operand_count, void **function) {
    const DispatchOperand operands[2] = {0};
    Dispatch dispatch = {.file = "flat.cl",
                         .function = name,
                         .arguments_type = "FlatArguments",
                         .operands = operands,
                         .operand_count = operand_count};
    return find_function(gpu, &dispatch, /* is_guarded = */ false, function);
}

Error *gpu_device_create(Driver *driver, Device *cpu, const GpuTuning *tuning, Device **device) {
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
                                  .wait = wait_for,
                                  .take_fault = take_fault,
                                  .add_on_host = add_on_host,
                                  .destroy = destroy};
    Gpu *gpu = allocate(1, sizeof *gpu);
    *gpu = (Gpu){.device = {.ops = &ops,
                            .description = driver->name,
                            .gpu = {.index = driver->index, .free_bytes = driver->free_bytes}},
                 .driver = driver,
                 .cpu = cpu,
                 .tuning = tuning};
    *device = &gpu->device;
    TRY(reserve(*device, sizeof(FaultRecord), &gpu->fault));
    TRY(find_flat_function(gpu, "fill", 1, &gpu->fill));
    return find_flat_function(gpu, "add", 2, &gpu->add);
}
