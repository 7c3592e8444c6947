// A Zarr array: its metadata, its version 2 attributes and its first chunk or shard, with a zero byte between them.
#include <stdlib.h>
#include <string.h>

#include "base/folder.h"
#include "tests/fuzz/harness.h"

// Writes the bytes up to the next zero, and passes over them and it.
static void write_text(const char *path, const uint8_t **data, size_t *size) {
    size_t length = strnlen((const char *)*data, *size), used = length < *size ? length + 1 : length;
    fuzz_file(path, *data, length);
    *data += used;
    *size -= used;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    setenv("TUTTI_CACHE_MB", "1", 0); // a few bytes of metadata can describe a gigabyte of fill values
    bool is_version_3 = memmem(data, size, "node_type", strlen("node_type")) != NULL;
    fuzz_require(folder_create("input.zarr/c/0/0"));
    fuzz_require(file_remove("input.zarr/zarr.json"));
    write_text(is_version_3 ? "input.zarr/zarr.json" : "input.zarr/.zarray", &data, &size);
    write_text("input.zarr/.zattrs", &data, &size);
    fuzz_file(is_version_3 ? "input.zarr/c/0/0/0" : "input.zarr/0.0.0", data, size);
    fuzz_stream_in_place("input.zarr", "");
    return 0;
}
