// safetensors files. Every tensor that is listed must be readable to its end.
#include "base/safetensors.h"
#include "tests/fuzz/harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Arena arena = {0};
    NamedTensors tensors = {0};
    Error *error = safetensors_list(&arena, fuzz_file("input.safetensors", data, size), &tensors);
    for (int i = 0; i < tensors.count && !error; i++) {
        const TensorRef *tensor = &tensors.items[i].tensor;
        int64_t count = shape_count(tensor->shape);
        fuzz_require(tensor_ref_read(tensor, 0, count, DTYPE_F32, ARENA_NEW(&arena, float, count)));
    }
    error_free(error);
    arena_free(&arena);
    return 0;
}
