// orchestrator/plan/feeds.h: matches the job's streams with the model's inputs.
#pragma once

#include "orchestrator/plan/blueprint.h"

// Each input needs a stream, and each stream is an input or the target. Sets blueprint->target.
Error *feeds_check_names(Blueprint *blueprint);
// The inputs' shapes for a micro-batch of `samples`. The data gives the dimensions that the model leaves open.
Error *feeds_make(Blueprint *blueprint, Split split, int64_t samples, const Feed **result);
// Tells the dataset what the graph wants of each stream, and takes over its warnings.
Error *feeds_bind(Blueprint *blueprint, Split split, const Compiled *compiled);
