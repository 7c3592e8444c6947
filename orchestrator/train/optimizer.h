// orchestrator/train/optimizer.h: finds the norm of the step's gradient, and updates this rank's slice of the weights.
#pragma once

#include "compiler/update.h"
#include "orchestrator/train/gradient_stack.h"
#include "orchestrator/train/weight_store.h"
#include "runtime/executor.h"

enum { MOST_STATES = 2 }; // as Adam has: the running means of the gradient and of its square

// The state of the elements that updated_slice gives. It points nowhere where there is none.
typedef struct WeightState {
    Mirror parts[MOST_STATES];
} WeightState;

typedef struct Optimizer {
    Rank *rank;
    const Team *teams;
    UpdatePrograms programs;
    Executor executor;
    UpdateSettings settings; // of the last step
    int state_count;
    WeightState *states; // by parameter
    // LAMB's, on the host.
    double *lamb_squares; // by block: of the weights, then of the directions
    float *lamb_rates;    // by parameter
} Optimizer;

// Close it even after an error.
Error *optimizer_open(Optimizer *optimizer, const WeightStore *weights, const GradientStack *gradients);
void optimizer_close(Optimizer *optimizer);

// Once the device is done, `squares` has the sum of the gradient's squares for each block that this rank owns, and 0
// for the others of blueprint->norm_blocks.
void optimizer_sum_squares(Optimizer *optimizer, double *squares);
// From every rank's squares: blocks in each weight's order, and weights by name.
double gradient_norm(const Blueprint *blueprint, const double *squares);
// Collective.
void optimizer_apply(Optimizer *optimizer, int64_t step, double rate, double norm);
