// The few words in which CUDA C and OpenCL C differ. Every program starts with this file.
#ifdef __CUDACC__

typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long int64_t;
typedef unsigned long uint64_t;

#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define THREAD ((int)threadIdx.x)
#define GROUP ((long)blockIdx.x)
#define BARRIER() __syncthreads()
#define UNROLL _Pragma("unroll")
#define high_product __umul64hi
#define compare_and_swap atomicCAS

// C++ does not turn a void pointer into others by itself.
struct AnyPointer {
    void *address;
    template <typename T> __device__ operator T *() const { return (T *)address; }
};

// For the entry that runtime/gpu/source.c writes.
#define ENTRY extern "C" __global__ void __launch_bounds__(GROUP_THREADS, GROUPS_AT_ONCE)
#define OPERAND_PARAMETER(i) void *operand_##i
#define OPERAND(i) (AnyPointer{operand_##i})
#define GROUP_MEMORY __shared__

#else

#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL FP_CONTRACT OFF
typedef char int8_t;
typedef uchar uint8_t;
typedef int int32_t;
typedef uint uint32_t;
typedef long int64_t;
typedef ulong uint64_t;

#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define THREAD ((int)get_local_id(0))
#define GROUP ((long)get_group_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#ifdef RUNS_ON_CPU // where unrolling only makes compiling slow
#define UNROLL _Pragma("nounroll")
#else
#define UNROLL _Pragma("unroll")
#endif
#define high_product mul_hi
#define compare_and_swap atomic_cmpxchg

// The host of OpenCL cannot point into the middle of a buffer.
#define ENTRY __kernel __attribute__((reqd_work_group_size(GROUP_THREADS, 1, 1))) void
#define OPERAND_PARAMETER(i) __global char *buffer_##i, long offset_##i
#define OPERAND(i) ((__global void *)(buffer_##i + offset_##i))
#define GROUP_MEMORY __local

#endif
