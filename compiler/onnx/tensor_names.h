// compiler/onnx/tensor_names.h: the names that a model gives its tensors, for checking the names in a job.
#pragma once

#include "compiler/onnx/model.h"

// Of its inputs, initializers and nodes' outputs. With `nested`, also of those inside subgraphs and functions.
Strings model_tensor_names(const Model *model, Arena *arena, bool nested);
