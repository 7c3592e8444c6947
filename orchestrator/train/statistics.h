// orchestrator/train/statistics.h: running statistics. Each micro-batch reports its own, and every rank applies them
// all at the step's end, in the order that one rank would have met them.
#pragma once

#include "orchestrator/train/store.h"

typedef struct Statistics {
    int64_t per_micro_batch; // floats
    Pages table;
} Statistics;

Error *statistics_open(Statistics *statistics, const Rank *rank);
void statistics_close(Statistics *statistics);
// Before a micro-batch runs: marks its statistics as absent, which they stay in a branch that is not taken.
void statistics_expect(const Rank *rank, Variant variant, char *results);
void statistics_take(Statistics *statistics, const Rank *rank, Variant variant, int64_t micro_batch,
                     const char *results);
// Collective.
void statistics_apply(Statistics *statistics, const Store *store, const Batch *batch);
