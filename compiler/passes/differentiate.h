// compiler/passes/differentiate.h: reverse-mode gradients of a graph, for the main graph's pass and for callees.
#pragma once

#include "compiler/graph/builder.h"
#include "compiler/stage.h"

typedef struct Gradients Gradients;

// Spreads needs_gradient forward from the tensors that have it. The gradients' nodes go into `b`'s graph, which may
// be `forward` itself or a callee that captures from it.
Gradients *gradients_new(Builder *b, Graph *forward);
void gradients_add(Builder *b, Gradients *gradients, Tensor *tensor, Tensor *contribution);
// Sweeps the nodes from last to first. A tensor's contributions are summed in that order.
void gradients_propagate(Builder *b, Gradients *gradients);
// NULL for zero.
Tensor *gradient_of(const Gradients *gradients, const Tensor *tensor, GradientKind kind);
