// runtime/gpu/cuda/api.h: the part of CUDA's driver, and of its compiler NVRTC, that tutti calls, under NVIDIA's names.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_NOT_READY = 600,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    CU_STREAM_NON_BLOCKING = 1,
    CU_EVENT_DISABLE_TIMING = 2,
    NVRTC_SUCCESS = 0,
};

// Handles of all kinds are pointers, a device is an int, and an address on it has 64 bits.
// clang-format off
#define CUDA_FUNCTIONS(X)                                                                                              \
    X(int, cuInit, (unsigned))                                                                                         \
    X(int, cuGetErrorString, (int, const char **))                                                                     \
    X(int, cuDriverGetVersion, (int *))                                                                                \
    X(int, cuDeviceGetCount, (int *))                                                                                  \
    X(int, cuDeviceGet, (int *, int))                                                                                  \
    X(int, cuDeviceGetName, (char *, int, int))                                                                        \
    X(int, cuDeviceGetAttribute, (int *, int, int))                                                                    \
    X(int, cuDevicePrimaryCtxRetain, (void **, int))                                                                   \
    X(int, cuDevicePrimaryCtxRelease_v2, (int))                                                                        \
    X(int, cuCtxSetCurrent, (void *))                                                                                  \
    X(int, cuStreamCreate, (void **, unsigned))                                                                        \
    X(int, cuStreamDestroy_v2, (void *))                                                                               \
    X(int, cuMemGetInfo_v2, (size_t *, size_t *))                                                                      \
    X(int, cuMemAlloc_v2, (uint64_t *, size_t))                                                                        \
    X(int, cuMemFree_v2, (uint64_t))                                                                                   \
    X(int, cuMemHostRegister_v2, (void *, size_t, unsigned))                                                           \
    X(int, cuMemHostUnregister, (void *))                                                                              \
    X(int, cuMemsetD8Async, (uint64_t, unsigned char, size_t, void *))                                                 \
    X(int, cuMemcpyHtoDAsync_v2, (uint64_t, const void *, size_t, void *))                                             \
    X(int, cuMemcpyDtoHAsync_v2, (void *, uint64_t, size_t, void *))                                                   \
    X(int, cuModuleLoadData, (void **, const void *))                                                                  \
    X(int, cuModuleGetFunction, (void **, void *, const char *))                                                       \
    X(int, cuModuleUnload, (void *))                                                                                   \
    X(int, cuLaunchKernel,                                                                                             \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **))        \
    X(int, cuEventCreate, (void **, unsigned))                                                                         \
    X(int, cuEventRecord, (void *, void *))                                                                            \
    X(int, cuEventQuery, (void *))                                                                                     \
    X(int, cuEventSynchronize, (void *))                                                                               \
    X(int, cuEventDestroy_v2, (void *))                                                                                \
    X(int, cuStreamSynchronize, (void *))

#define NVRTC_FUNCTIONS(X)                                                                                             \
    X(int, nvrtcVersion, (int *, int *))                                                                               \
    X(const char *, nvrtcGetErrorString, (int))                                                                        \
    X(int, nvrtcCreateProgram, (void **, const char *, const char *, int, const char *const *, const char *const *))   \
    X(int, nvrtcCompileProgram, (void *, int, const char *const *))                                                    \
    X(int, nvrtcGetProgramLogSize, (void *, size_t *))                                                                 \
    X(int, nvrtcGetProgramLog, (void *, char *))                                                                       \
    X(int, nvrtcGetCUBINSize, (void *, size_t *))                                                                      \
    X(int, nvrtcGetCUBIN, (void *, char *))                                                                            \
    X(int, nvrtcDestroyProgram, (void **))
// clang-format on
