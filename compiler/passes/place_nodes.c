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

static bool is_forward(const Node *node) { return node->origin.phase == PHASE_FORWARD; }

static bool rule_matches(const PlacementRule *rule, const Origin *origin) {
    return !fnmatch(rule->nodes, origin->name, 0) || (origin->site && !fnmatch(rule->nodes, origin->site, 0));
}

// Rules override attributes, and later rules earlier ones. Returns whether any node is pinned.
static bool pin_nodes(Builder *b, const Placement *placement) {
    bool *matched = BUILDER_NEW(b, bool, placement->rule_count), pinned = false;
    FOR_NODES (node, b->graph) {
        Origin *origin = &node->origin;
        if (!is_forward(node)) continue;
        REQUIRE(b, origin->site_stage < 0 || origin->site_stage == origin->stage,
                "node \"%s\" asks for stage %d, inside the call \"%s\" on stage %d", origin->name, origin->stage,
                origin->site, origin->site_stage);
        bool is_the_models = origin->name != LOSS_NODE && origin->priority != PRIORITY_LATE;
        for (int i = 0; i < placement->rule_count && is_the_models; i++) {
            if (!rule_matches(&placement->rules[i], origin)) continue;
            origin->stage = (int)placement->rules[i].stage;
            matched[i] = true;
        }
        REQUIRE(b, origin->stage < placement->stages, "node \"%s\" asks for stage %d, and parallel.stages is %d",
                origin->name, origin->stage, placement->stages);
        pinned |= origin->stage >= 0;
    }
    for (int i = 0; i < placement->rule_count; i++)
        REQUIRE(b, matched[i], "parallel.placement: \"%s\" matches no node that the job runs",
                placement->rules[i].nodes);
    return pinned;
}

static Table stages_by_name(Arena *arena, const Graph *graph) {
    Table nodes = {0};
    FOR_NODES (node, graph) {
        if (is_forward(node) && !node_is_everywhere(node) && !node->op->is_effect &&
            !table_get(&nodes, node->origin.name))
            table_put(arena, &nodes, node->origin.name, node);
    }
    return nodes;
}

static int stage_named(const Table *nodes, const char *name, int fallback) {
    const Node *node = table_get(nodes, name);
    return node ? node->origin.stage : fallback;
}

static void follow_latest_input(Builder *b, bool pins_are_binding) {
    FOR_NODES (node, b->graph) {
        for (int i = 0, asked = node->origin.stage; i < node_read_count(node) && is_forward(node); i++) {
            const Node *source = node->inputs[i]->producer;
            if (!source || source->origin.stage <= node->origin.stage) continue;
            REQUIRE(b, asked < 0 || !pins_are_binding,
                    "parallel.placement sends data backwards: node \"%s\" on stage %d reads node \"%s\" on stage %d",
                    node->origin.name, asked, source->origin.name, source->origin.stage);
            node->origin.stage = source->origin.stage;
        }
    }
}

static void join_earliest_consumer(Graph *graph) {
    FOR_NODES_REVERSED (node, graph) {
        if (!is_forward(node) || node->origin.stage >= 0) continue;
        int earliest = INT_MAX;
        for (int i = 0; i < node->output_count; i++) {
            for (int j = 0; j < node->outputs[i]->uses.count; j++) {
                const Node *consumer = node->outputs[i]->uses.items[j].node;
                if (is_forward(consumer) && consumer->origin.stage >= 0)
                    earliest = min_int(earliest, consumer->origin.stage);
            }
        }
        if (earliest != INT_MAX) node->origin.stage = earliest;
    }
}

// An unplaced node follows its latest input. One with no placed ancestor goes with its earliest consumer.
static void inherit_forward(Builder *b, bool pins_are_binding) {
    follow_latest_input(b, pins_are_binding);
    join_earliest_consumer(b->graph);
    FOR_NODES (node, b->graph) { // what is left feeds only the host
        for (int i = 0; i < node_read_count(node) && is_forward(node); i++)
            if (computing_node(node->inputs[i]))
                node->origin.stage = max_int(node->origin.stage, computing_node(node->inputs[i])->origin.stage);
        if (is_forward(node)) node->origin.stage = max_int(node->origin.stage, 0);
    }
}

// By position: the first stage on which a backward node, and all that it feeds, can have their forward values.
static const int *lowest_stages(Builder *b) {
    int *lowest = BUILDER_NEW(b, int, graph_number_nodes(b->graph));
    FOR_NODES_REVERSED (node, b->graph) {
        if (is_forward(node) || node_is_everywhere(node)) continue;
        int *own = &lowest[node->position];
        for (int i = 0; i < node_read_count(node); i++) {
            const Node *source = computing_node(node->inputs[i]);
            if (source && is_forward(source)) *own = max_int(*own, source->origin.stage);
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
    Table forward = stages_by_name(b->graph->arena, b->graph);
    const int *lowest = lowest_stages(b);
    FOR_NODES (node, b->graph) {
        if (is_forward(node) || node_is_everywhere(node)) continue;
        int highest = stages - 1;
        for (int i = 0; i < node_read_count(node); i++) {
            const Node *source = computing_node(node->inputs[i]);
            if (source && !is_forward(source)) highest = min_int(highest, source->origin.stage);
        }
        int wanted = stage_named(&forward, node->origin.name, highest);
        node->origin.stage = min_int(max_int(wanted, lowest[node->position]), highest);
    }
}

static void require_work_on_every_stage(Builder *b, int stages) {
    bool *busy = BUILDER_NEW(b, bool, stages);
    FOR_NODES (node, b->graph)
        if (is_forward(node) && !node_is_everywhere(node)) busy[node->origin.stage] = true;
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
        Table like = stages_by_name(b->graph->arena, placement->like->graph);
        FOR_NODES (node, b->graph) {
            bool follows = node_is_everywhere(node) || node->op->is_effect;
            node->origin.stage = follows ? -1 : stage_named(&like, node->origin.name, -1);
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
