// orchestrator/train/delivery.h: brings a program's own samples from the ranks that hold them to those that compute on
// them. Every rank can work out who needs which, so only samples travel, and where they start never changes a result.
#pragma once

#include "orchestrator/train/rank.h"

typedef struct Deliveries {
    LIST(struct Delivery *) streams;
} Deliveries;

// Collective. Close them even after an error.
Error *deliveries_open(Deliveries *deliveries, Rank *rank, Split split);
void deliveries_close(Deliveries *deliveries);
// Collective: fills the shelves for one batch, while the feeder is at rest. A failure becomes the rank's trouble.
void deliver(Deliveries *deliveries, const Batch *batch);
