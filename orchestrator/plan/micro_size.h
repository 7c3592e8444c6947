// orchestrator/plan/micro_size.h: the batch.micro that suits a model, for a job that gives none.
//
// A micro-batch has costs that do not grow with its samples: it launches every kernel, reads every weight, and adds up
// a whole gradient. Where a sample is little work, as a table's row is, the usual size leaves those the larger part.
#pragma once

#include "orchestrator/plan/blueprint.h"

// For a blueprint whose variants are compiled for the usual size. Gives that size, or a larger one. The choice moves
// bits, so it depends on the model, the samples' shapes and the batch keys alone.
int64_t micro_size_choose(Blueprint *blueprint);
