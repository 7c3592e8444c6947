// orchestrator/train/collect.h: brings weights and their gradients to rank 0. Every rank calls these in one order;
// `values` matters on rank 0 alone.
#pragma once

#include "orchestrator/train/gradient_stack.h"
#include "orchestrator/train/weight_store.h"

// Part of one copy of a weight. One that no stage holds comes from its file.
Error *collect_weight(const WeightStore *store, int parameter, int copy, Span span, float *values);
// All of every copy.
Error *collect_copies(const WeightStore *store, int parameter, float *values);
// The whole step's gradient, for every copy, once it is summed and before it is applied.
void collect_gradient(const GradientStack *gradients, const Pieces *pieces, int parameter, float *values);
// Bytes from one rank to another, or to itself. Other ranks do nothing.
void move_bytes(const Rank *rank, int from, int to, const void *source, void *target, int64_t bytes);
