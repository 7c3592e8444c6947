// orchestrator/train/parts.h: the inside of a trainer, for the files that implement trainer.h.
#pragma once

#include "orchestrator/train/checkpoint.h"
#include "orchestrator/train/culprit.h"
#include "orchestrator/train/delivery.h"
#include "orchestrator/train/feeder.h"
#include "orchestrator/train/optimizer.h"
#include "orchestrator/train/pipeline.h"
#include "orchestrator/train/statistics.h"

// What the ranks tell each other once in a step, in one merge. Each number is filled in by one rank.
typedef struct Ledger {
    uint64_t troubled, saving, wishes;
    int64_t counted;
    double numbers[]; // each micro-batch's loss, then the gradient's sums of squares
} Ledger;

struct Trainer {
    Blueprint blueprint;
    StagePlan plan;
    Rank rank;
    Store store;
    Pipeline pipeline;
    Feeder feeders[SPLIT_COUNT];
    Deliveries deliveries[SPLIT_COUNT];
    Pages results; // one entry for each of this replica's micro-batches
    // For training only.
    Optimizer optimizer;
    Statistics statistics;
    Anchors anchors;
    Checkpointer checkpointer;
    Culprit culprit;
    Span share;
    Timetable timetables[2]; // of a full step, and of an epoch's short last one
    Fold *folds;             // by the replica's micro-batch
    Ledger *ledger;
    int64_t ledger_bytes;
};

// A program may change its samples between steps, so then none is read ahead of its step.
static inline bool trainer_is_fed(const Trainer *trainer) { return trainer->deliveries[SPLIT_TRAIN].streams.count; }

Error *prepare_steps(Trainer *trainer);
// Has the feeder read this replica's samples of those steps.
void feed_steps(Trainer *trainer, int64_t first, int64_t last);
// The sum of a result that holds one number for each sample, or just one.
double result_total(const Result *result, const char *results, int64_t samples);
// The number that a micro-batch's loss is a mean over, where the labels do not decide it.
int64_t loss_terms(const Blueprint *blueprint, MicroBatch micro);

// A forward pass over the eval split: begin it, run this replica's micro-batches in order, and end the pipeline.
Batch begin_pass(Trainer *trainer);
// Leaves its results in the first entry, and returns the number of labels that count.
int64_t run_forward(Trainer *trainer, MicroBatch micro);

// Releases what the readout held. `rows` is as in Readout.
Error *readout_reserve(Readout *readout, DType dtype, int64_t rows, Shape row);
