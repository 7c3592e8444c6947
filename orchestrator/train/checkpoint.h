// orchestrator/train/checkpoint.h: the state of training, as whole tensors that know nothing of ranks.
//
// Each rank writes its own slices from a thread of its own, straight from where they lie. They do not change before the
// next update, so training waits only if writing takes longer than a step's gradient, and no copy is needed.
#pragma once

#include <jansson.h>

#include "orchestrator/train/anchors.h"
#include "orchestrator/train/optimizer.h"

// A tensor of the checkpoint, and this rank's part in it. Spans count bytes.
typedef struct Entry {
    const char *name;
    DType dtype;
    Shape shape;
    int64_t offset;
    char *memory; // where the first byte of `held` lies
    Span held, written;
} Entry;

typedef struct Checkpointer {
    Rank *rank;
    Anchors *anchors;
    Background *thread;
    LIST(Entry) entries;
    int64_t bytes;
    json_t *identity; // on rank 0
    const char *folder;
    int64_t saved_step; // of the newest checkpoint that is whole or under way
    bool under_way;
    bool has_failed; // that of saved_step; of the last part, the naming, only rank 0 knows
    Task write, sync, commit;
    int descriptor;
    uint64_t checksum;
    int64_t committing_step;
    json_t *manifest;
} Checkpointer;

// Close it even after an error.
Error *checkpointer_open(Checkpointer *checkpointer, Store *store, const Optimizer *optimizer, Anchors *anchors);
void checkpointer_close(Checkpointer *checkpointer);

// These three are collective. Failures become the rank's trouble.
void checkpoint_start(Checkpointer *checkpointer);
// Waits for the one under way, and has rank 0 give it its name in the background.
void checkpoint_finish(Checkpointer *checkpointer);
// Loads the newest sound checkpoint, if there is any. Damaged ones become warnings, or an error if all are.
// One that cannot be read is not damaged, and ends the search with a failure.
Error *checkpoint_restore(Checkpointer *checkpointer, Blueprint *blueprint);

// Collective: the ranks read a checkpoint's tensors between them. Bad input if they do not match the checksum.
Error *checkpoint_verify(Group *world, const char *checkpoint, uint64_t checksum);

// Returns when the weights may change again.
void checkpoint_release_memory(Checkpointer *checkpointer);
// Whether checkpoint_finish would have to wait for this rank.
bool checkpoint_is_busy(Checkpointer *checkpointer);
// Waits until the last checkpoint has its name.
void checkpoint_wait_for_commit(Checkpointer *checkpointer);
