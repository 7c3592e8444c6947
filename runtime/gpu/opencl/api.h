// runtime/gpu/opencl/api.h: the part of OpenCL 1.2 that tutti calls, under the specification's names.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    CL_SUCCESS = 0,
    CL_COMPLETE = 0,
    CL_DEVICE_TYPE_CPU = 1 << 1,
    CL_DEVICE_TYPE_GPU = 1 << 2,
    CL_DEVICE_TYPE_ACCELERATOR = 1 << 3,
    CL_DEVICE_MAX_WORK_GROUP_SIZE = 0x1004,
    CL_DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010,
    CL_DEVICE_SINGLE_FP_CONFIG = 0x101B,
    CL_DEVICE_GLOBAL_MEM_SIZE = 0x101F,
    CL_DEVICE_LOCAL_MEM_SIZE = 0x1023,
    CL_DEVICE_NAME = 0x102B,
    CL_DEVICE_DOUBLE_FP_CONFIG = 0x1032,
    CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT = 1 << 7,
    CL_MEM_READ_WRITE = 1 << 0,
    CL_PROGRAM_BUILD_LOG = 0x1183,
    CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11D3,
};

// Handles of all kinds are pointers. The queue's calls end with events to wait for, and one to give back.
#define CL_EVENTS uint32_t, void *const *, void **
// clang-format off
#define OPENCL_FUNCTIONS(X)                                                                                            \
    X(int32_t, clGetPlatformIDs, (uint32_t, void **, uint32_t *))                                                      \
    X(int32_t, clGetDeviceIDs, (void *, uint64_t, uint32_t, void **, uint32_t *))                                      \
    X(int32_t, clGetDeviceInfo, (void *, uint32_t, size_t, void *, size_t *))                                          \
    X(void *, clCreateContext, (const intptr_t *, uint32_t, void *const *, void *, void *, int32_t *))                 \
    X(void *, clCreateCommandQueue, (void *, void *, uint64_t, int32_t *))                                             \
    X(void *, clCreateBuffer, (void *, uint64_t, size_t, void *, int32_t *))                                           \
    X(void *, clCreateProgramWithSource, (void *, uint32_t, const char **, const size_t *, int32_t *))                 \
    X(int32_t, clBuildProgram, (void *, uint32_t, void *const *, const char *, void *, void *))                        \
    X(int32_t, clGetProgramBuildInfo, (void *, void *, uint32_t, size_t, void *, size_t *))                            \
    X(void *, clCreateKernel, (void *, const char *, int32_t *))                                                       \
    X(int32_t, clSetKernelArg, (void *, uint32_t, size_t, const void *))                                               \
    X(int32_t, clEnqueueFillBuffer, (void *, void *, const void *, size_t, size_t, size_t, CL_EVENTS))                 \
    X(int32_t, clEnqueueWriteBuffer, (void *, void *, uint32_t, size_t, size_t, const void *, CL_EVENTS))              \
    X(int32_t, clEnqueueReadBuffer, (void *, void *, uint32_t, size_t, size_t, void *, CL_EVENTS))                     \
    X(int32_t, clEnqueueNDRangeKernel,                                                                                 \
      (void *, void *, uint32_t, const size_t *, const size_t *, const size_t *, CL_EVENTS))                           \
    X(int32_t, clEnqueueMarkerWithWaitList, (void *, CL_EVENTS))                                                       \
    X(int32_t, clGetEventInfo, (void *, uint32_t, size_t, void *, size_t *))                                           \
    X(int32_t, clWaitForEvents, (uint32_t, void *const *))                                                             \
    X(int32_t, clFlush, (void *))                                                                                      \
    X(int32_t, clFinish, (void *))                                                                                     \
    X(int32_t, clReleaseEvent, (void *))                                                                               \
    X(int32_t, clReleaseMemObject, (void *))                                                                           \
    X(int32_t, clReleaseKernel, (void *))                                                                              \
    X(int32_t, clReleaseProgram, (void *))                                                                             \
    X(int32_t, clReleaseCommandQueue, (void *))                                                                        \
    X(int32_t, clReleaseContext, (void *))
// clang-format on
