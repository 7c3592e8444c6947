// orchestrator/output/trained_model.h: model.onnx, as a run and `tutti export` write it.
#pragma once

#include "base/warnings.h"
#include "compiler/onnx/model.h"

// The model's graph with only those outputs, or with all where there are no names. It lives in the arena, and is the
// caller's to change.
Onnx__ModelProto *trained_model_graph(Arena *arena, const Model *model, Strings outputs);
// Writes that graph set for inference, with the weights of a safetensors file. Of a grouped weight it takes copy 0.
Error *trained_model_write(const Model *model, Onnx__ModelProto *graph, const char *weights_path, const char *path,
                           Warnings *warnings);
