// orchestrator/infer/model_weights.h: the weights of a model that runs without a job.
#pragma once

#include "base/warnings.h"
#include "compiler/onnx/model.h"

// Finds each parameter's values: in `source`, which is as the key model.weights and may be NULL, or else in the model.
// A constant to which the source gives other values becomes a parameter, since a job has trained it.
Error *model_weights_find(Model *model, const char *source, Arena *arena, Warnings *warnings, TensorRef **values);
