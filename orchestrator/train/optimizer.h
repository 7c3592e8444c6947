// orchestrator/train/optimizer.h: measures the step's gradient, and updates this rank's slice of the weights.
#pragma once

#include "compiler/update.h"
#include "orchestrator/train/store.h"
#include "runtime/executor.h"

typedef struct Optimizer {
    Rank *rank;
    Executable programs;
    Executor executor;
    UpdateSettings settings;
    int state_count;
    Pages state;
    float *(*states)[2];  // by parameter: the state of the elements that store_updated gives; NULL where there is none
    double *lamb_squares; // of the weights, then of the directions
    float *lamb_rates;
} Optimizer;

// `squares` is to receive this rank's entries among blueprint->norm_blocks. Close it even after an error.
Error *optimizer_open(Optimizer *optimizer, Rank *rank, Store *store, double *squares);
void optimizer_close(Optimizer *optimizer);

void optimizer_measure(Optimizer *optimizer);
// From every rank's squares: blocks in each weight's order, and weights by name.
double gradient_norm(const Blueprint *blueprint, const double *squares);
// Collective.
void optimizer_apply(Optimizer *optimizer, const Store *store, int64_t step, double rate, double norm);
