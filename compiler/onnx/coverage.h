// compiler/onnx/coverage.h: what a model uses that tutti lacks. That stops only the work that depends on it.
#pragma once

#include "base/warnings.h"
#include "compiler/onnx/model.h"

// Fills in model->missing and model->blocked. The model's functions must be listed by then.
void coverage_survey(Model *model);
// Whether the node is neither an operator that tutti has nor a call of a local function.
bool coverage_is_missing(const Model *model, const Onnx__NodeProto *node);
// For a node whose operator is missing. It names the model's other missing operators too, and says what to do.
Error *coverage_refusal(const Model *model, const Onnx__NodeProto *node);
// Whether no output is free of missing operators.
bool coverage_blocks_every_output(const Model *model);
// A warning's message where the model's opset is newer than NEWEST_OPSET, or else NULL.
const char *coverage_opset_warning(const Model *model);
void coverage_warn_of_opset(const Model *model, Warnings *warnings);
