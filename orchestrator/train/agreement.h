// orchestrator/train/agreement.h: makes sure that the ranks of a launch are doing one and the same thing.
#pragma once

#include "orchestrator/train/rank.h"

// Both are collective. This one refuses ranks that see another job or model than rank 0, or were built from other
// sources. Their compilers and CPUs may differ.
Error *agree_on_job(const Rank *rank);
// For bfloat16, whose bits depend on the device: warns where the ranks' devices differ.
void compare_devices(const Rank *rank);
