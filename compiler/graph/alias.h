// compiler/graph/alias.h: which tensors share elements, who writes them, and whether each write is ordered.
// Layouts must be settled, and for questions of order the nodes must be numbered.
#pragma once

#include "compiler/graph/builder.h"

// By tensor id, in the builder's scratch: what tensor_storage gives, for all tensors in one sweep.
Tensor **find_storage(Builder *b);
// The views that lead to a tensor from the one that it views, the last first.
Nodes views_behind(Builder *b, Tensor *tensor);

// False is certain. True is exact for unbroken slices of one tensor, and otherwise may be cautious.
bool tensors_overlap(Tensor *a, Tensor *b);

// A node's touch of memory through a tensor.
typedef struct Access {
    Node *node;
    Tensor *tensor;
    bool writes; // over an earlier value: the first write to fresh memory is ordered by data alone
} Access;

// The tensors that share one piece of storage, and what is done to them.
typedef struct AliasClass {
    Tensors tensors;
    LIST(Access) accesses;
} AliasClass;

// Grows the class from any one member, along views and in-place results, without looking at the rest of the graph.
AliasClass alias_class_of(Arena *arena, Tensor *tensor);

// Whether `first` must run before `second`: by their phases, or by a path of data and constraints.
bool node_precedes(const Node *first, const Node *second);

// Grows every class of the graph. An error names a write and an access that nothing orders.
Error *alias_check_races(Graph *graph);
