// Cuts the model, in its own order, into runs of nodes. The slowest stage sets the pace, so that comes first; among
// cuts that are nearly as fast, it takes those that even out memory and that little data crosses.
#include <float.h>
#include <math.h>

#include "compiler/graph/op.h"
#include "compiler/passes/passes.h"

// How much slower than the best a stage may be, for a better cut.
static const double SLACK = 1.03;

// A unit is all that one node of the model became, forward and backward. The loss joins the last one.
typedef struct Units {
    int count;
    int *of_node; // by position; -1 for a node that follows others
    const char *first_name, *last_name;
    // By unit, with one more entry at the end:
    double *seconds, *bytes; // of all the units before it
    double *crossing;        // bytes that a cut just before it would send
} Units;

static Units find_units(Builder *b) {
    Units units = {.of_node = SCRATCH_NEW(b, int, graph_number_nodes(b->graph)), .first_name = "", .last_name = ""};
    Table by_origin = {0};
    uint64_t last_id = 0;
    FOR_NODES (node, b->graph) {
        const Origin *origin = &node->origin;
        int *unit = &units.of_node[node->position];
        if (!node_does_forward_work(node)) {
            const int *forward_unit = table_get_bytes(&by_origin, &origin->id, sizeof origin->id);
            *unit = forward_unit && !node_is_forward(node) ? *forward_unit : -1;
            continue;
        }
        if (!units.count) units.first_name = origin->name;
        if (!units.count || (origin->role == NODE_OF_MODEL && origin->id != last_id)) {
            units.count++;
            units.last_name = origin->name;
            last_id = origin->id;
        }
        *unit = units.count - 1;
        table_put_bytes(b->scratch, &by_origin, &origin->id, sizeof origin->id, unit);
    }
    return units;
}

// Notes what the forward node reads, as changes from one unit to the next. `read_until` is by tensor id: one past the
// last unit so far that has read it.
static void weigh_inputs(Units *units, const Node *node, int *read_until) {
    enum { COPIES_OF_A_WEIGHT = 4 }; // with its gradient and the optimizer's state
    int next_unit = units->of_node[node->position] + 1;
    for (int i = 0; i < node_read_count(node); i++) {
        Tensor *x = tensor_viewed(node->inputs[i]);
        const Node *producer = computing_node(x);
        double bytes = (double)view_bytes(&x->view);
        bool is_first_read = !read_until[x->id];
        if (is_first_read) units->bytes[next_unit] += x->kind == TENSOR_VARIABLE ? COPIES_OF_A_WEIGHT * bytes : bytes;
        if (producer) {
            units->crossing[is_first_read ? units->of_node[producer->position] + 1 : read_until[x->id]] += bytes;
            units->crossing[next_unit] -= bytes;
        }
        read_until[x->id] = next_unit;
    }
}

static void weigh_units(Builder *b, Units *units) {
    units->seconds = SCRATCH_NEW(b, double, units->count + 1);
    units->bytes = SCRATCH_NEW(b, double, units->count + 1);
    units->crossing = SCRATCH_NEW(b, double, units->count + 1);
    int *read_until = SCRATCH_NEW(b, int, b->graph->tensors.count);
    FOR_NODES (node, b->graph) {
        int *unit = &units->of_node[node->position];
        if (node->op->is_effect || node->origin.priority == PRIORITY_EARLY) { // it runs where its input is made
            const Node *source = node->input_count ? computing_node(node->inputs[0]) : NULL;
            *unit = source ? units->of_node[source->position] : -1;
        }
        if (*unit < 0) continue;
        units->seconds[*unit + 1] += node_seconds(node);
        if (node_does_forward_work(node)) weigh_inputs(units, node, read_until);
    }
    for (int i = 1; i <= units->count; i++) {
        units->seconds[i] += units->seconds[i - 1];
        units->bytes[i] += units->bytes[i - 1];
        units->crossing[i] += units->crossing[i - 1];
    }
}

// The pace is the time of the slowest stage.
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
    enum { BISECTIONS = 40 };
    double too_fast = 0, possible = units->seconds[units->count];
    for (int i = 0; i < BISECTIONS; i++) {
        double middle = (too_fast + possible) / 2;
        if (stages_needed(units, middle) <= stages)
            possible = middle;
        else
            too_fast = middle;
    }
    return fmax(possible, DBL_MIN);
}

// One round of dynamic programming, which adds a stage. Its arrays are by `end`, a number of units.
typedef struct Round {
    const Units *units;
    double pace, even_bytes;
    const double *earlier_cost; // the least for that many units on the earlier stages; infinite where they do not fit
    double *cost;               // the same with this stage too
    int *first;                 // where this stage then starts
} Round;

// Of the units [first, end) as one stage.
static double stage_cost(const Round *round, int first, int end) {
    const Units *units = round->units;
    double time = (units->seconds[end] - units->seconds[first]) / round->pace;
    double memory = (units->bytes[end] - units->bytes[first]) / round->even_bytes;
    return time > SLACK ? INFINITY : time * time + memory * memory + units->crossing[first] / round->even_bytes;
}

typedef struct Range {
    int low, high; // both included
} Range;

// The cost is convex, so a stage that ends later never does best to start earlier. The best start for the middle end
// therefore splits the starts that the ends on either side need try.
static void choose_starts(Round *round, Range ends, Range starts) {
    if (ends.low > ends.high) return;
    int end = (ends.low + ends.high) / 2, best = min_int(starts.high, end - 1);
    for (int first = best; first >= starts.low; first--) {
        double cost = round->earlier_cost[first] + stage_cost(round, first, end);
        if (cost >= round->cost[end]) continue;
        round->cost[end] = cost;
        best = first;
    }
    round->first[end] = best;
    choose_starts(round, (Range){.low = ends.low, .high = end - 1}, (Range){.low = starts.low, .high = best});
    choose_starts(round, (Range){.low = end + 1, .high = ends.high}, (Range){.low = best, .high = starts.high});
}

static double *infinite_costs(Builder *b, int count) {
    double *costs = SCRATCH_NEW(b, double, count);
    for (int i = 0; i < count; i++) costs[i] = INFINITY;
    return costs;
}

// By stage: its first unit.
static const int *choose_cuts(Builder *b, const Units *units, int stages) {
    int count = units->count;
    Round round = {.units = units,
                   .pace = best_pace(units, stages),
                   .even_bytes = fmax(units->bytes[count] / stages, 1),
                   .cost = infinite_costs(b, count + 1)};
    round.cost[0] = 0;
    int **first_by_stage = SCRATCH_NEW(b, int *, stages);
    for (int stage = 0; stage < stages; stage++) {
        round.earlier_cost = round.cost;
        round.cost = infinite_costs(b, count + 1);
        round.first = first_by_stage[stage] = SCRATCH_NEW(b, int, count + 1);
        choose_starts(&round, (Range){.low = stage + 1, .high = count}, (Range){.low = stage, .high = count - 1});
    }
    int *firsts = SCRATCH_NEW(b, int, stages), end = count;
    for (int stage = stages - 1; stage >= 0; stage--) {
        firsts[stage] = first_by_stage[stage][end];
        end = firsts[stage];
    }
    return firsts;
}

void balance_stages(Builder *b, const PlaceWork *work) {
    Units units = find_units(b);
    int stages = work->placement->stages;
    REQUIRE(b, stages <= units.count || work->compiled->request.mode != MODE_TRAIN,
            "parallel.stages is %d, but the model has only %d nodes that compute, from \"%s\" to \"%s\"", stages,
            units.count, units.first_name, units.last_name);
    stages = min_int(stages, units.count);
    if (stages < 2) return;
    weigh_units(b, &units);
    const int *firsts = choose_cuts(b, &units, stages);
    int stage = 0;
    FOR_NODES (node, b->graph) {
        if (!node_does_forward_work(node)) continue;
        while (stage + 1 < stages && units.of_node[node->position] >= firsts[stage + 1]) stage++;
        node->origin.stage = stage;
    }
}
