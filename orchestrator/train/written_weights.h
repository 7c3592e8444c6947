// orchestrator/train/written_weights.h: keeps what a program has written into the weights across checkpoints.
//
// A write changes the state between two steps, so it is in a checkpoint only if one is taken later. The first write
// after each checkpoint therefore leaves a note in the run folder, by which a resume can tell that it has lost it.
// Every function is collective.
#pragma once

#include "orchestrator/train/trainer.h"

typedef struct WrittenWeights {
    bool *is_added;   // by parameter: it was not in the checkpoints, until it was written
    float **unheld;   // by parameter: the values of one that no stage holds
    bool has_claimed; // the note, as a file of the run's
} WrittenWeights;

// After a checkpoint was loaded, or none: loads the frozen weights that it holds too.
Error *written_weights_restore(Trainer *trainer);
Error *written_weights_warn_of_lost(Trainer *trainer);
// Once the run goes on from there, the note is of no more use.
Error *written_weights_forget_lost(Trainer *trainer);
// Before a checkpoint: removes results of its step that lack a write, since they would pass for the newest weights.
Error *written_weights_outdate_results(Trainer *trainer);
