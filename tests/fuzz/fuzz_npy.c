// .npy files, as a stream and as a whole tensor.
#include "base/npy.h"
#include "tests/fuzz/harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_stream("input.npy", "", data, size);
    Arena arena = {0};
    TensorRef tensor;
    error_free(npy_load(&arena, "input.npy", &tensor));
    arena_free(&arena);
    return 0;
}
