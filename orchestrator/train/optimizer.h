// orchestrator/train/optimizer.h: finds the norm of the step's gradient, and updates this rank's slice of the weights.
#pragma once

#include "compiler/update.h"
#include "orchestrator/job/schedule.h"
#include "orchestrator/train/cut_squares.h"
#include "orchestrator/train/muon.h"
#include "orchestrator/train/sparse_tables.h"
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
    const WeightStore *weights;
    const GradientStack *gradients;
    CutSquares cut_squares;
    UpdatePrograms programs;
    Executor executor;
    Muon muon;
    SparseTables tables;
    WeightState *states; // by parameter
    // On the host, and as of the last step.
    UpdateSettings *settings; // by rule: the optimizer's own, and then each group's
    float average_share;      // 1 - optimizer.ema
    // For the optimizers that find a direction, if this stage has any.
    bool has_directions;
    double *direction_squares;     // by block: of the weights, then of the directions
    struct DirectionScale *scales; // by parameter
} Optimizer;

// `averages` is NULL without optimizer.ema. Close it even after an error.
Error *optimizer_open(Optimizer *optimizer, const WeightStore *weights, const WeightStore *averages,
                      const GradientStack *gradients);
void optimizer_close(Optimizer *optimizer);

// Once the device is done, `squares` has the sum of the gradient's squares for each block that this rank owns, and 0
// for the others of blueprint->norm_blocks.
void optimizer_sum_squares(Optimizer *optimizer, double *squares);
// From every rank's squares: blocks in each weight's order, and weights by name.
double gradient_norm(const Blueprint *blueprint, const double *squares);
// Collective.
void optimizer_apply(Optimizer *optimizer, SchedulePoint point, double norm);
// Then, once this stage has its slices of the tied weights too: moves those of the averages.
void optimizer_average(Optimizer *optimizer);
