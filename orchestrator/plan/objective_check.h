// orchestrator/plan/objective_check.h: warns where the job would minimise something else than the model's author meant.
#pragma once

#include "orchestrator/plan/blueprint.h"

// After compiling, since it reads samples. Returns whether the result depends on batch.micro by more than rounding.
bool objective_check(Blueprint *blueprint);
