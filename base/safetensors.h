// base/safetensors.h: files of named tensors, read by reference and written as a stream.
#pragma once

#include "base/file.h"
#include "base/tensor_ref.h"

typedef struct NamedTensor {
    const char *name;
    TensorRef tensor;
} NamedTensor;

typedef LIST(NamedTensor) NamedTensors;

// Lists the tensors, sorted by name, having checked that each lies inside the file. Reads no values.
Error *safetensors_list(Arena *arena, const char *path, NamedTensors *tensors);
// Writes the header for these names, types and shapes. The caller then writes their values, in the same order.
// Equal lists give equal bytes.
Error *safetensors_write_header(OutputFile *file, const NamedTensor *tensors, int count);
