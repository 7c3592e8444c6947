// orchestrator/plan/starting_weights.h: values from safetensors files in place of the model's own.
#pragma once

#include "orchestrator/plan/blueprint.h"

// Points each weight that `source` holds at its values there, and warns of what does not match one for one. The source
// is whatever shards_open takes. Call it once the weights are grouped.
Error *starting_weights_read(Blueprint *blueprint, const char *source);

// What that needs of a blueprint, for callers that have no job.
typedef struct WeightList {
    const Model *model;
    Weight *weights; // by parameter
    int count;
    bool are_trained;
    Arena *arena; // for what the weights' `start` points to
    Warnings *warnings;
} WeightList;

Error *weight_list_read(const WeightList *list, const char *source);
