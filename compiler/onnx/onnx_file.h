// compiler/onnx/onnx_file.h: an ONNX file in memory, with the values of its large tensors left on disk.
#pragma once

#include "base/arena.h"
#include "base/safetensors.h"
#include "base/tensor_ref.h"
#include "onnx.pb-c.h"

typedef struct OnnxFile {
    Arena arena;
    const char *path;
    // Has a graph and an opset. No string is NULL, and an attribute that says it holds a tensor or a graph does, unless
    // it is a reference. A value's `type`, its `tensor_type` and its `shape` may each be NULL.
    Onnx__ModelProto *model;
    bool may_lack_data; // a tensor whose external file does not exist is then marked as absent, and not refused
} OnnxFile;

Error *onnx_file_open(const char *path, OnnxFile **file);
void onnx_file_close(OnnxFile *file);

// Where a tensor's values are, whichever way the file stores them, checked against its shape. The reference lives
// as long as the file. An error names the tensor, and leaves the model's path to the caller.
Error *onnx_file_tensor(OnnxFile *file, const Onnx__TensorProto *proto, TensorRef *tensor);
// From TensorProto.DataType. An error names a type that tutti does not compute with.
Error *onnx_dtype(int64_t element_type, DType *dtype);
// Reads a .pb file that holds one TensorProto.
Error *onnx_tensor_load(Arena *arena, const char *path, TensorRef *tensor);

// Writes the model set for inference, with `weights` (sorted by name) in place of the initializers of those names,
// converted to the initializers' types. Values stream through a small buffer. Leaves `file` as it was. A model of
// more than 2 GB keeps its large tensors in PATH.data.
Error *onnx_file_save(OnnxFile *file, const NamedTensors *weights, const char *path);
