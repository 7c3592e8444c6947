// orchestrator/train/share.h: a replica's share of each step's micro-batches, and the turns in which its stage runs
// them. A TURN is one phase of one micro-batch, and so one program.
#pragma once

#include "orchestrator/train/rank.h"

// All that it takes to run a turn.
typedef struct Turn {
    const Variant *variant;
    Phase phase;
    const Batch *batch;
    int64_t round;    // how many micro-batches of the batch the replica has before this one
    bool is_idle;     // the batch lacks this micro-batch, and the turn only serves other replicas: see sliced_weights.h
    int64_t position; // of the micro-batch's first sample, in its batch
    int frame;        // which of the frames keeps its tensors from one phase to the next
    DevicePointer settings, results;
    DevicePointer samples; // needed only going forward
    // For the other phases.
    Accumulation accumulation;
    bool is_last; // the replica adds no more gradients after this micro-batch
} Turn;

typedef struct Share {
    Rank *rank;
    MicroBatches micro_batches; // of a full step; where the job does not train, one stands for each in turn
    Timetable full, short_step; // the second is for an epoch's last step, which may lack micro-batches
    Mirror settings, results;   // with an entry for each of the share's micro-batches
    int64_t settings_bytes;     // of one entry
} Share;

Error *share_open(Share *share, Rank *rank);

// How many of the share's micro-batches the batch has. `own` counts among those, from 0.
int share_count(const Share *share, const Batch *batch);
// Its place in the batch.
static inline int64_t share_index(const Share *share, int own) { return nth_micro_batch(share->micro_batches, own); }
MicroBatch share_micro_batch(const Share *share, const Batch *batch, int own);
const Timetable *share_timetable(const Share *share, const Batch *batch);

// Before a step's first turn. `counts` has the number of items of each term of the loss, in the whole batch.
void share_upload_settings(Share *share, const Batch *batch, int64_t step, const double *counts);
// Before the turn of a micro-batch that only goes forward. What it draws depends on no step.
void share_upload_forward_settings(Share *share, MicroBatch micro);
// Lacks only its samples.
Turn share_turn(const Share *share, const Batch *batch, TimetableEntry entry);
// The same for a micro-batch that only goes forward. It uses the first entry of the results.
Turn share_forward_turn(const Share *share, const Batch *batch, int64_t index);

// Brings the first `count` entries of the results to the host, and waits for them.
void share_download_results(Share *share, int count);
static inline const char *share_results(const Share *share, int own) {
    return mirror_at(share->results, own * share->rank->plan->result_bytes).host;
}
// The sum of a result that holds one number for each sample, or just one.
double result_total(const Result *result, const char *results, int64_t samples);
