// A reshape of a reshape looks straight at the first one's input. The shape in between may be one that strides cannot
// express, and would then cost a copy each way.
#include <string.h>

#include "compiler/ops/primitives.h"
#include "compiler/passes/passes.h"

static bool are_of_one_operator(const Node *a, const Node *b) { return b && !strcmp(a->origin.name, b->origin.name); }

// A job may place any of the model's nodes by name, so only a reshape that is a part of some larger operator may go.
void join_reshapes(Builder *b, void *unused) {
    (void)unused;
    FOR_NODES (second, b->graph) {
        const Node *first = second->op == &op_reshape ? second->inputs[0]->producer : NULL;
        if (!first || first->op != &op_reshape || !second->outputs[0]->uses.count) continue;
        if (!are_of_one_operator(first, first->inputs[0]->producer)) {
            if (!are_of_one_operator(second, second->outputs[0]->uses.items[0].node)) continue;
            if (first->origin.phase != second->origin.phase) continue;
            second->origin = first->origin;
        }
        node_set_input(second, 0, first->inputs[0]);
    }
}
