// orchestrator/train/store.h: a rank's weights and gradients, and their way between replicas and stages.
#pragma once

#include "comm/shared.h"
#include "orchestrator/plan/weights.h"
#include "orchestrator/train/rank.h"

// The replicas that train some weights together.
typedef struct WeightSet {
    Group *group;
    Exchange *exchange;
    int neighbours;
    int64_t *finished; // by bucket: the elements that the replica's last micro-batch has added
} WeightSet;

typedef struct Store {
    Rank *rank;
    Group *neighbours;
    // With a sharded optimizer, neighbours keep one copy of the ordinary weights, so gathering it moves nothing.
    SharedMemory common, gradients;
    Pages own, fixed, first_copies, tied;
    float *stack;             // this replica's buffers of partial sums, trained_elements apart
    float **stacks, **copies; // by neighbour
    WeightSet *sets;
    int *owners; // by block of the index space: the parameter there
} Store;

// Collective. Allocates, and loads the starting weights. Close it even after an error.
Error *store_open(Store *store, Rank *rank);
void store_close(Store *store);

// NULL where this stage does not hold it.
float *store_weight(const Store *store, int parameter);
float *store_gradient(const Store *store, int parameter, GradientTree tree);
// Of a grouped weight, evaluation uses the first group's copy, which store_spread_first_copies fetches.
float *store_weight_for_evaluation(const Store *store, int parameter);
void store_spread_first_copies(Store *store);

// The elements of a trained weight whose gradient this replica sums and measures, and those that it updates.
Span store_owned(const Store *store, int parameter);
Span store_updated(const Store *store, int parameter);
// The copy that this replica trains.
int store_copy(const Store *store, int parameter);

// A micro-batch that a short step lacks still has its place in the tree, as zeros.
void store_fold_zeros(Store *store, Fold fold);
// During the replica's last micro-batch: a gradient has been added, and its bucket may be ready to leave.
void store_gradient_done(Store *store, const float *gradient);
void store_poll(Store *store);
// Leaves the whole step's gradient of the elements that this rank updates in buffer 0.
void store_sum_gradients(Store *store);
// After the update: every holder gets the new weights.
void store_spread_weights(Store *store);
