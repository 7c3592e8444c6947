// IDX files, gzipped or not.
#include "tests/fuzz/harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_stream("input.idx", "", data, size);
    return 0;
}
