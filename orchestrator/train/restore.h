// orchestrator/train/restore.h: reads checkpoints back. Every function is collective.
#pragma once

#include "orchestrator/train/checkpoint.h"

// Loads the newest sound checkpoint, if there is any. Damaged ones become warnings, or an error if all are.
// One that cannot be read is not damaged, and ends the search with a failure.
Error *checkpoint_restore(Checkpointer *checkpointer);
// Loads that one.
Error *checkpoint_load(Checkpointer *checkpointer, int64_t step);

// The step after which this job repeats the run up to that checkpoint. Bad input if it repeats none of it.
Error *checkpoint_repeatable_since(const Checkpointer *checkpointer, int64_t step, int64_t *since);
// A failure that names a tensor, if the present state differs in any bit from the checkpoint of the present step.
Error *checkpoint_compare(const Checkpointer *checkpointer);

// The ranks read a checkpoint's tensors between them. Bad input if they do not match the checksum.
Error *checkpoint_check_sum(Group *world, const char *checkpoint, uint64_t checksum);
