// orchestrator/plan/objective_check.h: warns where the job would minimise something else than the model's author meant.
#pragma once

#include "orchestrator/plan/blueprint.h"

// After compiling, since it reads samples. Returns whether the result depends on batch.micro by more than rounding.
bool objective_check(Blueprint *blueprint);
// Whether the model is known to take micro-batches of that size, and to give the same but for rounding. It goes by
// no sample's values, and warns of nothing.
bool objective_ignores_size(Blueprint *blueprint, int64_t samples);
