// tests/fuzz/harness.h: what the fuzzers share. Each writes its input to the working directory, as the readers take
// paths. A reader may refuse the input, but must not crash, leak, hang or ask for huge memory.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

// libFuzzer calls this with each input.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// Ends the process with the message, if there is one.
void fuzz_require(Error *error);
// Returns `path`.
const char *fuzz_file(const char *path, const void *data, size_t size);
// Reads the first and the last samples of the file as a stream, which may have more `keys`. The path and the keys must
// be the same in every call.
void fuzz_stream(const char *path, const char *keys, const uint8_t *data, size_t size);
// The same, for a file or folder that is written already.
void fuzz_stream_in_place(const char *path, const char *keys);
