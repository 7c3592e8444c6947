// Archives of arrays, stored or deflated.
#include "tests/fuzz/harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_stream("input.npz", "", data, size);
    return 0;
}
