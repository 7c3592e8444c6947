// orchestrator/train/statistics.h: running statistics, such as BatchNorm's mean and variance. Each micro-batch reports
// its own, and every rank applies them all at the step's end, in the order that one rank would have met them.
#pragma once

#include "orchestrator/train/share.h"
#include "orchestrator/train/weight_store.h"

typedef struct Statistics {
    const WeightStore *weights;
    int64_t row_floats;
    Pages table; // a row for each micro-batch of a step, with its statistics one after another
} Statistics;

Error *statistics_open(Statistics *statistics, const WeightStore *weights);
void statistics_close(Statistics *statistics);
// Before a micro-batch goes forward. Its statistics stay absent if they are in a branch that is not taken.
void statistics_mark_absent(const Statistics *statistics, const Turn *turn);
// Collective. The share's results must be on the host.
void statistics_apply(Statistics *statistics, const Share *share, const Batch *batch);
