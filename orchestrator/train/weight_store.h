// orchestrator/train/weight_store.h: the weights that a rank holds.
//
// The device has the present values. The host side of a trained weight is only a way in and out, and is stale unless it
// has just been downloaded.
#pragma once

#include "comm/shared.h"
#include "orchestrator/train/pieces.h"

typedef struct StoredSet {
    Mirror values;
    Mirror first_copy; // only where there are several copies; evaluation uses the first
    // With a sharded optimizer, local replicas keep one host side between them. On the CPU that saves memory, and
    // gathering from each other moves nothing.
    SharedMemory shared;
    float **host_arrays; // by local replica
    Exchange *exchange;
    Gathering gathering;
} StoredSet;

typedef struct WeightStore {
    Rank *rank;
    const Team *teams;
    const Pieces *pieces;
    StoredSet *sets;
    Mirror fixed; // the weights that lie in no set: those that have no gradient, or a sparse one
} WeightStore;

// Collective. Allocates, and loads the starting weights. Close it even after an error.
Error *weight_store_open(WeightStore *store, const Pieces *pieces, const Team *teams);
// The same, for a second copy of the trained weights. It shares the fixed ones.
Error *weight_store_open_averages(WeightStore *store, const WeightStore *weights);
void weight_store_close(WeightStore *store);

static inline bool weight_store_holds(const WeightStore *store, int parameter) {
    return store->rank->plan->places[parameter].offset >= 0;
}
// Where element 0 of this shard's part lies. Of a sliced weight only the elements of held_slice exist, so the pointer
// itself may lead outside the store. These three point nowhere for a weight that this stage does not hold.
Mirror weight_store_values(const WeightStore *store, int parameter);
DevicePointer weight_store_for_evaluation(const WeightStore *store, int parameter);
// Where the first element of held_slice lies.
Mirror weight_store_held(const WeightStore *store, int parameter);
// The elements of the whole weight that are this shard's part.
Stripes weight_stripes(const Rank *rank, int parameter);

// Collective, after the update: every replica starts to get the slices that the others have updated, or with sliced
// weights, gets its own ready for them to fetch. Until that is finished, a weight must be awaited before it is used.
void weight_store_start_gathering(WeightStore *store);
void weight_store_poll(const WeightStore *store);
void weight_store_await(const WeightStore *store, int parameter);
void weight_store_finish_gathering(const WeightStore *store);
// Collective, before an evaluation: every replica gets the first copy of each grouped weight.
void weight_store_broadcast_first_copies(WeightStore *store);
// Collective, between steps: replaces what this rank holds of a weight. `values` are all of it.
void weight_store_write(WeightStore *store, int parameter, const float *values);
