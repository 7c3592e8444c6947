// orchestrator/cli/starter_job.h: a first job file for a model, with the loss guessed from its inputs and outputs.
#pragma once

#include "base/text.h"
#include "compiler/onnx/model.h"

// Its data files are placeholders, data/NAME.npy.
void starter_job_write(const Model *model, Text *text);
// Whether the first output looks like a loss that the model computes itself.
bool starter_job_takes_output_as_loss(const Model *model);
