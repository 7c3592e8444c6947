// orchestrator/train/rank.h: what every part of the trainer needs to know of the process that it runs in.
#pragma once

#include "base/background.h"
#include "base/clock.h"
#include "orchestrator/train/identity.h"
#include "orchestrator/train/trace.h"
#include "runtime/mirror.h"

// For messages on `world` and on `replicas`.
typedef enum Tag {
    TAG_ACTIVATIONS,
    TAG_GRADIENTS,
    TAG_TIED,
    TAG_COLLECT,
    TAG_SAMPLES,
    TAG_PIECES,
    TAG_WEIGHT_SLICES,
    TAG_GRADIENT_SLICES
} Tag;

typedef struct Rank {
    Arena arena;
    RankFacts facts;
    // What is to be done. These never change.
    const Job *job;
    const Blueprint *blueprint;
    const StagePlan *plan;
    Summing summing; // only in training
    RankLayout layout;
    Identity identity; // where there are several ranks, or training
    // What it is done with.
    Group *world;
    Group *stage;    // this stage's ranks
    Group *shards;   // those of them that are this replica's
    Group *replicas; // those that are this shard
    Group *local;    // the replicas that share memory with this one
    Device *device;
    Background *io; // the thread that reads samples and writes anchors
    // What comes of it.
    Warnings *warnings;
    // Inside a step a rank cannot just return an error, since others wait for it. It keeps its first one here, carries
    // on, and tells them when they next meet.
    Error *pending_error;
    Activity activity;
    double activity_began;
    Trace *trace; // NULL outside a profile's window
} Rank;

// Rank 0 writes the run's files.
static inline bool rank_leads(const Rank *rank) { return rank->facts.rank == 0; }

// The rank that runs this shard of another stage of this replica.
static inline int rank_on_stage(const Rank *rank, int stage) {
    return rank_of(rank->layout, rank->facts.replica, stage) + rank->facts.shard;
}

static inline void rank_defer_error(Rank *rank, Error *error) {
    rank->pending_error = error_first(rank->pending_error, error);
}

// Collective: takes the pending error of the lowest rank that has one.
static inline Error *rank_agree(Rank *rank) {
    Error *own = rank->pending_error;
    rank->pending_error = NULL;
    return group_agree(rank->world, own);
}

// Time counts toward this activity from now on. Returns the one before.
static inline Activity rank_switch_activity(Rank *rank, Activity activity) {
    double now = clock_seconds();
    Activity before = rank->activity;
    rank->facts.seconds[before] += now - rank->activity_began;
    if (rank->trace) trace_activity(rank->trace, before, now);
    rank->activity_began = now;
    rank->activity = activity;
    return before;
}

// Waits until the device's queue is empty. A fault of any kernel becomes the pending error.
static inline void rank_wait_for_device(Rank *rank) {
    DeviceMark end = device_mark(rank->device);
    if (!device_has_reached(rank->device, end)) {
        Activity before = rank_switch_activity(rank, TIME_COMPUTE);
        device_wait(rank->device, end);
        rank_switch_activity(rank, before);
    }
    rank_defer_error(rank, device_take_fault(rank->device));
}
