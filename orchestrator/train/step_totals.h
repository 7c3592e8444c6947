// orchestrator/train/step_totals.h: all that the ranks tell each other between finding a gradient and applying it.
//
// It is one table. Each rank fills in what it knows and leaves the rest zero, so a bitwise OR gives everyone all of it,
// exactly. Every rank then adds the numbers up in the same order.
#pragma once

#include "orchestrator/train/loader.h"
#include "orchestrator/train/share.h"

// Any rank may raise these.
typedef struct StepSignals {
    uint64_t has_error; // a rank has a pending error
    uint64_t is_saving; // a rank is still writing a checkpoint
    uint64_t flags;     // the caller's
} StepSignals;

typedef struct StepTotals {
    Rank *rank;
    double *counts;             // by term of the loss: its items in the batch
    double *micro_batch_counts; // the same by micro-batch, then by term
    int64_t bytes;              // of the table, which starts with the signals
    StepSignals *signals;
    double *losses;  // by micro-batch, then by term: the sum over its items
    double *squares; // by block of the trained weights: the sum of the gradient's squares
} StepTotals;

void step_totals_open(StepTotals *totals, Rank *rank);
void step_totals_clear(StepTotals *totals);
// Collective, before the first micro-batch: gives every rank the counts. The loss is a sum of terms, and each is a mean
// over some items, such as the labels that are not ignored.
void step_totals_count_items(StepTotals *totals, const Share *share, Loader *loader, const Batch *batch);
// From the results of the share's micro-batches, which must be on the host.
void step_totals_add_losses(StepTotals *totals, const Share *share, const Batch *batch);

// Collective: waits for the device, and gives every rank the whole table.
//
// This is also THE STEP'S BARRIER, and must stay one. Local replicas share their weights and work on each other's
// gradients (see comm/exchange.h). Nobody leaves it until everybody has finished with both, so after it the update may
// overwrite the weights, and the next step the gradients.
void step_totals_all_reduce(StepTotals *totals);

// After the all-reduce.
void step_totals_report_losses(const StepTotals *totals, const Batch *batch, StepReport *report);
