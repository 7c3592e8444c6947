// Goes before a program's CUDA C, so that a plain C++ compiler takes it. driver.c runs the threads.
#define __CUDACC__
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads, groups)
#define __shared__ static

struct alignas(16) float4 {
    float x, y, z, w;
};
struct Index {
    unsigned x;
};

extern "C" {
Index threadIdx, blockIdx;
void (*wait_at_barrier)(void);
float fmaf(float, float, float), sqrtf(float), fabsf(float), copysignf(float, float);
double floor(double), ceil(double), rint(double), fmod(double, double);
}

static void __syncthreads() { wait_at_barrier(); }
static unsigned long __umul64hi(unsigned long a, unsigned long b) { return (unsigned __int128)a * b >> 64; }
static int atomicCAS(int *place, int expected, int value) {
    return __sync_val_compare_and_swap(place, expected, value);
}

static float __shfl_xor_sync(unsigned, float value, int mask) {
    static float values[1024];
    values[threadIdx.x] = value;
    wait_at_barrier();
    value = values[threadIdx.x ^ mask];
    wait_at_barrier();
    return value;
}

template <unsigned long...> struct Numbers {};

template <typename... Parameters, unsigned long... I>
static void call_with(void (*entry)(Parameters...), void **parameters, Numbers<I...>) {
    entry(*(Parameters *)parameters[I]...);
}

template <typename... Parameters> static void call(void (*entry)(Parameters...), void **parameters) {
    call_with(entry, parameters, Numbers<__integer_pack(sizeof...(Parameters))...>());
}
