// orchestrator/cli/run_model.h: `tutti run`, one forward pass on tensors in files.
#pragma once

#include "base/error.h"

// Each of `inputs` is "NAME=FILE", for a .npy or .pb file. Writes NAME.npy into the folder for each output.
Error *run_model(const char *model_path, const char *const *inputs, int input_count, const char *output_folder);
