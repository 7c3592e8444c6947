// compiler/evaluate.h: the value of a tensor that depends on constants alone, by compiling and running its nodes.
#pragma once

#include "compiler/graph/graph.h"

// Computes with the runtime's kernels, so that an operator is implemented once. NULL means the best instruction set.
Evaluator evaluator_on_cpu(const char *instruction_set);
// The value of a known tensor, for the caller to release. The tensor does not keep it.
Error *evaluate_into_pages(Tensor *tensor, Pages *value);
