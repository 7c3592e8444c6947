// compiler/ops/assemble.h: a sum that is built up term by term, as a tensor's gradient is.
#pragma once

#include "compiler/graph/builder.h"

// Starts as {0}.
typedef struct RunningSum {
    Tensor *total;             // NULL for zero
    struct Assembly *assembly; // set while `total` is made of pieces and can take more
} RunningSum;

// The gradient of a slice is a piece placed among zeros, and the sum of pieces that lie apart is just all of them
// placed. One node does that, and grows with each term. So no node may read the total before the last term is added.
void running_sum_add(Builder *b, RunningSum *sum, Tensor *term);
