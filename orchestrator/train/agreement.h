// orchestrator/train/agreement.h: makes sure that the ranks of a launch are doing one and the same thing.
#pragma once

#include "orchestrator/train/rank.h"

// Both are collective. This one refuses ranks that see another build, job or model than rank 0.
Error *agree_on_job(const Rank *rank);
// Warns where the ranks' devices differ.
void compare_devices(const Rank *rank);
