// compiler/onnx/passed_statistics.h: running statistics that reach their BatchNormalization through calls of functions.
#pragma once

#include "compiler/onnx/model.h"

// Gives those that passed for weights the role of statistics. The model's parameters and functions must be listed.
void mark_passed_statistics(Model *model);
