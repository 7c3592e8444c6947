// Tables with the columns a and b.
#include "tests/fuzz/harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_stream("input.csv", "columns = [\"a\", \"b\"];", data, size);
    return 0;
}
