// compiler/onnx/onnx_storage.h: how a tensor is stored, and where on disk: in the model's file or in one beside it.
#pragma once

#include "base/arena.h"
#include "base/shape.h"
#include "onnx.pb-c.h"

Error *onnx_tensor_layout(const Onnx__TensorProto *proto, DType *dtype, Shape *shape);

typedef struct Extent {
    const char *path;
    int64_t offset, bytes;
} Extent;

bool onnx_is_on_disk(const Onnx__TensorProto *proto);
// The path of the tensor's external data where no such file exists. Otherwise NULL, also for a bad location.
const char *onnx_absent_file(Arena *arena, const char *model_path, const Onnx__TensorProto *proto);
// Finds the bytes of a tensor on disk, and checks that they exist. External data that states no length has
// `usual_bytes`, or, where that is negative, the rest of its file.
Error *onnx_locate(Arena *arena, const char *model_path, const Onnx__TensorProto *proto, int64_t usual_bytes,
                   Extent *extent);
