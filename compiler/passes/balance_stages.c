// Cuts the model, in its own order, into runs of nodes. The slowest stage sets the pace, so that comes first; among
// cuts that are nearly as fast, it takes those that even out memory and that little data crosses.
#include <math.h>
#include <string.h>

#include "compiler/graph/op.h"
#include "compiler/passes/passes.h"

// How much slower than the best a stage may be, for a better cut.
static const double SLACK = 1.03;

// A unit is all that one node of the model became, forward and backward. Sums run over the units before each one.
typedef struct Units {
    int count;
    int *of_node; // by position; -1 for a node that follows others
    const char **names;
    double *seconds, *bytes;
    double *crossing; // bytes that pass from earlier units to this one or later
} Units;

static bool starts_work(const Node *node) {
    return node->origin.phase == PHASE_FORWARD && !node_is_everywhere(node) && !node->op->is_effect;
}

static Units find_units(Builder *b) {
    int nodes = graph_number_nodes(b->graph);
    Units units = {0, BUILDER_NEW(b, int, nodes), BUILDER_NEW(b, const char *, nodes)};
    Table by_name = {0};
    FOR_NODES (node, b->graph) {
        const char *name = node->origin.name;
        int *unit = &units.of_node[node->position], *named = table_get(&by_name, name);
        *unit = named && node->origin.phase != PHASE_FORWARD ? *named : -1;
        if (!starts_work(node)) continue;
        if (!units.count || (name != LOSS_NODE && strcmp(name, units.names[units.count - 1]) != 0))
            units.names[units.count++] = name;
        *unit = units.count - 1;
        table_put(b->graph->arena, &by_name, name, unit);
    }
    return units;
}

static void weigh_units(Builder *b, Units *units) {
    enum { COPIES_OF_A_WEIGHT = 4 }; // with its gradient and the optimizer's state
    units->seconds = BUILDER_NEW(b, double, units->count + 1);
    units->bytes = BUILDER_NEW(b, double, units->count + 1);
    units->crossing = BUILDER_NEW(b, double, units->count + 1);
    int *reach = BUILDER_NEW(b, int, b->graph->tensors.count); // one past the last unit that reads each tensor
    FOR_NODES (node, b->graph) {
        int *unit = &units->of_node[node->position];
        const Node *source = node->input_count ? computing_node(node->inputs[0]) : NULL;
        if (node->op->is_effect || node->origin.priority == PRIORITY_EARLY)
            *unit = source ? units->of_node[source->position] : -1;
        if (*unit < 0) continue;
        units->seconds[*unit + 1] += node_seconds(node);
        for (int i = 0; i < node_read_count(node) && starts_work(node); i++) {
            Tensor *x = tensor_viewed(node->inputs[i]);
            const Node *producer = computing_node(x);
            double bytes = (double)view_bytes(&x->view);
            if (!reach[x->id])
                units->bytes[*unit + 1] += x->kind == TENSOR_VARIABLE ? COPIES_OF_A_WEIGHT * bytes : bytes;
            if (producer) {
                units->crossing[reach[x->id] ? reach[x->id] : units->of_node[producer->position] + 1] += bytes;
                units->crossing[*unit + 1] -= bytes;
            }
            reach[x->id] = *unit + 1;
        }
    }
    for (int i = 1; i <= units->count; i++) {
        units->seconds[i] += units->seconds[i - 1];
        units->bytes[i] += units->bytes[i - 1];
        units->crossing[i] += units->crossing[i - 1];
    }
}

static int stages_needed(const Units *units, double pace) {
    int stages = 1;
    for (int first = 0, i = 0; i < units->count; i++) {
        if (units->seconds[i + 1] - units->seconds[i] > pace) return units->count + 1;
        if (units->seconds[i + 1] - units->seconds[first] <= pace) continue;
        first = i;
        stages++;
    }
    return stages;
}

static double best_pace(const Units *units, int stages) {
    double too_fast = 0, possible = units->seconds[units->count];
    for (int i = 0; i < 40; i++) {
        double middle = (too_fast + possible) / 2;
        if (stages_needed(units, middle) <= stages)
            possible = middle;
        else
            too_fast = middle;
    }
    return possible;
}

// Sets firsts[s] to the first unit of stage s, by dynamic programming over the stages.
static void choose_cuts(Builder *b, const Units *units, int stages, int *firsts) {
    int width = units->count + 1;
    int *from = BUILDER_NEW(b, int, stages *(int64_t)width); // by stage and end: the best first unit
    double pace = best_pace(units, stages), even_bytes = fmax(units->bytes[units->count] / stages, 1);
    double *before = BUILDER_NEW(b, double, width), *after = BUILDER_NEW(b, double, width);
    for (int i = 1; i < width; i++) before[i] = INFINITY;
    for (int stage = 0; stage < stages; stage++) {
        for (int end = 0; end < width; end++) {
            after[end] = INFINITY;
            for (int first = end - 1; first >= 0 && units->seconds[end] - units->seconds[first] <= SLACK * pace;
                 first--) {
                double time = (units->seconds[end] - units->seconds[first]) / pace;
                double memory = (units->bytes[end] - units->bytes[first]) / even_bytes;
                double cost = before[first] + time * time + memory * memory + units->crossing[first] / even_bytes;
                if (cost >= after[end]) continue;
                after[end] = cost;
                from[(int64_t)stage * width + end] = first;
            }
        }
        memcpy(before, after, (size_t)width * sizeof *after);
    }
    for (int stage = stages - 1, end = units->count; stage >= 0; stage--)
        end = firsts[stage] = from[(int64_t)stage * width + end];
}

void balance_stages(Builder *b, const PlaceWork *work) {
    Units units = find_units(b);
    int stages = work->placement->stages;
    REQUIRE(b, stages <= units.count || work->compiled->request.mode != MODE_TRAIN,
            "parallel.stages is %d, but the model has only %d nodes that compute, from \"%s\" to \"%s\"", stages,
            units.count, units.count ? units.names[0] : "", units.count ? units.names[units.count - 1] : "");
    stages = min_int(stages, units.count);
    if (stages < 2) return;
    weigh_units(b, &units);
    int *firsts = BUILDER_NEW(b, int, stages), stage = 0;
    choose_cuts(b, &units, stages, firsts);
    FOR_NODES (node, b->graph) {
        if (!starts_work(node)) continue;
        while (stage + 1 < stages && units.of_node[node->position] >= firsts[stage + 1]) stage++;
        node->origin.stage = stage;
    }
}
