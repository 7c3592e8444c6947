// Gives each node a stage. Forward nodes go where the user or the balance puts them, and the rest follow.
#include <fnmatch.h>
#include <limits.h>

#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"

bool node_is_everywhere(const Node *node) { return !node_has_kernel(node) || node->op == &op_host_load; }

Node *computing_node(Tensor *tensor) {
    Node *node = tensor_viewed(tensor)->producer;
    return node && !node_is_everywhere(node) ? node : NULL;
}

bool node_does_forward_work(const Node *node) {
    return node_is_forward(node) && !node_is_everywhere(node) && !node->op->is_effect;
}

static bool rule_matches(const PlacementRule *rule, const Origin *origin) {
    return !fnmatch(rule->nodes, origin->name, 0) || (origin->site && !fnmatch(rule->nodes, origin->site, 0));
}

// Later rules override earlier ones, and all override the model's attributes.
static void apply_rules(const Placement *placement, Origin *origin, bool *matched) {
    for (int i = 0; i < placement->rule_count; i++) {
        if (!rule_matches(&placement->rules[i], origin)) continue;
        origin->stage = (int)placement->rules[i].stage;
        matched[i] = true;
    }
}

// A node is pinned if a rule or an attribute names its stage. Returns whether any is.
static bool pin_nodes(Builder *b, const Placement *placement) {
    bool *matched = SCRATCH_NEW(b, bool, placement->rule_count), pinned = false;
    FOR_NODES (node, b->graph) {
        Origin *origin = &node->origin;
        if (!node_is_forward(node)) continue;
        REQUIRE(b, origin->site_stage < 0 || origin->site_stage == origin->stage,
                "node \"%s\" asks for stage %d, inside the call \"%s\" on stage %d", origin->name, origin->stage,
                origin->site, origin->site_stage);
        if (origin->role == NODE_OF_MODEL) apply_rules(placement, origin, matched);
        REQUIRE(b, origin->stage < placement->stages, "node \"%s\" asks for stage %d, and parallel.stages is %d",
                origin->name, origin->stage, placement->stages);
        pinned |= origin->stage >= 0;
    }
    for (int i = 0; i < placement->rule_count; i++)
        REQUIRE(b, matched[i], "parallel.placement: \"%s\" matches no node that the job runs",
                placement->rules[i].nodes);
    return pinned;
}

static const Node *node_of_origin(const Table *nodes, const Origin *origin) {
    return table_get_bytes(nodes, &origin->id, sizeof origin->id);
}

// From an origin's id to the first node that does its forward work.
static Table forward_nodes_by_origin(Builder *b, const Graph *graph) {
    Table nodes = {0};
    FOR_NODES (node, graph) {
        if (node_does_forward_work(node) && !node_of_origin(&nodes, &node->origin))
            table_put_bytes(b->scratch, &nodes, &node->origin.id, sizeof node->origin.id, node);
    }
    return nodes;
}

static int stage_of_origin(const Table *nodes, const Origin *origin, int fallback) {
    const Node *node = node_of_origin(nodes, origin);
    return node ? node->origin.stage : fallback;
}

static void follow_latest_input(Builder *b, bool pins_are_binding) {
    FOR_NODES (node, b->graph) {
        if (!node_is_forward(node)) continue;
        int asked = node->origin.stage;
        for (int i = 0; i < node_read_count(node); i++) {
            const Node *source = node->inputs[i]->producer;
            if (!source || source->origin.stage <= node->origin.stage) continue;
            REQUIRE(b, asked < 0 || !pins_are_binding,
                    "parallel.placement sends data backwards: node \"%s\" on stage %d reads node \"%s\" on stage %d",
                    node->origin.name, asked, source->origin.name, source->origin.stage);
            node->origin.stage = source->origin.stage;
        }
    }
}

static void join_earliest_reader(Graph *graph) {
    FOR_NODES_REVERSED (node, graph) {
        if (!node_is_forward(node) || node->origin.stage >= 0) continue;
        int earliest = INT_MAX;
        for (int i = 0; i < node->output_count; i++) {
            for (int j = 0; j < node->outputs[i]->uses.count; j++) {
                const Node *reader = node->outputs[i]->uses.items[j].node;
                if (node_is_forward(reader) && reader->origin.stage >= 0)
                    earliest = min_int(earliest, reader->origin.stage);
            }
        }
        if (earliest != INT_MAX) node->origin.stage = earliest;
    }
}

// An unplaced node follows its latest input. One with no placed ancestor goes with its earliest reader.
static void inherit_forward(Builder *b, bool pins_are_binding) {
    follow_latest_input(b, pins_are_binding);
    join_earliest_reader(b->graph);
    FOR_NODES (node, b->graph) { // what is left feeds only the host
        if (!node_is_forward(node)) continue;
        node->origin.stage = max_int(node->origin.stage, 0);
        for (int i = 0; i < node_read_count(node); i++) {
            const Node *source = computing_node(node->inputs[i]);
            if (source) node->origin.stage = max_int(node->origin.stage, source->origin.stage);
        }
    }
}

// By position: the first stage on which a backward node, and all that it feeds, can have their forward values.
static const int *lowest_stages(Builder *b) {
    int *lowest = SCRATCH_NEW(b, int, graph_number_nodes(b->graph));
    FOR_NODES_REVERSED (node, b->graph) {
        if (node_is_forward(node) || node_is_everywhere(node)) continue;
        int *own = &lowest[node->position];
        for (int i = 0; i < node_read_count(node); i++) {
            const Node *source = computing_node(node->inputs[i]);
            if (source && node_is_forward(source)) *own = max_int(*own, source->origin.stage);
        }
        for (int i = 0; i < node_read_count(node); i++) {
            const Node *source = computing_node(node->inputs[i]);
            if (source) lowest[source->position] = max_int(lowest[source->position], *own);
        }
    }
    return lowest;
}

// A gradient is computed where its forward node ran. Sums, copies and stores go with their earliest gradient, so
// gradients only ever travel toward the input.
static void follow_forward(Builder *b, int stages) {
    Table forward = forward_nodes_by_origin(b, b->graph);
    const int *lowest = lowest_stages(b);
    FOR_NODES (node, b->graph) {
        if (node_is_forward(node) || node_is_everywhere(node)) continue;
        int highest = stages - 1;
        for (int i = 0; i < node_read_count(node); i++) {
            const Node *source = computing_node(node->inputs[i]);
            if (source && !node_is_forward(source)) highest = min_int(highest, source->origin.stage);
        }
        int wanted = stage_of_origin(&forward, &node->origin, highest);
        node->origin.stage = min_int(max_int(wanted, lowest[node->position]), highest);
    }
}

static void require_work_on_every_stage(Builder *b, int stages) {
    bool *busy = SCRATCH_NEW(b, bool, stages);
    FOR_NODES (node, b->graph)
        if (node_is_forward(node) && !node_is_everywhere(node)) busy[node->origin.stage] = true;
    for (int i = 0; i < stages; i++)
        REQUIRE(b, busy[i], "parallel.stages is %d, but the placement leaves stage %d without a node", stages, i);
}

void place_nodes(Builder *b, void *place_work) {
    const PlaceWork *work = place_work;
    const Placement *placement = work->placement;
    graph_number_nodes(b->graph);
    if (placement->stages == 1) {
        FOR_NODES (node, b->graph) node->origin.stage = 0;
    } else if (placement->like) {
        Table like = forward_nodes_by_origin(b, placement->like->graph);
        FOR_NODES (node, b->graph) {
            bool follows = node_is_everywhere(node) || node->op->is_effect;
            node->origin.stage = follows ? -1 : stage_of_origin(&like, &node->origin, -1);
        }
        inherit_forward(b, false);
    } else {
        bool pinned = pin_nodes(b, placement);
        if (!pinned) balance_stages(b, work);
        inherit_forward(b, pinned);
        if (work->compiled->request.mode == MODE_TRAIN) require_work_on_every_stage(b, placement->stages);
    }
    follow_forward(b, placement->stages);
}
