// compiler/onnx/onnx_save.h: the steps behind onnx_file_save.
#pragma once

#include "compiler/onnx/onnx_file.h"

// Turns training off in every BatchNormalization and Dropout, and removes what only training needed.
void onnx_set_for_inference(Arena *arena, Onnx__ModelProto *model);

// A model that would take more than `most_bytes` keeps its large tensors in PATH.data.
Error *onnx_save_within(OnnxFile *file, const NamedTensors *weights, const char *path, int64_t most_bytes);
