// orchestrator/train/pipeline.h: runs one stage's programs, and passes their messages to its neighbours.
#pragma once

#include "comm/channel.h"
#include "orchestrator/train/store.h"
#include "runtime/executor.h"

typedef struct Pipeline {
    Rank *rank;
    Store *store;
    Executor executors[VARIANT_COUNT];
    Channel inbox[DIRECTION_COUNT], outbox[DIRECTION_COUNT];
    Pages arena;
    StepSettings *settings;
    bool finishing; // the replica's last micro-batch is adding its gradients
    double polled;
    Observer *watcher; // optional; hears of each kernel
    void *watcher_context;
} Pipeline;

// Close it even after an error.
Error *pipeline_open(Pipeline *pipeline, Rank *rank, Store *store);
void pipeline_close(Pipeline *pipeline);

// Around a run of micro-batches.
void pipeline_begin(Pipeline *pipeline, int64_t micro_batches, bool backward);
void pipeline_end(Pipeline *pipeline);
// One program of one micro-batch. `streams` matters only going forward.
void pipeline_run(Pipeline *pipeline, Variant variant, Phase phase, int frame, void *streams, void *results);
