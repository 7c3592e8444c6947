// Orders the nodes phase by phase. Ordinary nodes keep the model's order. An early node, such as a store, runs as
// soon as its inputs exist, so that their memory is free sooner; a late one, such as a load, just before it is needed.
#include <limits.h>
#include <stdlib.h>

#include "compiler/graph/op.h"
#include "compiler/passes/passes.h"

// A node runs just before, at, or just after the ordinary node at position `beside`.
typedef struct Turn {
    Node *node;
    int beside;
    enum { BEFORE, AT, AFTER } side;
} Turn;

static int by_turn(const void *left, const void *right) {
    const Turn *a = left, *b = right;
    if (a->node->origin.phase != b->node->origin.phase) return (int)a->node->origin.phase - (int)b->node->origin.phase;
    if (a->beside != b->beside) return a->beside < b->beside ? -1 : 1;
    return a->side != b->side ? (int)a->side - (int)b->side : a->node->position - b->node->position;
}

static Turn earliest_turn(Node *node, const Turn *turns) {
    Priority priority = node->origin.priority;
    if (node->op->is_view) { // it costs nothing, so it stays with what it views
        const Node *source = node->inputs[0]->producer;
        priority = source && turns[source->position].side != BEFORE ? PRIORITY_EARLY : PRIORITY_LATE;
    }
    if (priority == PRIORITY_LATE) return (Turn){node, INT_MAX, BEFORE};
    if (priority == PRIORITY_NORMAL) return (Turn){node, node->position, AT};
    Turn turn = {node, -1, AFTER};
    for (int i = 0; i < node_read_count(node); i++) {
        const Node *source = node->inputs[i]->producer;
        if (source && turns[source->position].side != BEFORE)
            turn.beside = max_int(turn.beside, turns[source->position].beside);
    }
    return turn;
}

void schedule_nodes(Builder *b, void *unused) {
    (void)unused;
    int count = graph_number_nodes(b->graph);
    Turn *turns = BUILDER_NEW(b, Turn, count);
    FOR_NODES (node, b->graph) turns[node->position] = earliest_turn(node, turns);
    FOR_NODES_REVERSED (node, b->graph) {
        for (int i = 0; i < node_read_count(node); i++) {
            const Node *source = node->inputs[i]->producer;
            Turn *turn = source ? &turns[source->position] : NULL;
            if (turn && turn->side == BEFORE) turn->beside = min_int(turn->beside, turns[node->position].beside);
        }
    }
    qsort(turns, (size_t)count, sizeof *turns, by_turn);
    for (int i = 0; i < count; i++) graph_move_node(b->graph, turns[i].node, NULL);
}
