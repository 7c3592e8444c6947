// orchestrator/train/tied_weights.h: weights that are used in several places, such as a language model's embedding,
// which is looked up on the first stage and multiplied on the last.
//
// One stage is a weight's HOME. It has the dense gradient, makes the update, and sends the result to the other stages
// that hold the weight. The gradient of the lookups is summed apart over the whole step, on whichever stage, and only
// then added to the dense one. So the order of the sums is the same with one stage as with many.
#pragma once

#include "orchestrator/train/gradient_stack.h"
#include "orchestrator/train/weight_store.h"

typedef struct TiedWeights {
    Rank *rank;
    const WeightStore *weights;
    const GradientStack *gradients;
    LIST(int) parameters; // the trained, tied weights that this stage holds
    Mirror received;      // room for a slice of the lookups' gradient from another stage
} TiedWeights;

Error *tied_weights_open(TiedWeights *tied, const WeightStore *weights, const GradientStack *gradients);

// Both are collective over a replica's stages. This one comes after the reduce-scatter.
void tied_weights_add_lookups(TiedWeights *tied);
// After the update, and before the all-gather.
void tied_weights_send_updates(TiedWeights *tied);
