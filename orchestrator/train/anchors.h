// orchestrator/train/anchors.h: gathers anchored tensors on rank 0, in the global order of micro-batches. Its IO
// thread writes them while the next step computes, so memory holds one step.
#pragma once

#include "orchestrator/output/anchor_file.h"
#include "orchestrator/train/gradient_stack.h"
#include "orchestrator/train/share.h"
#include "orchestrator/train/weight_store.h"

typedef struct Anchor {
    const AnchorSpec *spec;
    int parameter; // -1 for a tensor of the graph
    bool of_gradient;
    int64_t entry_bytes; // of one micro-batch, or of the weight
    Pages values;        // one step's entries: all of them on rank 0, and its own on a rank that computes some
    AnchorFile file;
    bool filled, has_values; // in this step, and in any
} Anchor;

typedef struct Anchors {
    Rank *rank;
    const WeightStore *weights;
    const GradientStack *gradients;
    int count;
    Anchor *all;
    Task drain;
} Anchors;

// Touches no file. Close them even after an error.
Error *anchors_open(Anchors *anchors, const WeightStore *weights, const GradientStack *gradients);
// On rank 0: keeps what the files hold up to the rank's step.
Error *anchors_open_files(Anchors *anchors);
// On rank 0, once they are settled: has the files reach the disk.
Error *anchors_sync_files(Anchors *anchors);
void anchors_close(Anchors *anchors);

// Collective. The share's results must be on the host.
void anchors_before_update(Anchors *anchors, int64_t step, const Batch *batch, const Share *share);
void anchors_after_update(Anchors *anchors, int64_t step);
// Waits until all that was gathered is written.
void anchors_settle(Anchors *anchors);
