// The driver for OpenCL. Compiled programs are cached by the OpenCL implementation itself.
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/gpu/driver.h"
#include "runtime/gpu/opencl/api.h"
#include "runtime/gpu/source.h"

enum { MOST_PLATFORMS = 16, MOST_DEVICES = 256 };

typedef struct OpenCl {
    Driver driver;
    struct {
        OPENCL_FUNCTIONS(FUNCTION_POINTER)
    } api;
    void *device, *context, *queue;
    bool is_cpu;
    int64_t largest_buffer;
    Arena arena;
    LIST(void *) kernels;
} OpenCl;

// An implementation that is built on LLVM, as PoCL is, takes over signals when it starts and when it first compiles.
// Among them are those that ask tutti to stop, and that tell it a file has grown too large.
static const int kept_signals[] = {SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ};

typedef struct Signals {
    struct sigaction actions[COUNT_OF(kept_signals)];
    sigset_t blocked;
} Signals;

// Until they are restored they stay pending, so that none is swallowed. Threads that start meanwhile never take them.
static Signals hold_signals(void) {
    Signals signals;
    sigset_t kept;
    sigemptyset(&kept);
    for (int i = 0; i < COUNT_OF(kept_signals); i++) {
        sigaction(kept_signals[i], NULL, &signals.actions[i]);
        sigaddset(&kept, kept_signals[i]);
    }
    pthread_sigmask(SIG_BLOCK, &kept, &signals.blocked);
    return signals;
}

static void restore_signals(const Signals *signals) {
    for (int i = 0; i < COUNT_OF(kept_signals); i++) sigaction(kept_signals[i], &signals->actions[i], NULL);
    pthread_sigmask(SIG_SETMASK, &signals->blocked, NULL);
}

static void check(const OpenCl *cl, int32_t status, const char *call) {
    if (status == CL_SUCCESS) return;
    char reason[32];
    snprintf(reason, sizeof reason, "OpenCL error %d", status);
    driver_lose(&cl->driver, call, reason);
}
#define CALL(cl, name, ...) check(cl, (cl)->api.name(__VA_ARGS__), #name)

// Memory is really taken only when it is first used, so this waits for the zeros.
static Error *allocate_buffer(Driver *driver, int64_t bytes, struct DeviceBuffer **result) {
    OpenCl *cl = (OpenCl *)driver;
    if (bytes > cl->largest_buffer)
        return error_input("OpenCL allows it %" PRId64 " MB in one piece; lower batch.micro, or spread the model over "
                           "more ranks",
                           cl->largest_buffer >> 20);
    int32_t status = CL_SUCCESS;
    const uint32_t zero = 0;
    size_t size = (size_t)round_up(bytes, sizeof zero);
    void *buffer = cl->api.clCreateBuffer(cl->context, CL_MEM_READ_WRITE, size, NULL, &status);
    if (status == CL_SUCCESS)
        status = cl->api.clEnqueueFillBuffer(cl->queue, buffer, &zero, sizeof zero, 0, size, 0, NULL, NULL);
    if (status == CL_SUCCESS) status = cl->api.clFinish(cl->queue);
    if (status == CL_SUCCESS) {
        *result = buffer;
        return NULL;
    }
    if (buffer) cl->api.clReleaseMemObject(buffer);
    return error_failure("OpenCL error %d", status);
}

static void release(Driver *driver, struct DeviceBuffer *buffer) { CALL((OpenCl *)driver, clReleaseMemObject, buffer); }

static Error *build_error(const OpenCl *cl, void *program, int32_t status) {
    size_t bytes = 0;
    cl->api.clGetProgramBuildInfo(program, cl->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = allocate(bytes + 1, 1);
    cl->api.clGetProgramBuildInfo(program, cl->device, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
    Error *error = error_failure("OpenCL error %d: %s", status, log);
    free(log);
    return error;
}

#define BUILD_OPTIONS "-cl-std=CL1.2 -cl-denorms-are-zero -cl-fp32-correctly-rounded-divide-sqrt -w"

static Error *build(Driver *driver, const char *source, void **function) {
    OpenCl *cl = (OpenCl *)driver;
    int32_t status = CL_SUCCESS;
    void *program = cl->api.clCreateProgramWithSource(cl->context, 1, &source, NULL, &status);
    check(cl, status, "clCreateProgramWithSource");
    Signals signals = hold_signals();
    status = cl->api.clBuildProgram(program, 1, &cl->device,
                                    cl->is_cpu ? BUILD_OPTIONS " -DRUNS_ON_CPU" : BUILD_OPTIONS, NULL, NULL);
    restore_signals(&signals);
    if (status == CL_SUCCESS) *function = cl->api.clCreateKernel(program, ENTRY_NAME, &status);
    Error *error = status == CL_SUCCESS ? NULL : build_error(cl, program, status);
    if (!error) LIST_PUSH(&cl->arena, cl->kernels, *function);
    cl->api.clReleaseProgram(program);
    return error;
}

enum { WITHOUT_BLOCKING = 0 };

static void upload(Driver *driver, DevicePointer to, const void *from, int64_t bytes) {
    OpenCl *cl = (OpenCl *)driver;
    CALL(cl, clEnqueueWriteBuffer, cl->queue, to.buffer, WITHOUT_BLOCKING, (size_t)to.offset, (size_t)bytes, from, 0,
         NULL, NULL);
}

static void download(Driver *driver, void *to, DevicePointer from, int64_t bytes) {
    OpenCl *cl = (OpenCl *)driver;
    CALL(cl, clEnqueueReadBuffer, cl->queue, from.buffer, WITHOUT_BLOCKING, (size_t)from.offset, (size_t)bytes, to, 0,
         NULL, NULL);
}

static void call(Driver *driver, const DriverCall *what) {
    OpenCl *cl = (OpenCl *)driver;
    uint32_t next = 0;
    CALL(cl, clSetKernelArg, what->function, next++, what->argument_bytes, what->arguments);
    CALL(cl, clSetKernelArg, what->function, next++, sizeof what->node, &what->node);
    for (const DevicePointer *operand = what->operands; operand < what->operands + what->operand_count; operand++) {
        CALL(cl, clSetKernelArg, what->function, next++, sizeof(void *), &operand->buffer);
        CALL(cl, clSetKernelArg, what->function, next++, sizeof operand->offset, &operand->offset);
    }
    const size_t group_threads = GROUP_THREADS, threads = (size_t)what->groups * GROUP_THREADS;
    CALL(cl, clEnqueueNDRangeKernel, cl->queue, what->function, 1, NULL, &threads, &group_threads, 0, NULL, NULL);
}

static void *record(Driver *driver) {
    OpenCl *cl = (OpenCl *)driver;
    void *event = NULL;
    CALL(cl, clEnqueueMarkerWithWaitList, cl->queue, 0, NULL, &event);
    CALL(cl, clFlush, cl->queue); // or the queue might never start
    return event;
}

static bool is_done(Driver *driver, void *event) {
    OpenCl *cl = (OpenCl *)driver;
    int32_t state = 0;
    CALL(cl, clGetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL);
    if (state < 0) check(cl, state, "its queue");
    if (state == CL_COMPLETE) CALL(cl, clReleaseEvent, event);
    return state == CL_COMPLETE;
}

static void wait_for(Driver *driver, void *event) {
    OpenCl *cl = (OpenCl *)driver;
    CALL(cl, clWaitForEvents, 1, &event);
    CALL(cl, clReleaseEvent, event);
}

static void close_driver(Driver *driver) {
    OpenCl *cl = (OpenCl *)driver;
    for (int i = 0; i < cl->kernels.count; i++) cl->api.clReleaseKernel(cl->kernels.items[i]);
    if (cl->queue) cl->api.clReleaseCommandQueue(cl->queue);
    if (cl->context) cl->api.clReleaseContext(cl->context);
    arena_free(&cl->arena);
    free(cl);
}

// Those of the first platform that has any, since two platforms may show the same hardware.
static int list_devices(const OpenCl *cl, uint64_t types, void **devices) {
    void *platforms[MOST_PLATFORMS];
    uint32_t platform_count = 0, count = 0;
    if (cl->api.clGetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count) != CL_SUCCESS) return 0;
    for (int i = 0; i < min_int((int)platform_count, MOST_PLATFORMS); i++)
        if (cl->api.clGetDeviceIDs(platforms[i], types, MOST_DEVICES, devices, &count) == CL_SUCCESS && count)
            return min_int((int)count, MOST_DEVICES);
    return 0;
}

// All that tutti asks for have 64 bits. One that a device does not know is 0.
static uint64_t device_number(const OpenCl *cl, uint32_t name) {
    uint64_t value = 0;
    cl->api.clGetDeviceInfo(cl->device, name, sizeof value, &value, NULL);
    return value;
}

static Error *choose_device(OpenCl *cl, int turn) {
    void *devices[MOST_DEVICES];
    Driver *driver = &cl->driver;
    driver->count = list_devices(cl, CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_ACCELERATOR, devices);
    cl->is_cpu = !driver->count;
    if (cl->is_cpu) driver->count = list_devices(cl, CL_DEVICE_TYPE_CPU, devices);
    if (!driver->count) return error_input("OpenCL finds no device; `clinfo` shows which drivers are installed");
    driver->index = turn % driver->count;
    cl->device = devices[driver->index];
    char name[200] = "";
    cl->api.clGetDeviceInfo(cl->device, CL_DEVICE_NAME, sizeof name - 1, name, NULL);
    snprintf(driver->name, sizeof driver->name, "opencl on %s", name);
    driver->free_bytes = (int64_t)device_number(cl, CL_DEVICE_GLOBAL_MEM_SIZE);
    cl->largest_buffer = (int64_t)device_number(cl, CL_DEVICE_MAX_MEM_ALLOC_SIZE);

    if (!device_number(cl, CL_DEVICE_DOUBLE_FP_CONFIG))
        return error_input("%s has no float64, which sums need to keep the CPU's bits", name);
    driver->divides_exactly = device_number(cl, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    if (device_number(cl, CL_DEVICE_MAX_WORK_GROUP_SIZE) < GROUP_THREADS)
        return error_input("%s cannot run %d threads in a group", name, GROUP_THREADS);
    if (device_number(cl, CL_DEVICE_LOCAL_MEM_SIZE) < MOST_GROUP_BYTES)
        return error_input("%s has less than %d kB of memory for each group", name, MOST_GROUP_BYTES >> 10);
    return NULL;
}

static Error *start(OpenCl *cl, int turn) {
    static const char *const names[] = {OPENCL_FUNCTIONS(FUNCTION_NAME) NULL};
    TRY(error_wrap(library_load("libOpenCL.so.1", names, &cl->api), "OpenCL is not installed"));
    TRY(choose_device(cl, turn));
    int32_t status = CL_SUCCESS;
    cl->context = cl->api.clCreateContext(NULL, 1, &cl->device, NULL, NULL, &status);
    if (status == CL_SUCCESS) cl->queue = cl->api.clCreateCommandQueue(cl->context, cl->device, 0, &status);
    return status == CL_SUCCESS ? NULL : error_input("%s cannot be opened: OpenCL error %d", cl->driver.name, status);
}

Error *opencl_open(int turn, Driver **driver) {
    static const DriverOps ops = {.allocate = allocate_buffer,
                                  .release = release,
                                  .build = build,
                                  .upload = upload,
                                  .download = download,
                                  .call = call,
                                  .record = record,
                                  .is_done = is_done,
                                  .wait = wait_for,
                                  .close = close_driver};
    OpenCl *cl = allocate(1, sizeof *cl);
    cl->driver.ops = &ops;
    Signals signals = hold_signals();
    Error *error = start(cl, turn);
    restore_signals(&signals);
    if (error)
        close_driver(&cl->driver);
    else
        *driver = &cl->driver;
    return error;
}
