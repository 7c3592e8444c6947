// orchestrator/plan/weights.h: what the job says of each of the model's parameters.
#pragma once

#include "orchestrator/plan/blueprint.h"

// Before compiling: applies the job's patterns and finds the starting values. Tells, by parameter, what may be trained.
Error *weights_describe(Blueprint *blueprint, const bool **trainable);
// After placing: which stages hold each weight, and which weights turn out to be trained.
Error *weights_settle(Blueprint *blueprint);

// Replicas `stride` apart form groups of `size`.
typedef struct Grouping {
    int size, stride;
} Grouping;

// -1 is the grouping of ordinary weights: all replicas as one.
Grouping blueprint_grouping(const Blueprint *blueprint, int index);
static inline int group_of_replica(Grouping g, int replica) {
    return replica % g.stride + g.stride * (replica / (g.stride * g.size));
}
static inline int first_replica_of(Grouping g, int group) {
    return group % g.stride + group / g.stride * g.stride * g.size;
}
