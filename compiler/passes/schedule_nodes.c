// Orders the nodes phase by phase. Ordinary nodes keep the model's order. An early node, such as a store, runs as
// soon as its inputs exist, so that their memory is free sooner; a late one, such as a load, just before it is needed.
#include <limits.h>
#include <stdlib.h>

#include "compiler/graph/op.h"
#include "compiler/passes/passes.h"

// A node runs just before, at, or just after the ordinary node at position `beside`.
typedef struct SortKey {
    Node *node;
    int ready; // the position of the last ordinary node that it must follow, or -1
    int beside;
    enum { BEFORE, AT, AFTER } side;
} SortKey;

static int compare_keys(const void *left, const void *right) {
    const SortKey *a = left, *b = right;
    if (a->node->origin.phase != b->node->origin.phase) return (int)a->node->origin.phase - (int)b->node->origin.phase;
    if (a->beside != b->beside) return a->beside < b->beside ? -1 : 1;
    if (a->side != b->side) return (int)a->side - (int)b->side;
    return a->node->position - b->node->position;
}

// A view costs nothing, so it stays with what it views.
static Priority priority_of(const Node *node, const SortKey *keys) {
    if (!node->op->is_view) return node->origin.priority;
    const Node *source = node->inputs[0]->producer;
    return source && keys[source->position].side != BEFORE ? PRIORITY_EARLY : PRIORITY_LATE;
}

// A late node starts at the very end, until pull_forward finds what needs it.
static SortKey first_key(Node *node, const SortKey *keys) {
    Priority priority = priority_of(node, keys);
    if (priority == PRIORITY_NORMAL)
        return (SortKey){.node = node, .ready = node->position, .beside = node->position, .side = AT};
    int ready = -1;
    for (int i = 0; i < node_predecessor_count(node); i++) {
        const Node *predecessor = node_predecessor(node, i);
        if (predecessor) ready = max_int(ready, keys[predecessor->position].ready);
    }
    if (priority == PRIORITY_EARLY) return (SortKey){.node = node, .ready = ready, .beside = ready, .side = AFTER};
    return (SortKey){.node = node, .ready = ready, .beside = INT_MAX, .side = BEFORE};
}

// Brings the late nodes that this one needs forward to its own place.
static void pull_forward(const Node *node, SortKey *keys) {
    SortKey *own = &keys[node->position];
    // An early node has pulled this one beside the very node that it must follow.
    if (own->side == BEFORE && own->beside == own->ready) own->side = AFTER;
    for (int i = 0; i < node_predecessor_count(node); i++) {
        const Node *predecessor = node_predecessor(node, i);
        if (!predecessor) continue;
        SortKey *key = &keys[predecessor->position];
        if (key->side == BEFORE) key->beside = min_int(key->beside, own->beside);
    }
}

void schedule_nodes(Builder *b, void *unused) {
    (void)unused;
    int count = graph_number_nodes(b->graph);
    SortKey *keys = SCRATCH_NEW(b, SortKey, count);
    FOR_NODES (node, b->graph) keys[node->position] = first_key(node, keys);
    FOR_NODES_REVERSED (node, b->graph) pull_forward(node, keys);
    qsort(keys, (size_t)count, sizeof *keys, compare_keys);
    for (int i = 0; i < count; i++) graph_move_node(b->graph, keys[i].node, NULL);
}
