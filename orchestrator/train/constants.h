// orchestrator/train/constants.h: hashes of the values that training reads and never changes: constants, attributes and
// the weights that are not trained. A checkpoint does not hold them, so a resumed run checks that they are the same.
#pragma once

#include <jansson.h>

#include "comm/group.h"
#include "orchestrator/plan/blueprint.h"

// Collective. Every value is read once, and the ranks share the reading. Rank 0 gets an object that leads from a
// description, such as `constant "mask"`, to a hash. Checkpoints store both, so neither may change with the release.
Error *constants_hash(const Blueprint *blueprint, Group *world, json_t **hashes);
