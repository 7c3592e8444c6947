// compiler/graph/twins.h: copying nodes, within one graph or from one into another.
#pragma once

#include "compiler/graph/builder.h"

// Leads from the tensors of the graph that is copied to those that stand for them in the builder's. Starts as {0}.
typedef struct Twins {
    Table by_id;
} Twins;

// NULL where it has none yet.
Tensor *twin_of(const Twins *twins, const Tensor *tensor);
// Returns `twin`.
Tensor *twin_set(Builder *b, Twins *twins, const Tensor *tensor, Tensor *twin);
// A copy of the node on the twins of its inputs, which must exist, with the builder's origin and guard. Its outputs
// keep their types and layouts, and become the twins of those outputs that have none.
Node *emit_twin(Builder *b, Twins *twins, const Node *node);
