// compiler/onnx/former_names.h: what the PyTorch module called a weight that has another name in the file. An exporter
// makes up a name for a matrix that it has transposed, and keeps only one of the names of a tied weight.
#pragma once

#include "compiler/onnx/model.h"

// By parameter: its likely names in the module, besides the one that it has. Where the file shows the module and not
// the attribute, the name ends with its dot: "encoder.fc.".
Strings *model_former_names(const Model *model, Arena *arena);
