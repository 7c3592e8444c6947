#include "compiler/passes/rematerialise.h"

#include "compiler/graph/clone.h"
#include "compiler/graph/op.h"
#include "compiler/passes/passes.h"

typedef struct Rematerialisation {
    Builder *b;
    bool (*is_kept)(const void *plan, Tensor *tensor);
    const void *plan;
    Clones clones; // what the backward pass reads: a tensor that is kept, or its clone
} Rematerialisation;

static Tensor *itself_if_kept(void *context, Tensor *tensor) {
    const Rematerialisation *work = context;
    return work->is_kept(work->plan, tensor) ? tensor : NULL;
}

static void clone_into_backward(void *context, const Node *node) {
    Rematerialisation *work = context;
    Builder *b = work->b;
    b->origin = node->origin;
    b->origin.phase = PHASE_BACKWARD;
    b->guard = node->guarded ? clone_of(&work->clones, node_guard(node)) : NULL;
    emit_clone(b, &work->clones, node);
}

void rematerialise(Builder *b, bool (*is_kept)(const void *plan, Tensor *tensor), const void *plan) {
    Rematerialisation work = {.b = b, .is_kept = is_kept, .plan = plan};
    CloneRule rule = {.context = &work, .boundary = itself_if_kept, .clone_node = clone_into_backward};
    FOR_NODES (node, b->graph) {
        if (node_is_forward(node) || !node_has_kernel(node)) continue; // a view is cloned for whatever reads it
        b->before = node;
        for (int i = 0; i < node_read_count(node); i++) {
            Tensor *input = clone_with_ancestors(b, &work.clones, &rule, node->inputs[i]);
            if (input != node->inputs[i]) node_set_input(node, i, input);
        }
    }
    remove_dead_nodes(b, NULL);
}
