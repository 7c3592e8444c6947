// orchestrator/train/feed_transfer.h: brings a program's own samples from the ranks that hold them to those that
// compute on them. Every rank can work out who needs which, so only samples travel, and where they start never changes
// a result.
#pragma once

#include "orchestrator/train/rank.h"

typedef struct FeedTransfers {
    LIST(struct FeedTransfer *) streams;
} FeedTransfers;

// Collective. Close them even after an error.
Error *feed_transfers_open(FeedTransfers *transfers, Rank *rank, Split split);
void feed_transfers_close(FeedTransfers *transfers);
// Collective: fills the buffers for one batch, while the loader is at rest. A failure becomes the rank's pending error.
void feed_transfers_run(FeedTransfers *transfers, const Batch *batch);
