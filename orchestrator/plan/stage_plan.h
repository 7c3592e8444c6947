// orchestrator/plan/stage_plan.h: all that the ranks of one stage will run and hold, settled before any of it is
// allocated.
#pragma once

#include "comm/exchange.h"
#include "orchestrator/plan/blueprint.h"
#include "orchestrator/plan/timetable.h"

// Trained weights share one index space with their gradients. Each starts on a block of it.
typedef struct Place {
    int64_t offset; // in elements: of a trained weight in that space, of any other among the fixed; -1 where not held
    int64_t gradient_offsets[TREE_COUNT]; // -1 where this stage does not sum that gradient
    int bucket, gradient_buckets[TREE_COUNT];
} Place;

// The weights that one group of replicas trains together, cut into buckets in the order that their gradients finish.
// A weight that several stages hold, or that has two gradients, gets buckets of its own, so its slices match
// everywhere.
typedef LIST(Bucket) Buckets;

typedef struct StagePlan {
    Arena arena;
    const Blueprint *blueprint;
    int stage;
    Stage programs[VARIANT_COUNT];
    int frames;
    int64_t frame_bytes; // of training; the scratch follows the frames
    Place *places;       // by parameter
    Buckets *sets;       // entry 0 for ordinary weights, then one for each entry of model.grouped
    int set_count;
    int64_t trained_elements, fixed_elements;
    // The most that any variant needs.
    int64_t arena_bytes, stream_bytes, result_bytes, inbox_bytes[DIRECTION_COUNT], outbox_bytes[DIRECTION_COUNT];
} StagePlan;

// Close the plan even after an error.
Error *stage_plan_open(StagePlan *plan, const Blueprint *blueprint, int stage);
void stage_plan_close(StagePlan *plan);
// The graph that a full micro-batch trains with, one node to a line.
Error *stage_plan_print(const StagePlan *plan, Text *text);

// The micro-batches of a full step that a replica runs.
Span replica_share(const Blueprint *blueprint, int replica);
// How many micro-batches of samples are read ahead.
int prefetch_depth(const StagePlan *plan);
// The optimizer's keys as its kernel takes them, for a weight that `decays` or not.
UpdateParams update_params(const Job *job, bool decays);
