// orchestrator/train/identity.h: what makes two jobs the same run, as text by key, so that a difference can be named.
#pragma once

#include <jansson.h>

#include "orchestrator/plan/blueprint.h"

// A hash of the graph and of a sample of each starting weight.
uint64_t model_identity(const Blueprint *blueprint);
// A hash of some of the training samples. Call it before the feeders start.
uint64_t data_identity(const Blueprint *blueprint);
// {"fixed": {...}, "free": {...}}: what a resumed run must keep, and what it may change. It reads a few samples, so
// call it before anything else does.
json_t *job_identity(const Blueprint *blueprint);
// Bad input for the first fixed key that differs. Each free one that does becomes a warning.
Error *identity_compare(Blueprint *blueprint, const json_t *now, const json_t *then, const char *checkpoint);
