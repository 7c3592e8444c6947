// orchestrator/train/agreement.h: makes sure that the ranks of a launch are doing one and the same thing.
#pragma once

#include "orchestrator/train/rank.h"

// All three are collective. This one refuses ranks that see another build, job or model than rank 0.
Error *agree_on_job(const Rank *rank);
// The best instruction set that every rank has, unless TUTTI_INSTRUCTION_SET names one.
Error *agree_on_instruction_set(Group *world, const char **chosen);
// Warns where the devices differ all the same.
void compare_devices(const Rank *rank, Blueprint *blueprint);
