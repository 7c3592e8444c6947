// compiler/evaluate.h: the value of a tensor that depends on constants alone, by compiling and running its nodes.
#pragma once

#include "compiler/graph/graph.h"

// Sets the `data` of a known tensor by running the runtime's kernels, so that an operator is implemented once.
Error *evaluate_constant(Tensor *tensor);
// The same value, for the caller to release.
Error *evaluate_into_pages(Tensor *tensor, Pages *value);
