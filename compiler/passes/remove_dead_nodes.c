// Removes the nodes that no effect depends on. A tensor without uses takes no memory, so none needs removing.
#include "compiler/graph/op.h"
#include "compiler/passes/passes.h"

void remove_dead_nodes(Builder *b, void *unused) {
    (void)unused;
    FOR_NODES_REVERSED (node, b->graph) {
        bool alive = node->op->is_effect;
        for (int i = 0; i < node->output_count; i++) alive |= node->outputs[i]->uses.count > 0;
        if (!alive) graph_remove_node(b->graph, node);
    }
}
