// compiler/evaluate.h: the value of a tensor that depends on constants alone, by compiling and running its nodes.
#pragma once

#include "compiler/graph/graph.h"

// An Evaluator. It computes with the runtime's kernels, so that an operator is implemented once.
Error *evaluate_on_cpu(Tensor *tensor);
// The value of a known tensor, for the caller to release. The tensor does not keep it.
Error *evaluate_into_pages(Tensor *tensor, Pages *value);
