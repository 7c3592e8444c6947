// Orders the nodes phase by phase. Ordinary nodes keep the model's order. An early node, such as a store, runs as
// soon as its inputs exist, so that their memory is free sooner; a late one, such as a load, just before it is needed.
#include <limits.h>
#include <stdlib.h>

#include "compiler/graph/op.h"
#include "compiler/passes/passes.h"

// A node runs just before, at, or just after the ordinary node at position `beside`.
typedef struct Turn {
    Node *node;
    int ready; // the last ordinary node that it must follow, or -1
    int beside;
    enum { BEFORE, AT, AFTER } side;
} Turn;

static int by_turn(const void *left, const void *right) {
    const Turn *a = left, *b = right;
    if (a->node->origin.phase != b->node->origin.phase) return (int)a->node->origin.phase - (int)b->node->origin.phase;
    if (a->beside != b->beside) return a->beside < b->beside ? -1 : 1;
    return a->side != b->side ? (int)a->side - (int)b->side : a->node->position - b->node->position;
}

static Priority priority_of(const Node *node, const Turn *turns) {
    if (!node->op->is_view) return node->origin.priority;
    const Node *source = node->inputs[0]->producer; // a view costs nothing, so it stays with what it views
    return source && turns[source->position].side != BEFORE ? PRIORITY_EARLY : PRIORITY_LATE;
}

static Turn first_turn(Node *node, const Turn *turns) {
    Priority priority = priority_of(node, turns);
    if (priority == PRIORITY_NORMAL) return (Turn){node, node->position, node->position, AT};
    int ready = -1;
    for (int i = 0; i < node_predecessor_count(node); i++)
        if (node_predecessor(node, i)) ready = max_int(ready, turns[node_predecessor(node, i)->position].ready);
    return priority == PRIORITY_EARLY ? (Turn){node, ready, ready, AFTER} : (Turn){node, ready, INT_MAX, BEFORE};
}

// Brings the late nodes that this one needs forward to its own turn.
static void pull_forward(const Node *node, Turn *turns) {
    Turn *own = &turns[node->position];
    if (own->side == BEFORE && own->beside == own->ready) own->side = AFTER;
    for (int i = 0; i < node_predecessor_count(node); i++) {
        Turn *turn = node_predecessor(node, i) ? &turns[node_predecessor(node, i)->position] : NULL;
        if (turn && turn->side == BEFORE) turn->beside = min_int(turn->beside, own->beside);
    }
}

void schedule_nodes(Builder *b, void *unused) {
    (void)unused;
    int count = graph_number_nodes(b->graph);
    Turn *turns = BUILDER_NEW(b, Turn, count);
    FOR_NODES (node, b->graph) turns[node->position] = first_turn(node, turns);
    FOR_NODES_REVERSED (node, b->graph) pull_forward(node, turns);
    qsort(turns, (size_t)count, sizeof *turns, by_turn);
    for (int i = 0; i < count; i++) graph_move_node(b->graph, turns[i].node, NULL);
}
