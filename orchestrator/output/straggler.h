// orchestrator/output/straggler.h: finds a rank that holds the other replicas of its stage up.
#pragma once

#include "orchestrator/train/trainer.h"

// Collective. `computing` is this rank's seconds over the same steps as the others'. Adds a sentence about the first
// rank that took much longer for the same work, if there is one.
void straggler_find(const RankFacts *facts, Group *world, double computing, Text *straggler);
