// orchestrator/plan/progress_check.h: refuses ways of scoring and steering a run that its data or its length rule out.
#pragma once

#include "orchestrator/plan/blueprint.h"

Error *progress_check(const Blueprint *blueprint);
