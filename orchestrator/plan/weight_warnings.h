// orchestrator/plan/weight_warnings.h: weights that would be treated otherwise than the job seems to mean.
#pragma once

#include "orchestrator/plan/blueprint.h"

// For a pattern that matches no weight: bad input if it is because the exporter renamed those that it means.
Error *check_pattern_of_renamed_weights(Blueprint *blueprint, const char *key, const char *pattern);

// These two are for training, once it is settled which weights are trained.
void warn_of_missed_weights(Blueprint *blueprint);
void warn_of_unused_weights(Blueprint *blueprint);

void warn_of_float64(const Model *model, Warnings *warnings);
