// orchestrator/train/earlier_rules.h: resuming a run that trained tensors which this job, by tutti's rules, would not.
#pragma once

#include <jansson.h>

#include "orchestrator/plan/blueprint.h"

// An error that gives the settings with which to go on, if the checkpoint's manifest lists a fixed tensor or a weight
// behind a detach as trained.
Error *check_trained_by_earlier_rules(const Blueprint *blueprint, const json_t *manifest, const char *checkpoint);
