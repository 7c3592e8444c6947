// orchestrator/plan/weights.h: what the job says of each of the model's parameters.
#pragma once

#include "orchestrator/plan/blueprint.h"

// Before compiling: applies the job's patterns and finds the starting values. Tells, by parameter, what may be trained.
Error *weights_describe(Blueprint *blueprint, const bool **trainable);
// After placing: which stages hold each weight, and which weights turn out to be trained.
Error *weights_settle(Blueprint *blueprint);

// How the replicas group themselves to train a set of weights.
Grouping grouping_of_set(const Blueprint *blueprint, int set);
// The first part of weights_describe, after which the model is as the job wants it. A constant that a pattern names
// becomes a parameter too.
void weights_list(Blueprint *blueprint);
