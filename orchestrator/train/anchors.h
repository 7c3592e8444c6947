// orchestrator/train/anchors.h: gathers anchored tensors on rank 0, in the global order of micro-batches. Its IO
// thread writes them while the next step computes, so memory holds one step.
#pragma once

#include "orchestrator/output/anchor_file.h"
#include "orchestrator/train/store.h"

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
    int count;
    Anchor *all;
    Task drain;
} Anchors;

// Touches no file. Close them even after an error.
Error *anchors_open(Anchors *anchors, Rank *rank);
// On rank 0: keeps what the files hold up to the rank's step.
Error *anchors_open_files(Anchors *anchors);
void anchors_close(Anchors *anchors);

// Collective. `results` has this rank's micro-batches, one after another.
void anchors_before_update(Anchors *anchors, const Store *store, int64_t step, const Batch *batch, const char *results);
void anchors_after_update(Anchors *anchors, const Store *store, int64_t step);
// Waits until all that was gathered is written.
void anchors_settle(Anchors *anchors);
