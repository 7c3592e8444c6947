// What the GPU device does beside its kernels.
#include "tests/support/gpu.h"

#include "runtime/reference/reference.h"
#include "tests/support/kernels.h"

TestSuite(gpu_device, .timeout = 120);

Test(gpu_device, a_divisor_divides_exactly) {
    for (int i = 0; i < 100000; i++) {
        int64_t value = 1 + test_below((int64_t)1 << test_below(48));
        int64_t n = i % 2 ? test_below(INT64_MAX) >> test_below(63) : value * (1 + test_below(30000)) - i / 2 % 2;
        Divisor d = divisor_of(value);
        uint64_t high = (uint64_t)((unsigned __int128)n * d.multiplier >> 64);
        cr_assert_eq((int64_t)((high + (uint64_t)n) >> d.shift), n / value, "%ld / %ld", (long)n, (long)value);
    }
}

#define REFERENCE_FAMILY(name) reference_##name##_kernels,

Test(gpu_device, has_every_kernel) {
    static const CpuKernel *const families[] = {REFERENCE_FAMILIES(REFERENCE_FAMILY)};
    Dispatches dispatches = {test_arena(), &usual_gpu_tuning};
    for (int i = 0; i < COUNT_OF(families); i++)
        for (const CpuKernel *kernel = families[i]; kernel->name; kernel++)
            assert_ok(error_wrap(dispatches_find(&(Kernel){kernel->name}, &dispatches), "%s", kernel->name));
    Error *unknown = dispatches_find(&(Kernel){"Juggle"}, &dispatches);
    cr_expect_not_null(unknown);
    error_free(unknown);
}

Test(gpu_device, starts_with_zeros_fills_and_adds) {
    enum { COUNT = 1031 };
    test_gpu_kind();
    Device *gpu = test_gpu(/* is_strained = */ false);
    const float *terms = test_floats(COUNT);
    float sums[COUNT + 2];
    DevicePointer sum, term;
    assert_ok(device_reserve(gpu, sizeof sums, &sum));
    assert_ok(device_reserve(gpu, float_bytes(COUNT), &term));
    device_fill(gpu, device_at(sum, sizeof(float)), 0.5F, COUNT);
    device_upload(gpu, term, terms, float_bytes(COUNT));
    DeviceMark uploaded = device_mark(gpu);
    device_add(gpu, device_at(sum, sizeof(float)), term, COUNT);
    device_read(gpu, sums, sum, sizeof sums);
    cr_expect(device_has_reached(gpu, uploaded));
    cr_expect(sums[0] == 0 && sums[COUNT + 1] == 0);
    for (int i = 0; i < COUNT; i++) cr_assert_eq(sums[i + 1], 0.5F + terms[i]);
}

static const DeviceOps *honest_ops;

static void download_wrongly(Device *device, void *to, DevicePointer from, int64_t bytes) {
    honest_ops->download(device, to, from, bytes);
    ((char *)to)[bytes - (int64_t)sizeof(float)] ^= 1;
}

Test(gpu_device, one_that_is_off_by_a_bit_is_refused) {
    Device *right = NULL, *wrong = NULL;
    assert_ok(cpu_device_create(1, NULL, &right));
    assert_ok(cpu_device_create(1, "reference", &wrong));
    assert_ok(gpu_check_arithmetic(wrong, right));
    DeviceOps ops = *(honest_ops = wrong->ops);
    ops.download = download_wrongly;
    wrong->ops = &ops;
    expect_refusal(gpu_check_arithmetic(wrong, right), "would not give the CPU's bits", "a to the power of b");
    device_destroy(wrong);
    device_destroy(right);
}
