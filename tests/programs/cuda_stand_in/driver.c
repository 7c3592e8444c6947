// Stands in for NVIDIA's libcuda and libnvrtc, so that tutti's CUDA code runs where there is no GPU. It is compiled
// against NVIDIA's own headers, and so checks tutti's declarations of them. It shows nothing about a real GPU.
//
// There are two "GPUs". A program's "cubin" is its source, which g++ compiles, and a group's threads are coroutines.
// STAND_IN_FREE_MB limits the memory, and STAND_IN_LAUNCHES is how many launches succeed.
#include <cuda.h>
#include <dlfcn.h>
#include <nvrtc.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>
#include <xmmintrin.h>

enum { GPUS = 2, MOST_THREADS = 256, STACK_BYTES = 64 << 10 };

static long setting(const char *name, long fallback) {
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : fallback;
}

// NVRTC

nvrtcResult nvrtcVersion(int *major, int *minor) {
    *major = *minor = 0;
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result) { return result ? "a mistake" : "success"; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name, int numHeaders,
                               const char *const *headers, const char *const *includeNames) {
    *prog = (nvrtcProgram)strdup(src);
    return name && !numHeaders && !headers && !includeNames ? NVRTC_SUCCESS : NVRTC_ERROR_INVALID_INPUT;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
    if (getenv("STAND_IN_CANNOT_COMPILE")) return NVRTC_ERROR_COMPILATION;
    bool is_right = prog && numOptions > 0 && !strcmp(options[0], "--gpu-architecture=sm_86");
    return is_right ? NVRTC_SUCCESS : NVRTC_ERROR_INVALID_OPTION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t *logSizeRet) {
    *logSizeRet = prog ? 1 : 0;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char *log) {
    if (prog) *log = '\0';
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet) {
    *cubinSizeRet = strlen((char *)prog) + 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin) {
    memcpy(cubin, prog, strlen((char *)prog) + 1);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog) {
    free(*prog);
    return NVRTC_SUCCESS;
}

// Devices, contexts and streams

static char contexts[GPUS], stream;
static _Thread_local CUcontext current;

// Any call with a stream must have a current context, and tutti's one stream.
static CUresult check_stream(CUstream hStream) {
    if (!current) return CUDA_ERROR_INVALID_CONTEXT;
    return hStream == (CUstream)&stream ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuInit(unsigned Flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return Flags || (visible && !*visible) ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **pStr) {
    *pStr = NULL;
    if (error == CUDA_ERROR_NO_DEVICE) *pStr = "no CUDA-capable device is detected";
    if (error == CUDA_ERROR_ECC_UNCORRECTABLE) *pStr = "uncorrectable ECC error encountered";
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *driverVersion) {
    *driverVersion = 12040;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    *count = GPUS;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return ordinal < GPUS ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
    snprintf(name, (size_t)len, "stand-in %d", dev);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
    *pi = attrib == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 8 : 0;
    if (attrib == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *pi = 6;
    return dev < GPUS ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
    *pctx = (CUcontext)&contexts[dev];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev) { return dev < GPUS ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE; }

CUresult cuCtxSetCurrent(CUcontext ctx) {
    current = ctx;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags) {
    *phStream = (CUstream)&stream;
    return Flags == CU_STREAM_NON_BLOCKING ? check_stream(*phStream) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuStreamDestroy(CUstream hStream) { return check_stream(hStream); }
CUresult cuStreamSynchronize(CUstream hStream) { return check_stream(hStream); }

// Events. Each is "not ready" the first time that it is asked.

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags) {
    *phEvent = calloc(1, sizeof(bool));
    return Flags == CU_EVENT_DISABLE_TIMING ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
    return hEvent ? check_stream(hStream) : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuEventQuery(CUevent hEvent) {
    bool was_asked = *(bool *)hEvent;
    *(bool *)hEvent = true;
    return was_asked ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent hEvent) { return hEvent ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE; }

CUresult cuEventDestroy(CUevent hEvent) {
    free(hEvent);
    return CUDA_SUCCESS;
}

// Memory

// NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's interface has addresses as integers
static void *bytes_at(CUdeviceptr address) { return (void *)address; }

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    *free = *total = (size_t)setting("STAND_IN_FREE_MB", 1024) << 20;
    return current ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
    if (!bytesize) return CUDA_ERROR_INVALID_VALUE;
    *dptr = (CUdeviceptr)memset(malloc(bytesize), 0xFF, bytesize);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr dptr) {
    free(bytes_at(dptr));
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned Flags) {
    return p && bytesize && !Flags ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemHostUnregister(void *p) { return p ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream) {
    memset(bytes_at(dstDevice), uc, N);
    return check_stream(hStream);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount, CUstream hStream) {
    memcpy(bytes_at(dstDevice), srcHost, ByteCount);
    return check_stream(hStream);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream) {
    memcpy(dstHost, bytes_at(srcDevice), ByteCount);
    return check_stream(hStream);
}

// Programs

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    static int count;
    char path[64], command[512];
    snprintf(path, sizeof path, "./stand-in-%d-%d.so", (int)getpid(), count++);
    snprintf(command, sizeof command, "g++ -x c++ - -shared -fPIC -O1 -w -ffp-contract=off -Wl,-Bsymbolic -o %s", path);
    FILE *compiler = popen(command, "we");
    if (!compiler) return CUDA_ERROR_UNKNOWN;
    fprintf(compiler, "#include \"%s\"\n%s\nextern \"C\" void run_thread(void **p) { call(entry, p); }\n", PRELUDE,
            (const char *)image);
    *module = pclose(compiler) ? NULL : dlopen(path, RTLD_NOW);
    unlink(path);
    return *module ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
    *hfunc = (CUfunction)hmod;
    return dlsym(hmod, name) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleUnload(CUmodule hmod) { return dlclose(hmod) ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS; }

static struct {
    ucontext_t scheduler, threads[MOST_THREADS];
    char stacks[MOST_THREADS][STACK_BYTES];
    unsigned *thread, ended;
    void (*run_thread)(void **);
    void **parameters;
} group;

static void wait_at_barrier(void) { swapcontext(&group.threads[*group.thread], &group.scheduler); }

static void thread_main(void) {
    group.run_thread(group.parameters);
    group.ended++;
}

// False if only some of the threads reach a barrier.
static bool run_group(unsigned threads) {
    for (unsigned i = 0; i < threads; i++) {
        getcontext(&group.threads[i]);
        group.threads[i].uc_stack = (stack_t){.ss_sp = group.stacks[i], .ss_size = STACK_BYTES};
        group.threads[i].uc_link = &group.scheduler;
        makecontext(&group.threads[i], thread_main, 0);
    }
    for (group.ended = 0; !group.ended;)
        for (*group.thread = 0; *group.thread < threads; ++*group.thread)
            swapcontext(&group.scheduler, &group.threads[*group.thread]);
    return group.ended == threads;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ, unsigned blockDimX,
                        unsigned blockDimY, unsigned blockDimZ, unsigned sharedMemBytes, CUstream hStream,
                        void **kernelParams, void **extra) {
    enum { FLUSH_DENORMALS = 0x8040 };
    static long launches;
    if (launches++ == setting("STAND_IN_LAUNCHES", -1)) return CUDA_ERROR_ECC_UNCORRECTABLE;
    if (!gridDimX || gridDimY * gridDimZ * blockDimY * blockDimZ != 1 || blockDimX > MOST_THREADS || sharedMemBytes ||
        extra)
        return CUDA_ERROR_INVALID_VALUE;
    *(void (**)(void))dlsym(f, "wait_at_barrier") = wait_at_barrier;
    *(void **)&group.run_thread = dlsym(f, "run_thread");
    group.thread = dlsym(f, "threadIdx");
    group.parameters = kernelParams;
    unsigned *block = dlsym(f, "blockIdx"), control = _mm_getcsr();
    _mm_setcsr(control | FLUSH_DENORMALS);
    bool is_sound = true;
    for (*block = 0; *block < gridDimX && is_sound; ++*block) is_sound = run_group(blockDimX);
    _mm_setcsr(control);
    return is_sound ? check_stream(hStream) : CUDA_ERROR_LAUNCH_FAILED;
}
