// The driver for CUDA.
#include <stdio.h>
#include <stdlib.h>

#include "runtime/gpu/cuda/api.h"
#include "runtime/gpu/cuda/nvrtc.h"
#include "runtime/gpu/driver.h"
#include "runtime/gpu/source.h"

typedef struct DeviceBuffer {
    uint64_t address;
} DeviceBuffer;

typedef struct Cuda {
    Driver driver;
    struct {
        CUDA_FUNCTIONS(FUNCTION_POINTER)
    } api;
    Nvrtc *nvrtc;
    int device, architecture;
    void *context, *stream;
    Arena arena;
    LIST(void *) modules;
} Cuda;

static const char *reason_of(const Cuda *cuda, int status) {
    const char *reason = NULL;
    cuda->api.cuGetErrorString(status, &reason);
    return reason ? reason : "an unknown error";
}

static void check(const Cuda *cuda, int status, const char *call) {
    if (status != CUDA_SUCCESS) driver_lose(&cuda->driver, call, reason_of(cuda, status));
}
#define CALL(cuda, name, ...) check(cuda, (cuda)->api.name(__VA_ARGS__), #name)

// CUDA keeps a current GPU for each thread, which a program that calls libtutti may have changed.
static Cuda *enter(Driver *driver) {
    Cuda *cuda = (Cuda *)driver;
    CALL(cuda, cuCtxSetCurrent, cuda->context);
    return cuda;
}

static uint64_t address_of(DevicePointer pointer) {
    return (pointer.buffer ? pointer.buffer->address : 0) + (uint64_t)pointer.offset;
}

static Error *allocate_buffer(Driver *driver, int64_t bytes, DeviceBuffer **buffer) {
    Cuda *cuda = enter(driver);
    uint64_t address = 0;
    int status = cuda->api.cuMemAlloc_v2(&address, (size_t)bytes);
    if (status != CUDA_SUCCESS) return error_failure("%s", reason_of(cuda, status));
    CALL(cuda, cuMemsetD8Async, address, 0, (size_t)bytes, cuda->stream);
    CALL(cuda, cuStreamSynchronize, cuda->stream);
    *buffer = ARENA_NEW(&cuda->arena, DeviceBuffer, 1);
    (*buffer)->address = address;
    return NULL;
}

static void release(Driver *driver, DeviceBuffer *buffer) {
    Cuda *cuda = enter(driver);
    CALL(cuda, cuMemFree_v2, buffer->address);
}

static bool pin(Driver *driver, Pages pages) {
    return enter(driver)->api.cuMemHostRegister_v2(pages.data, pages.bytes, 0) == CUDA_SUCCESS;
}

static void unpin(Driver *driver, Pages pages) { enter(driver)->api.cuMemHostUnregister(pages.data); }

static Error *load(Cuda *cuda, const Cubin *cubin, void **function) {
    void *module = NULL;
    int status = cuda->api.cuModuleLoadData(&module, cubin->data);
    if (status == CUDA_SUCCESS) {
        LIST_PUSH(&cuda->arena, cuda->modules, module);
        status = cuda->api.cuModuleGetFunction(function, module, ENTRY_NAME);
    }
    return status == CUDA_SUCCESS ? NULL : error_failure("%s", reason_of(cuda, status));
}

static Error *build(Driver *driver, const char *source, void **function) {
    Cuda *cuda = enter(driver);
    Arena arena = {0};
    Cubin cubin;
    Error *error = nvrtc_compile_once(cuda->nvrtc, source, cuda->architecture, &arena, &cubin);
    if (!error) error = load(cuda, &cubin, function);
    arena_free(&arena);
    return error;
}

static void upload(Driver *driver, DevicePointer to, const void *from, int64_t bytes) {
    Cuda *cuda = enter(driver);
    CALL(cuda, cuMemcpyHtoDAsync_v2, address_of(to), from, (size_t)bytes, cuda->stream);
}

static void download(Driver *driver, void *to, DevicePointer from, int64_t bytes) {
    Cuda *cuda = enter(driver);
    CALL(cuda, cuMemcpyDtoHAsync_v2, to, address_of(from), (size_t)bytes, cuda->stream);
}

static void call(Driver *driver, const DriverCall *what) {
    enum { ARGUMENTS, NODE, FIRST_OPERAND };
    Cuda *cuda = enter(driver);
    uint64_t addresses[MOST_CALL_OPERANDS];
    void *parameters[FIRST_OPERAND + MOST_CALL_OPERANDS] = {
        [ARGUMENTS] = (void *)what->arguments, [NODE] = (void *)&what->node};
    for (int i = 0; i < what->operand_count; i++) {
        addresses[i] = address_of(what->operands[i]);
        parameters[FIRST_OPERAND + i] = &addresses[i];
    }
    CALL(cuda, cuLaunchKernel, what->function, (unsigned)what->groups, 1, 1, GROUP_THREADS, 1, 1, 0, cuda->stream,
         parameters, NULL);
}

static void *record(Driver *driver) {
    Cuda *cuda = enter(driver);
    void *event = NULL;
    CALL(cuda, cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    CALL(cuda, cuEventRecord, event, cuda->stream);
    return event;
}

static bool is_done(Driver *driver, void *event) {
    Cuda *cuda = enter(driver);
    int status = cuda->api.cuEventQuery(event);
    if (status == CUDA_ERROR_NOT_READY) return false;
    check(cuda, status, "cuEventQuery");
    CALL(cuda, cuEventDestroy_v2, event);
    return true;
}

static void wait_for(Driver *driver, void *event) {
    Cuda *cuda = enter(driver);
    CALL(cuda, cuEventSynchronize, event);
    CALL(cuda, cuEventDestroy_v2, event);
}

static void close_driver(Driver *driver) {
    Cuda *cuda = (Cuda *)driver;
    if (cuda->context) {
        cuda->api.cuCtxSetCurrent(cuda->context);
        for (int i = 0; i < cuda->modules.count; i++) cuda->api.cuModuleUnload(cuda->modules.items[i]);
        if (cuda->stream) cuda->api.cuStreamDestroy_v2(cuda->stream);
        cuda->api.cuDevicePrimaryCtxRelease_v2(cuda->device);
    }
    free(cuda->nvrtc);
    arena_free(&cuda->arena);
    free(cuda);
}

static Error *refusal(const Cuda *cuda, int status, const char *call) {
    return status == CUDA_SUCCESS ? NULL : error_input("CUDA's %s says: %s", call, reason_of(cuda, status));
}
#define ASK(cuda, name, ...) TRY(refusal(cuda, (cuda)->api.name(__VA_ARGS__), #name))

static Error *choose_device(Cuda *cuda, int turn) {
    Driver *driver = &cuda->driver;
    ASK(cuda, cuInit, 0);
    ASK(cuda, cuDeviceGetCount, &driver->count);
    if (!driver->count) return error_input("CUDA finds no GPU");
    driver->index = turn % driver->count;
    char name[200] = "";
    int major = 0, minor = 0;
    ASK(cuda, cuDeviceGet, &cuda->device, driver->index);
    ASK(cuda, cuDeviceGetName, name, sizeof name - 1, cuda->device);
    ASK(cuda, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, cuda->device);
    ASK(cuda, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, cuda->device);
    snprintf(driver->name, sizeof driver->name, "cuda on %s", name);
    cuda->architecture = 10 * major + minor;
    return NULL;
}

static Error *start(Cuda *cuda, int turn) {
    static const char *const names[] = {CUDA_FUNCTIONS(FUNCTION_NAME) NULL};
    TRY(error_wrap(library_load("libcuda.so.1", names, &cuda->api), "NVIDIA's driver is not installed"));
    TRY(choose_device(cuda, turn));
    int version = 0; // 12040 for CUDA 12.4
    ASK(cuda, cuDriverGetVersion, &version);
    TRY(nvrtc_open(version / 1000, &cuda->nvrtc));
    size_t free_bytes = 0, all_bytes = 0;
    ASK(cuda, cuDevicePrimaryCtxRetain, &cuda->context, cuda->device);
    ASK(cuda, cuCtxSetCurrent, cuda->context);
    ASK(cuda, cuStreamCreate, &cuda->stream, CU_STREAM_NON_BLOCKING);
    ASK(cuda, cuMemGetInfo_v2, &free_bytes, &all_bytes);
    cuda->driver.free_bytes = (int64_t)free_bytes;
    return NULL;
}

Error *cuda_open(int turn, Driver **driver) {
    static const DriverOps ops = {.allocate = allocate_buffer,
                                  .release = release,
                                  .pin = pin,
                                  .unpin = unpin,
                                  .build = build,
                                  .upload = upload,
                                  .download = download,
                                  .call = call,
                                  .record = record,
                                  .is_done = is_done,
                                  .wait = wait_for,
                                  .close = close_driver};
    Cuda *cuda = allocate(1, sizeof *cuda);
    cuda->driver = (Driver){.ops = &ops, .divides_exactly = true};
    Error *error = start(cuda, turn);
    if (error)
        close_driver(&cuda->driver);
    else
        *driver = &cuda->driver;
    return error;
}
