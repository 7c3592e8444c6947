// orchestrator/cli/export_weights.h: the weights that `tutti export` takes from a run, which may still be training.
#pragma once

#include "orchestrator/plan/blueprint.h"

typedef enum WeightsChoice { CHOOSE_NEWEST, CHOOSE_BEST } WeightsChoice;

// Points the blueprint's weights at the run's, and keeps their file open, so that training can neither replace nor
// remove it under them. Close the file even after an error.
Error *export_weights_open(Blueprint *blueprint, WeightsChoice choice, InputFile *source);
// Writes them as a finished run's weights.safetensors has them, through a small buffer.
Error *export_weights_write(const Blueprint *blueprint, const char *path);
