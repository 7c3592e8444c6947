// Lets a reshape of a reshape read the first one's input. The shape in between may be one that strides cannot express,
// and would then cost a copy each way.
#include "compiler/ops/primitives.h"
#include "compiler/passes/passes.h"

static bool share_origin(const Node *a, const Node *b) { return b && a->origin.id == b->origin.id; }

static const Node *oldest_reader(const Tensor *tensor) {
    Use oldest = tensor->uses.items[0];
    for (int i = 1; i < tensor->uses.count; i++)
        if (tensor->uses.items[i].serial < oldest.serial) oldest = tensor->uses.items[i];
    return oldest.node;
}

// A job may place any of the model's nodes by name, so each must keep a node in the graph. The first reshape may go if
// its origin has another node. Otherwise the second takes over that origin, if its own has another node.
void join_reshapes(Builder *b, void *unused) {
    (void)unused;
    FOR_NODES (second, b->graph) {
        if (second->op != &op_reshape || !second->outputs[0]->uses.count) continue;
        const Node *first = second->inputs[0]->producer;
        if (!first || first->op != &op_reshape) continue;
        if (!share_origin(first, first->inputs[0]->producer)) {
            if (!share_origin(second, oldest_reader(second->outputs[0]))) continue;
            if (first->origin.phase != second->origin.phase) continue;
            second->origin = first->origin;
        }
        node_set_input(second, 0, first->inputs[0]);
    }
}
