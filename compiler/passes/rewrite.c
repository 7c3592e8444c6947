// The walk that pattern-matching passes share.
#include "compiler/passes/passes.h"

typedef struct Walk {
    void (*rewrite)(Builder *b, Node *node);
    Table visited;
} Walk;

static void walk_graph(Builder *b, void *context) {
    Walk *walk = context;
    table_put(b->scratch, &walk->visited, b->graph->name, b->graph);
    FOR_NODES (node, b->graph) {
        if (node->callee && !table_get(&walk->visited, node->callee->name))
            builder_check(b, builder_try(b, node->callee, walk_graph, walk));
        builder_stand_before(b, node);
        walk->rewrite(b, node);
    }
}

void rewrite_everywhere(Builder *b, void (*rewrite)(Builder *, Node *)) { walk_graph(b, &(Walk){.rewrite = rewrite}); }
