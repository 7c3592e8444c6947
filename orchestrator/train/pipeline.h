// orchestrator/train/pipeline.h: runs one stage's programs, and passes their messages to the stages on either side.
#pragma once

#include "comm/channel.h"
#include "orchestrator/train/gradient_stack.h"
#include "orchestrator/train/nan_search.h"
#include "orchestrator/train/shard_link.h"
#include "orchestrator/train/sliced_weights.h"

// One end of a channel, with its buffers.
typedef struct Mailbox {
    Channel channel;
    Mirror buffers;
} Mailbox;

typedef struct Pipeline {
    Rank *rank;
    const WeightStore *weights;
    GradientStack *gradients; // NULL where the job does not train
    Executor *executors;      // by variant
    Mailbox inbox[DIRECTION_COUNT], outbox[DIRECTION_COUNT];
    ShardLink shards;
    SlicedWeights sliced;
    Mirror frames;    // one after another, and then the scratch; they have a host side only where events need it
    const Turn *turn; // while it runs
    double polled_at;
    NanSearch *search; // if set, it sees every launch
} Pipeline;

// Training reads `weights`, and all else `evaluated`. Close it even after an error.
Error *pipeline_open(Pipeline *pipeline, const WeightStore *weights, const WeightStore *evaluated,
                     GradientStack *gradients);
void pipeline_close(Pipeline *pipeline);

// Before a series of turns: starts receiving one message for each micro-batch that will come from that direction.
void pipeline_expect(Pipeline *pipeline, Direction direction, int64_t micro_batches);
// Waits for the turn's message, if it gets one. Puts its program in the device's queue. Sends its message, if any.
void pipeline_run(Pipeline *pipeline, const Turn *turn);
// After the series: waits until all messages have left.
void pipeline_flush(Pipeline *pipeline);
