// orchestrator/train/parts.h: the inside of a trainer, for the files that implement trainer.h and loop.h.
#pragma once

#include "orchestrator/train/checkpoint.h"
#include "orchestrator/train/feed_transfer.h"
#include "orchestrator/train/loader.h"
#include "orchestrator/train/optimizer.h"
#include "orchestrator/train/pipeline.h"
#include "orchestrator/train/statistics.h"
#include "orchestrator/train/step_totals.h"
#include "orchestrator/train/tied_weights.h"
#include "orchestrator/train/written_weights.h"

struct Trainer {
    Blueprint blueprint;
    StagePlan plan;
    Rank rank;
    Team *teams; // by set of weights
    Pieces pieces;
    WeightStore weights;
    Share share;
    Pipeline pipeline;
    Loader loaders[SPLIT_COUNT];
    FeedTransfers feed_transfers[SPLIT_COUNT];
    // For training only.
    WeightStore averages; // under optimizer.ema; a replica keeps only its own slices up to date
    GradientStack gradients;
    TiedWeights tied;
    BatchOrder order;
    StepTotals totals;
    Optimizer optimizer;
    Statistics statistics;
    Anchors anchors;
    Checkpointer checkpointer;
    WrittenWeights written;
    Trainer *predictor; // opened when it is first needed
};

// A program may change its samples between steps, so then none is read ahead of its step.
static inline bool trainer_is_fed(const Trainer *trainer) {
    return trainer->feed_transfers[SPLIT_TRAIN].streams.count > 0;
}

static inline bool trainer_averages(const Trainer *trainer) {
    return trainer->blueprint.purpose == PURPOSE_TRAIN && trainer->rank.job->optimizer.ema > 0;
}
// Collective: the weights, or their averages once every replica has all of them.
WeightStore *evaluated_weights(Trainer *trainer);

// A forward pass over the eval split: begin it, run this replica's micro-batches in order, and end it.
Batch begin_pass(Trainer *trainer);
void end_pass(Trainer *trainer, const Batch *batch);
// Returns the micro-batch's results, on the host, where they stay until the next call.
const char *run_forward(Trainer *trainer, const Batch *batch, int64_t index);

// Releases what the readout held. `rows` is as in Readout.
Error *readout_reserve(Readout *readout, DType dtype, int64_t rows, Shape row);
// An unknown name is bad input, and the message offers the nearest.
Error *find_weight_named(const Blueprint *blueprint, const char *name, int *parameter);
