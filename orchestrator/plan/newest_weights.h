// orchestrator/plan/newest_weights.h: the weights that evaluation and prediction use.
#pragma once

#include "orchestrator/plan/blueprint.h"

// Points the weights at the newest that output.dir has, in weights.safetensors or in a checkpoint. Failing those, it
// takes model.weights. Of a run that averages its weights, it takes the averages.
Error *newest_weights_read(Blueprint *blueprint);
