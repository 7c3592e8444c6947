#include "tests/support/gpu.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/file.h"
#include "runtime/gpu/cuda/nvrtc.h"
#include "runtime/gpu/source.h"
#include "tests/support/support.h"

static const char *chosen_kind(void) {
    const char *kind = getenv("TUTTI_TEST_GPU");
    return kind ? kind : "opencl";
}

const char *test_gpu_kind(void) {
    if (!strcmp(chosen_kind(), "none")) cr_skip_test("TUTTI_TEST_GPU is none");
    return chosen_kind();
}

bool test_gpu_is_simulated(void) { return !strcmp(chosen_kind(), "oclgrind"); }

static Device *gpu;

static void destroy_gpu(void) { device_destroy(gpu); }

static GpuTuning tuning_for(bool is_strained) {
    return is_strained
               ? (GpuTuning){.round_bytes = 256 << 10, .enough_groups = 1, .enough_threads = 1, .longest_warp_row = 40}
               : usual_gpu_tuning;
}

Device *test_gpu(bool is_strained) {
    static GpuTuning tuning;
    tuning = tuning_for(is_strained);
    if (gpu || !strcmp(chosen_kind(), "none")) return gpu;
    Device *cpu = NULL;
    Driver *driver = NULL;
    assert_ok(cpu_device_create(1, NULL, &cpu));
    assert_ok(!strcmp(chosen_kind(), "cuda") ? cuda_open(0, &driver) : opencl_open(0, &driver));
    assert_ok(gpu_device_create(driver, cpu, &tuning, &gpu));
    if (!test_gpu_is_simulated()) atexit(destroy_gpu); // Oclgrind is gone by then
    return gpu;
}

static const Nvrtc *installed_nvrtc(void) {
    enum { NEWEST_CUDA = 20 };
    static Nvrtc *nvrtc;
    static bool has_looked;
    if (!has_looked && strcmp(chosen_kind(), "none") != 0) error_free(nvrtc_open(NEWEST_CUDA, &nvrtc));
    has_looked = true;
    return nvrtc;
}

static void expect_compiles(const Dispatch *dispatch, bool is_guarded, Arena *arena) {
    enum { H100 = 90 };
    Text outline = {0}, source = {0};
    source_outline(dispatch, is_guarded, &outline);
    source_expand(outline.chars, &source);
    const char *stem = arena_format(arena, TUTTI_BINARY_DIR "/cubins/%s-%016" PRIx64, dispatch->function,
                                    (uint64_t)XXH3_64bits(source.chars, source.length));
    const char *path = arena_format(arena, "%s.cubin", stem);
    if (!file_exists(path)) {
        Cubin cubin;
        assert_ok(nvrtc_compile(installed_nvrtc(), source.chars, H100, arena, &cubin));
        bool fits = strstr(cubin.report, " 0 bytes stack frame, 0 bytes spill stores");
        cr_expect(fits, "%s\n%s", outline.chars, cubin.report);
        text_add(&outline, "%s", cubin.report);
        // Another test may be writing the same files.
        error_free(folder_create(TUTTI_BINARY_DIR "/cubins"));
        error_free(file_write_whole(arena_format(arena, "%s.txt", stem), outline.chars, (int64_t)outline.length));
        if (fits) error_free(file_write_whole(path, cubin.data, (int64_t)cubin.bytes));
    }
    text_free(&outline);
    text_free(&source);
}

void expect_cuda_compiles(const Kernel *kernel, bool is_strained) {
    Arena arena = {0};
    GpuTuning tuning = tuning_for(is_strained);
    Dispatches dispatches = {&arena, &tuning};
    assert_ok(dispatches_find(kernel, &dispatches)); // the sanitizers see this much even without a GPU
    for (int i = 0; i < dispatches.list.count && installed_nvrtc(); i++)
        expect_compiles(&dispatches.list.items[i], kernel->guarded, &arena);
    arena_free(&arena);
}
