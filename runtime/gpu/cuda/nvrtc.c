#include "runtime/gpu/cuda/nvrtc.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "runtime/gpu/cuda/api.h"
#include "runtime/gpu/driver.h"

struct Nvrtc {
    NVRTC_FUNCTIONS(FUNCTION_POINTER)
};

Error *nvrtc_open(int newest_version, Nvrtc **result) {
    enum { OLDEST_VERSION = 12 };
    static const char *const names[] = {NVRTC_FUNCTIONS(FUNCTION_NAME) NULL};
    if (newest_version < OLDEST_VERSION)
        return error_input("NVIDIA's driver is for CUDA %d, and tutti needs %d or later", newest_version,
                           OLDEST_VERSION);
    Nvrtc nvrtc;
    for (int version = newest_version; version >= OLDEST_VERSION; version--) {
        char file[32];
        snprintf(file, sizeof file, "libnvrtc.so.%d", version);
        Error *error = library_load(file, names, &nvrtc);
        if (!error) {
            *result = memcpy(allocate(1, sizeof nvrtc), &nvrtc, sizeof nvrtc);
            return NULL;
        }
        error_free(error);
    }
    return error_input(
        "CUDA's compiler library libnvrtc.so.%d is not found; load the cluster's CUDA module, or add the "
        "folder that has it to LD_LIBRARY_PATH",
        newest_version);
}

// The first four make the arithmetic of runtime/kernels/arithmetic.h. The fifth lets a header's plain functions
// compile.
static const char *const options[] = {"--ftz=true",      "--fmad=false",       "--prec-div=true",   "--prec-sqrt=true",
                                      "-default-device", "--disable-warnings", "--ptxas-options=-v"};

static Error *compile_program(const Nvrtc *nvrtc, void *program, int architecture, Arena *arena, Cubin *cubin) {
    const char *all_options[COUNT_OF(options) + 1] = {arena_format(arena, "--gpu-architecture=sm_%d", architecture)};
    memcpy(all_options + 1, options, sizeof options);
    int status = nvrtc->nvrtcCompileProgram(program, COUNT_OF(all_options), all_options);
    size_t log_bytes = 0;
    nvrtc->nvrtcGetProgramLogSize(program, &log_bytes);
    char *log = arena_allocate(arena, log_bytes + 1);
    nvrtc->nvrtcGetProgramLog(program, log);
    *cubin = (Cubin){.report = log};
    if (status == NVRTC_SUCCESS) status = nvrtc->nvrtcGetCUBINSize(program, &cubin->bytes);
    char *data = arena_allocate(arena, cubin->bytes);
    cubin->data = data;
    if (status == NVRTC_SUCCESS) status = nvrtc->nvrtcGetCUBIN(program, data);
    return status == NVRTC_SUCCESS ? NULL : error_failure("%s: %s", nvrtc->nvrtcGetErrorString(status), log);
}

Error *nvrtc_compile(const Nvrtc *nvrtc, const char *source, int architecture, Arena *arena, Cubin *cubin) {
    void *program = NULL;
    int status = nvrtc->nvrtcCreateProgram(&program, source, "kernel.cu", 0, NULL, NULL);
    if (status != NVRTC_SUCCESS) return error_failure("%s", nvrtc->nvrtcGetErrorString(status));
    Error *error = compile_program(nvrtc, program, architecture, arena, cubin);
    nvrtc->nvrtcDestroyProgram(&program);
    return error;
}

// Its name follows from all that decides its bytes. NULL where the user has no cache.
static const char *cache_path(const Nvrtc *nvrtc, const char *source, int architecture, Arena *arena) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (!cache || *cache != '/') cache = home ? path_join(arena, home, ".cache") : NULL;
    if (!cache) return NULL;
    int major = 0, minor = 0;
    nvrtc->nvrtcVersion(&major, &minor);
    uint64_t seed = 0;
    for (int i = 0; i < COUNT_OF(options); i++) seed = XXH3_64bits_withSeed(options[i], strlen(options[i]), seed);
    XXH128_hash_t hash = XXH3_128bits_withSeed(source, strlen(source), seed);
    return arena_format(arena, "%s/tutti/nvrtc-%d.%d-sm_%d/%016" PRIx64 "%016" PRIx64, cache, major, minor,
                        architecture, hash.high64, hash.low64);
}

// A file holds a cubin, and then its hash.
static Error *read_cached(const char *path, Arena *arena, Cubin *cubin) {
    enum { LARGEST_BYTES = 64 << 20 };
    InputFile file;
    TRY(input_open(&file, path));
    uint64_t hash = 0;
    int64_t bytes = min64(max64(file.size - (int64_t)sizeof hash, 0), LARGEST_BYTES);
    char *data = arena_allocate(arena, (size_t)bytes);
    Error *error = error_first(input_read(&file, 0, bytes, data), input_read(&file, bytes, sizeof hash, &hash));
    input_close(&file);
    *cubin = (Cubin){.data = data, .bytes = (size_t)bytes};
    return error || hash == XXH3_64bits(data, (size_t)bytes) ? error : error_failure("%s is damaged", path);
}

// Many ranks may write it at once, so each does under a name of its own.
static Error *write_cached(const char *path, Arena *arena, const Cubin *cubin) {
    const char *own = arena_format(arena, "%s.%d", path, (int)getpid());
    uint64_t hash = XXH3_64bits(cubin->data, cubin->bytes);
    OutputFile file = {0};
    TRY(folder_create(path_folder(arena, path)));
    Error *error = output_open(&file, own);
    if (!error) error = output_write(&file, cubin->data, (int64_t)cubin->bytes);
    if (!error) error = output_write(&file, &hash, sizeof hash);
    TRY(output_close(&file, error));
    return file_rename(own, path);
}

Error *nvrtc_compile_once(const Nvrtc *nvrtc, const char *source, int architecture, Arena *arena, Cubin *cubin) {
    const char *path = cache_path(nvrtc, source, architecture, arena);
    if (!path) return nvrtc_compile(nvrtc, source, architecture, arena, cubin);
    Error *miss = read_cached(path, arena, cubin);
    if (!miss) return NULL;
    error_free(miss);
    TRY(nvrtc_compile(nvrtc, source, architecture, arena, cubin));
    error_free(write_cached(path, arena, cubin));
    return NULL;
}
