// orchestrator/train/rank.h: what every part of the trainer works with.
#pragma once

#include "base/background.h"
#include "base/clock.h"
#include "orchestrator/train/identity.h"
#include "orchestrator/train/trace.h"
#include "runtime/device.h"

// For messages on `world`.
typedef enum Tag { TAG_ACTIVATIONS, TAG_GRADIENTS, TAG_TIED, TAG_COLLECT, TAG_SAMPLES } Tag;

typedef struct Rank {
    Arena arena;
    RankFacts facts;
    const Job *job;
    const Blueprint *blueprint;
    const StagePlan *plan;
    Group *world, *replicas; // the second holds this stage's ranks
    Identity identity;       // where there are several ranks, or training
    Device *device;
    Background *io;
    // Inside a step a rank cannot just leave, since others wait for it. It notes its first error, carries on, and
    // tells them when they next meet.
    Error *trouble;
    double since;
    Activity activity;
    Trace *trace; // NULL outside a profile's window
} Rank;

static inline void rank_note(Rank *rank, Error *error) { rank->trouble = error_first(rank->trouble, error); }

// Collective: the first trouble of any rank.
static inline Error *rank_agree(Rank *rank) {
    Error *trouble = rank->trouble;
    rank->trouble = NULL;
    return group_agree(rank->world, trouble);
}

// Time counts toward this activity from now on. Returns the one before.
static inline Activity rank_turn_to(Rank *rank, Activity activity) {
    double now = clock_seconds();
    Activity before = rank->activity;
    rank->facts.seconds[before] += now - rank->since;
    if (rank->trace) trace_activity(rank->trace, before, now);
    rank->since = now;
    rank->activity = activity;
    return before;
}
