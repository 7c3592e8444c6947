// orchestrator/train/feeder.h: reads a rank's own micro-batches ahead of need, on the IO thread.
#pragma once

#include "orchestrator/train/rank.h"

typedef struct Load {
    Task task;
    struct Feeder *feeder;
    Batch batch;
    int64_t index;
    void *streams; // for SLOT_STREAMS
    // Where this rank reads the labels, those that count: in this micro-batch and, for its first of a step, in all of
    // its micro-batches of the step. The loss is a mean over them, so the first gradient needs their number.
    int64_t counted, counted_in_step;
} Load;

// Of each batch, the micro-batches first, first + stride, ... before `end`.
typedef struct Route {
    int64_t first_step, last_step;
    int64_t first, end, stride;
} Route;

// A replica trains on a run of each step's micro-batches. In evaluating, micro-batch m goes to replica m mod R.
Route route_of(const Blueprint *blueprint, Split split, int replica, int64_t first_step, int64_t last_step);
// The sample at that position of the batch's epoch.
int64_t sample_at(const Blueprint *blueprint, const Batch *batch, int64_t position);

typedef struct Feeder {
    Rank *rank;
    Split split;
    Route route;
    int64_t next_step, next_index;
    Load *loads;
    int depth;
    int64_t posted, taken;
    Pages memory;
    int64_t *samples;
} Feeder;

Error *feeder_open(Feeder *feeder, Rank *rank, Split split);
void feeder_close(Feeder *feeder);
// Nothing is read past the route's end. What was read for the route before is dropped.
void feeder_start(Feeder *feeder, Route route);
// Waits for the next micro-batch; bad data becomes the rank's trouble. It stays the next until it is released.
const Load *feeder_next(Feeder *feeder);
void feeder_release(Feeder *feeder);
