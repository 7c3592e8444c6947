// compiler/onnx/first_rules.h: reading a model as tutti first did, so that a run that began that way can go on.
#pragma once

#include "compiler/onnx/model.h"

// Makes weights of the fixed tensors, and ignores the exporter's training marks. Call it before adopting constants.
// Returns one thing that this changes about the model's training, in words, or NULL if it changes nothing.
const char *model_follow_first_rules(Model *model);
