// orchestrator/train/checkpoint.h: the state of training, as whole tensors that know nothing of ranks.
//
// Each rank writes its own slices from a thread of its own, straight from the host side of their memory. That does not
// change before the next update, so training waits only if writing takes longer than a step's gradient, and the CPU
// needs no copy. A weight that is cut among shards lies in the file in narrow stripes, which hosts must not write side
// by side. It is dealt anew and written before training goes on, and only the sync to disk is left to the thread.
#pragma once

#include <jansson.h>

#include "orchestrator/train/anchors.h"
#include "orchestrator/train/optimizer.h"

// A tensor of the checkpoint, and this rank's part in it. Spans count bytes, of this shard's part if it is cut.
typedef struct Entry {
    const char *name;
    DType dtype;
    Shape shape;
    int64_t offset;
    bool is_cut;
    int parameter; // of the weight whose cut it has
    Span held;     // what this rank needs of it on resuming
    Span written;  // what this rank saves
    Mirror memory; // where the first byte of `held` lies; an anchor's sums have only a host side
} Entry;

static inline Mirror entry_written_memory(const Entry *entry) {
    return mirror_at(entry->memory, entry->written.first - entry->held.first);
}

typedef struct Checkpointer {
    Rank *rank;
    const Pieces *pieces;
    const Team *teams;
    Anchors *anchors;
    Background *thread;
    LIST(Entry) entries;
    int64_t bytes;
    json_t *identity; // on rank 0
    const char *folder;
    int64_t saved_step; // of the newest checkpoint that is whole or under way
    // The steps after this one have all had the present settings and arithmetic, and no program has written a weight
    // between them, so they can be repeated.
    int64_t unchanged_since;
    Progress progress; // as of saved_step
    bool under_way;
    int64_t saved_writes; // RankFacts.weights_written, as that checkpoint has it
    // Whether the checkpoint of saved_step has failed. Rank 0 alone renames it at the end, so it alone knows if that
    // did.
    bool has_failed;
    Task write, sync, commit;
    int descriptor;
    uint64_t checksum;
    Error *error_so_far; // of writing the cut weights, for the thread to take over
    int64_t committing_step;
    json_t *manifest;
} Checkpointer;

// `averages` is NULL without optimizer.ema. Close it even after an error.
Error *checkpointer_open(Checkpointer *checkpointer, const WeightStore *store, const WeightStore *averages,
                         const Optimizer *optimizer, Anchors *anchors);
void checkpointer_close(Checkpointer *checkpointer);

// Has later checkpoints hold a weight that training does not change, but a program has. `memory` is this rank's copy,
// if it has one.
void checkpointer_add_written(Checkpointer *checkpointer, int parameter, Mirror memory);

// These two are collective. Failures become the rank's pending error.
void checkpoint_start(Checkpointer *checkpointer);
// Waits for the one under way, and has rank 0 give it its name in the background.
void checkpoint_finish(Checkpointer *checkpointer);

// Brings what this rank would save to the host side.
void checkpoint_download_slices(const Checkpointer *checkpointer);
// Waits until the checkpoint under way has read all that it needs, so that the weights may change again.
void checkpoint_wait_until_copied(Checkpointer *checkpointer);
// Whether checkpoint_finish would have to wait for this rank.
bool checkpoint_is_busy(Checkpointer *checkpointer);
// Waits until the last checkpoint has its name.
void checkpoint_wait_for_commit(Checkpointer *checkpointer);

// Whether a program has written a weight since the newest checkpoint began.
static inline bool checkpoint_lacks_writes(const Checkpointer *checkpointer) {
    return checkpointer->saved_writes != checkpointer->rank->facts.weights_written;
}
