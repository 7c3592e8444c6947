// orchestrator/plan/stage_plan.h: all that the ranks of one shard of a stage will run and hold, settled before any of
// it is allocated.
#pragma once

#include "comm/exchange.h"
#include "orchestrator/plan/blueprint.h"
#include "orchestrator/plan/timetable.h"

// Where a weight lies on this stage. Offsets count floats.
typedef struct Place {
    int64_t count;  // the elements of this shard's part, of which a sliced weight has room for only a slice
    int64_t offset; // of a weight within its set, if it lies there, or else among the fixed ones; -1 where not held
    int64_t gradient_offsets[GRADIENT_KIND_COUNT]; // within the set; -1 where this stage does not sum that gradient
    int parcel, gradient_parcels[GRADIENT_KIND_COUNT];
} Place;

// The trained weights of one set, as one array in which each starts on a block. Their gradients form an array of the
// same shape. It is cut into parcels, in the order in which the backward pass finishes them. A tied weight gets parcels
// of its own, so that its slices are the same on every stage.
typedef struct SetPlan {
    Grouping grouping;
    LIST(Parcel) parcels;
    int64_t first, elements; // its place in a buffer of the gradient stack, which has every set
} SetPlan;

typedef struct StagePlan {
    Arena arena;
    const Blueprint *blueprint;
    int stage, shard;
    Stage *programs; // by variant
    int frames;
    int64_t frame_bytes; // of training; the scratch follows the frames
    Place *places;       // by parameter
    SetPlan *sets;
    int set_count;
    int64_t trained_elements, fixed_elements;
    // The most that any variant needs.
    int64_t arena_bytes, stream_bytes, result_bytes, inbox_bytes[DIRECTION_COUNT], outbox_bytes[DIRECTION_COUNT];
} StagePlan;

static inline const Stage *plan_programs(const StagePlan *plan, const Variant *variant) {
    return &plan->programs[variant->index];
}
// Those of the blueprint's main variant.
static inline const Stage *plan_main_programs(const StagePlan *plan) { return &plan->programs[0]; }

// Whether several stages hold the weight, or it has two gradients: see orchestrator/train/tied_weights.h.
bool weight_is_tied(const Blueprint *blueprint, const Weight *weight);

// Close the plan even after an error.
Error *stage_plan_open(StagePlan *plan, const Blueprint *blueprint, int stage, int shard);
void stage_plan_close(StagePlan *plan);
// The graph that a full micro-batch trains with, one node to a line.
Error *stage_plan_print(const StagePlan *plan, Text *text);

// The elements of this shard's part of a sliced weight that a replica has.
Span plan_slice(const StagePlan *plan, int parameter, int replica);
// How many elements of a weight a replica keeps, on a stage that holds it.
int64_t plan_held_elements(const StagePlan *plan, int parameter, int replica);
// How many buffers a replica's stack of gradients has.
int plan_gradient_buffers(const Blueprint *blueprint, int replica);

// `count` micro-batches, `stride` apart.
typedef struct MicroBatches {
    int64_t first, count, stride;
} MicroBatches;

static inline int64_t nth_micro_batch(MicroBatches all, int64_t n) { return all.first + n * all.stride; }
// How many of them a batch of that many micro-batches has.
static inline int64_t micro_batches_within(MicroBatches all, int64_t end) {
    return min64(all.count, divide_up(max64(end - all.first, 0), all.stride));
}
// Those of a full step that a replica runs: its lanes' consecutive ones, or with sliced weights one of each round.
MicroBatches replica_share(const Blueprint *blueprint, int replica);
// The consecutive micro-batches whose gradients a replica adds up: its share, or with sliced weights all of them.
typedef struct Summing {
    int64_t first, end;
    Accumulation *accumulations; // for each of them
} Summing;

Summing plan_summing(const Blueprint *blueprint, int replica, Arena *arena);
static inline Accumulation accumulation_of(const Summing *summing, int64_t micro_batch) {
    return summing->accumulations[micro_batch - summing->first];
}

// How many micro-batches of samples are read ahead.
int prefetch_depth(const StagePlan *plan);
// These three are about a trained weight. The optimizer's keys, as its kernel takes them.
UpdateParams update_params(const Weight *weight);
// How many values of state the optimizer keeps for each element.
int optimizer_states_of(const Weight *weight);
// The floats that Muon works in; 0 for another optimizer.
int64_t muon_scratch_of(const Weight *weight);
// The most rows that one micro-batch reads of a table whose gradient is sparse.
int64_t rows_read_of(const Blueprint *blueprint, int parameter);
