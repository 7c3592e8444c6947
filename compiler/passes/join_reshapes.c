// A reshape of a reshape looks straight at the first one's input. The shape in between may be one that strides cannot
// express, and would then cost a copy each way.
#include "compiler/ops/primitives.h"
#include "compiler/passes/passes.h"

void join_reshapes(Builder *b, void *unused) {
    (void)unused;
    FOR_NODES (node, b->graph) {
        const Node *before = node->op == &op_reshape ? node->inputs[0]->producer : NULL;
        if (before && before->op == &op_reshape) node_set_input(node, 0, before->inputs[0]);
    }
}
