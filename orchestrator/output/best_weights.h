// orchestrator/output/best_weights.h: best.safetensors. Rank 0 alone uses this.
//
// A resume discards the steps after its checkpoint, and the best weights may be from one of those. So when they replace
// weights that a checkpoint would want back, those are set aside as .best-step-N until a later checkpoint is whole.
#pragma once

#include "orchestrator/output/run_folder.h"

// For a reader outside the run, which may be training: where the best weights are now, or NULL.
Error *best_weights_find(Arena *arena, const char *folder, const char **path);

// Where to save new best weights, before best_weights_replace.
const char *best_weights_candidate(RunFolder *folder);
// `old_step` is that of the best so far, or 0. `checkpoint_step` is that of the last checkpoint that was begun.
Error *best_weights_replace(RunFolder *folder, int64_t old_step, int64_t checkpoint_step);
// Removes the weights that were set aside, and that neither the newest checkpoint nor a later one would want.
Error *best_weights_prune(RunFolder *folder, int64_t best_step);
// On starting: brings back the weights of `best_step`, the best up to the checkpoint, or 0. `was_beaten` says that a
// discarded step was better, so that the file must go if those weights are not to be had.
Error *best_weights_rewind(RunFolder *folder, int64_t best_step, bool was_beaten);
