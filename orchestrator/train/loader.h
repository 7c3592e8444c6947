// orchestrator/train/loader.h: reads a rank's own micro-batches ahead of need, on the IO thread, into a ring of
// buffers.
#pragma once

#include "orchestrator/train/rank.h"

// Which micro-batches of a batch a replica computes.
// In training, the replica's share. In evaluating, micro-batch m goes to replica m mod R.
MicroBatches micro_batches_of(const Blueprint *blueprint, Split split, int replica);

// One buffer of the ring, and the micro-batch that it holds.
typedef struct Load {
    Task task;
    struct Loader *loader;
    Batch batch;
    int64_t index; // of the micro-batch
    Mirror streams;
    DeviceMark used; // when the device has finished with the buffer
    // By term of the loss, for those that this stage counts from data: the items in this micro-batch. In the replica's
    // first micro-batch of a step, those of its others follow. The loss is a mean over them, so the very first gradient
    // needs their number.
    double *counts;
} Load;

typedef struct Loader {
    Rank *rank;
    Split split;
    MicroBatches range;
    int64_t next_step, next_index, last_step;
    Load *loads;
    int depth;
    // Loads are numbered as they are posted to the IO thread. Load n uses buffer n % depth.
    int64_t posted, released;
    int64_t *samples; // the IO thread's room for a micro-batch's sample numbers
    BatchOrder order; // the IO thread's
} Loader;

Error *loader_open(Loader *loader, Rank *rank, Split split);
void loader_close(Loader *loader);
// Starts on those steps; the eval split is step 1. What was read ahead for other steps is dropped.
void loader_start(Loader *loader, int64_t first_step, int64_t last_step);

// Waits for the next micro-batch, which stays the next until it is released. Bad data becomes the pending error.
const Load *loader_peek(Loader *loader);
// The same, and puts it on the device.
DevicePointer loader_upload(Loader *loader);
// The programs that read it are in the device's queue. Once they are done, its buffer is filled again.
void loader_release(Loader *loader);
