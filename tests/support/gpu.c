#include "tests/support/gpu.h"

#include <stdlib.h>
#include <string.h>

#include "tests/support/support.h"

static const char *chosen_kind(void) {
    const char *kind = getenv("TUTTI_TEST_GPU");
    return kind ? kind : "opencl";
}

const char *test_gpu_kind(void) {
    if (!strcmp(chosen_kind(), "none")) cr_skip_test("TUTTI_TEST_GPU is none");
    return chosen_kind();
}

static Device *gpu;

static void destroy_gpu(void) { device_destroy(gpu); }

Device *test_gpu(bool is_strained) {
    static GpuTuning tuning;
    tuning =
        is_strained ? (GpuTuning){.round_bytes = 256 << 10, .enough_groups = 1, .enough_threads = 1} : usual_gpu_tuning;
    if (gpu || !strcmp(chosen_kind(), "none")) return gpu;
    Device *cpu = NULL;
    Driver *driver = NULL;
    assert_ok(cpu_device_create(1, NULL, &cpu));
    assert_ok(!strcmp(chosen_kind(), "cuda") ? cuda_open(0, &driver) : opencl_open(0, &driver));
    assert_ok(gpu_device_create(driver, cpu, &tuning, &gpu));
    atexit(destroy_gpu);
    return gpu;
}
