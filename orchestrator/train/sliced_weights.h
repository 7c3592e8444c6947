// orchestrator/train/sliced_weights.h: parallel.shard_weights, under which a replica keeps only a slice of each weight,
// of its gradient and of the optimizer's state.
//
// Micro-batch m goes to replica m mod R, so in ROUND i the replicas work on the micro-batches from i R on. Each sends
// the slices of its gradient to their owners. An owner adds them in the order of the micro-batches, with the very stack
// that a lone replica would use (see comm/lanes.h). So no bit changes, and the stack is of slices too:
//
//                    round 0       round 1
//     replica 0      g0            g2           adds its slice of g0, g1, g2, g3
//     replica 1      g1            g3           adds its slice of g0, g1, g2, g3
//
// All replicas take the same turns. One that has no micro-batch in a round still serves its slices, and receives
// gradients.
#pragma once

#include "comm/message.h"
#include "orchestrator/train/gradient_stack.h"
#include "orchestrator/train/share.h"
#include "orchestrator/train/weight_store.h"

typedef struct SliceTransfer {
    int subject; // of the event that started it
    Request request;
} SliceTransfer;
typedef LIST(SliceTransfer) SliceTransfers;

typedef struct SlicedWeights {
    Rank *rank;
    const WeightStore *trained, *evaluated;
    GradientStack *gradients; // NULL where the job does not train
    SliceTransfers offers, fetches, scatters;
} SlicedWeights;

Error *sliced_weights_open(SlicedWeights *sliced, const WeightStore *trained, const WeightStore *evaluated,
                           GradientStack *gradients);

// Before each turn: starts sending this replica's slices of all that the others will fetch in it. They lie still until
// the update, so nothing is copied, and each replica takes them when it is ready.
void sliced_weights_offer(SlicedWeights *sliced, const Turn *turn);
// Carries out one of the four events about slices.
void sliced_weights_handle(SlicedWeights *sliced, const Turn *turn, const Event *event, const Mirror *operands);
// Drives the transfers along, without waiting.
void sliced_weights_poll(SlicedWeights *sliced);
// After the last turn: waits until all the offers have been taken.
void sliced_weights_flush(SlicedWeights *sliced);
