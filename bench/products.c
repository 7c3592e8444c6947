// Measures one core's peak, and times the MatMul kernel beside oneDNN's, if built with it. Usage: products [--peak]
#include <math.h>
#include <string.h>

#include "bench/timing.h"
#include "runtime/device.h"

#ifdef HAVE_ONEDNN
#include <dnnl.h>
void omp_set_num_threads(int threads);
#endif

enum { ROUNDS = 9, CHAINS = 12, REPEATS = 1 << 21 };

// Independent multiply-adds that never leave the registers. Returns how many operations that was.
#define DEFINE_PEAK(name, bytes, attributes, multiply_add)                                                             \
    attributes static double name(void) {                                                                              \
        typedef float Vec __attribute__((vector_size(bytes)));                                                         \
        static volatile float seed = 1e-9F;                                                                            \
        Vec sums[CHAINS], x = seed - (Vec){0};                                                                         \
        for (int i = 0; i < CHAINS; i++) sums[i] = x * (float)i;                                                       \
        for (int repeat = 0; repeat < REPEATS; repeat++)                                                               \
            _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) sums[i] = multiply_add(sums[i], x, x);           \
        for (int i = 1; i < CHAINS; i++) sums[0] += sums[i];                                                           \
        seed = sums[0][0] / CHAINS;                                                                                    \
        return 2.0 * REPEATS * CHAINS * (bytes) / sizeof(float);                                                       \
    }

#define MULTIPLY_THEN_ADD(a, b, c) ((a) * (b) + (c))
DEFINE_PEAK(peak_baseline, 16, , MULTIPLY_THEN_ADD)
#ifdef __x86_64__
#include <immintrin.h>
DEFINE_PEAK(peak_avx2, 32, __attribute__((target("avx2,fma"))), _mm256_fmadd_ps)
DEFINE_PEAK(peak_avx512, 64, __attribute__((target("avx512f"))), _mm512_fmadd_ps)
#endif

static double peak_gflops(void) {
    double (*run)(void) = peak_baseline, best = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("fma")) run = __builtin_cpu_supports("avx512f") ? peak_avx512 : peak_avx2;
#endif
    for (int round = 0; round < 4 * ROUNDS; round++) {
        double start = thread_seconds(), operations = run();
        best = fmax(best, 1e-9 * operations / (thread_seconds() - start));
    }
    return best;
}

// A linear layer's three products: y = x w', dx = dy w, dw = dy' x.
static const struct Layer {
    int64_t samples, inputs, outputs;
} layers[] = {{1024, 384, 1152}, {1024, 384, 384}, {1024, 384, 1536}, {1024, 1536, 384}, {128, 784, 1024},
              {128, 1024, 1024}, {128, 768, 3072}, {32, 256, 1024},   {8, 128, 512}};

static View matrix(int64_t rows, int64_t columns, bool transposed) {
    return (View){DTYPE_F32, SHAPE(rows, columns), {transposed ? 1 : columns, transposed ? rows : 1}};
}

static void compare(Device *device, int64_t m, int64_t n, int64_t k, bool flip_a, bool flip_b) {
    View views[] = {matrix(m, k, flip_a), matrix(k, n, flip_b), matrix(m, n, false)};
    Pages pages[3];
    void *data[3], *prepared;
    for (int i = 0; i < 3; i++) {
        check(pages_reserve(&pages[i], (size_t)view_bytes(&views[i])));
        float *values = data[i] = pages[i].data;
        for (int64_t j = 0; j < shape_count(views[i].shape); j++) values[j] = sinf((float)j);
    }
    check(device->ops->prepare(device, &(Kernel){"MatMul", NULL, 2, 1, views}, &prepared));
    DevicePointer operands[3];
    for (int i = 0; i < 3; i++) operands[i] = device->ops->borrow(device, data[i]);
    double ours = INFINITY, theirs = INFINITY, work = 2e-9 * (double)(m * n * k);
    for (int round = 0; round < ROUNDS; round++) {
        double start = thread_seconds();
        device->ops->launch(device, prepared, operands, "product");
        double middle = thread_seconds();
#ifdef HAVE_ONEDNN
        omp_set_num_threads(1);
        dnnl_sgemm(flip_a ? 'T' : 'N', flip_b ? 'T' : 'N', m, n, k, 1, data[0], flip_a ? m : k, data[1], flip_b ? k : n,
                   0, data[2], n);
        theirs = fmin(theirs, thread_seconds() - middle);
#endif
        ours = fmin(ours, middle - start);
    }
    printf("  %6.1f /", work / ours);
    if (isinf(theirs))
        printf("%6s", "-");
    else
        printf("%6.1f", work / theirs);
    for (int i = 0; i < 3; i++) pages_release(&pages[i]);
}

int main(int argc, char **argv) {
    printf("peak of one core: %.1f GFLOP/s\n", peak_gflops());
    if (argc > 1 && !strcmp(argv[1], "--peak")) return 0;
    Device *device;
    check(cpu_device_create(1, NULL, &device));
    printf("GFLOP/s, tutti / oneDNN; %s\n%-24s%16s%16s%16s\n", device->description, "samples inputs outputs", "forward",
           "input gradient", "weight gradient");
    for (const struct Layer *l = layers; l < layers + COUNT_OF(layers); l++) {
        printf("%7d%7d%8d  ", (int)l->samples, (int)l->inputs, (int)l->outputs);
        compare(device, l->samples, l->outputs, l->inputs, false, true);
        compare(device, l->samples, l->inputs, l->outputs, false, false);
        compare(device, l->outputs, l->inputs, l->samples, true, false);
        putchar('\n');
    }
    device_destroy(device);
    return 0;
}
