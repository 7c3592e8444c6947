// compiler/graph/clone.h: cloning nodes, within one graph or from one into another.
#pragma once

#include "compiler/graph/builder.h"

// Leads from the tensors of the original graph to those that stand for them in the builder's. It starts as {0}, and
// lives in the builder's scratch.
typedef struct Clones {
    LIST(Tensor **) pages; // by the original's id; a page is made when first written, since few may be needed
    Tensors pending;       // for clone_with_ancestors
} Clones;

// NULL where it has none yet.
Tensor *clone_of(const Clones *clones, const Tensor *original);
// Returns `clone`.
Tensor *clone_set(Builder *b, Clones *clones, const Tensor *original, Tensor *clone);
// Forgets the clones of that graph's tensors, so that it can be cloned again.
void clones_forget(Clones *clones, const Graph *original);

// A clone of the node on the clones of its inputs, which must exist, with the builder's origin and guard. Its outputs
// keep their types and layouts, and become the clones of those outputs that have none.
Node *emit_clone(Builder *b, Clones *clones, const Node *node);

// How a pass clones the ancestors of a tensor.
typedef struct CloneRule {
    void *context;
    // What stands for a tensor whose producer is not to be cloned; NULL where it is. Asked once for each that has one.
    Tensor *(*boundary)(void *context, Tensor *original);
    // Gives the node's outputs their clones, usually by emit_clone. Its inputs have theirs.
    void (*clone_node)(void *context, const Node *node);
    bool ignores_guards;
} CloneRule;

// The tensor's clone. Whichever of its ancestors have none yet get theirs first, back to the rule's boundary.
Tensor *clone_with_ancestors(Builder *b, Clones *clones, const CloneRule *rule, Tensor *wanted);
