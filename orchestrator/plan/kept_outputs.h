// orchestrator/plan/kept_outputs.h: what model.outputs means for a launch.
#pragma once

#include "orchestrator/plan/blueprint.h"

// Refuses a name that is no output of the model.
Error *kept_outputs_check(const Blueprint *blueprint);
// For predicting: cuts the model down to those outputs, and takes the streams that they do not need out of `job`,
// which is the blueprint's. Call it once the weights are described, since a run has weights for the whole model.
Error *kept_outputs_narrow(Blueprint *blueprint, Job *job);
