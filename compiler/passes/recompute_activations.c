// Trades time for memory. The forward pass is cut into segments where little is live; only what crosses a cut is
// kept, and the backward pass computes the rest again when it first needs it. Effects are never repeated.
#include <math.h>

#include "compiler/graph/op.h"
#include "compiler/graph/twins.h"
#include "compiler/passes/passes.h"

typedef struct Recomputation {
    Builder *b;
    int forward_end; // one past the position of the last forward node
    int *last_read;  // by tensor id: the last forward position that reads it
    int *segment;    // by position
    int kept_segment;
    Twins twins; // what the backward pass reads: a tensor that is kept, or its copy
} Recomputation;

static bool is_repeatable(const Node *node) { return node && !node->op->is_effect && !node_is_everywhere(node); }

// By position: bytes saved for the backward pass up to there, and bytes that a cut just after it would keep.
static void measure(Recomputation *plan, double *saved, double *live) {
    const Graph *graph = plan->b->graph;
    bool *is_saved = BUILDER_NEW(plan->b, bool, graph->tensors.count);
    FOR_NODES (node, graph) {
        for (int i = 0; i < node_read_count(node) && node_has_kernel(node); i++) {
            const Tensor *x = tensor_viewed(node->inputs[i]);
            if (node->origin.phase != PHASE_FORWARD) is_saved[x->id] = true;
            if (node->origin.phase == PHASE_FORWARD && !node->op->is_effect) plan->last_read[x->id] = node->position;
        }
    }
    FOR_NODES (node, graph) {
        for (int i = 0; i < node->output_count && node->origin.phase == PHASE_FORWARD && is_repeatable(node); i++) {
            const Tensor *y = node->outputs[i];
            saved[node->position] += is_saved[y->id] ? (double)view_bytes(&y->view) : 0;
            live[node->position] += (double)view_bytes(&y->view);
            live[max_int(plan->last_read[y->id], node->position)] -= (double)view_bytes(&y->view);
        }
    }
    for (int i = 1; i < plan->forward_end; i++) {
        saved[i] += saved[i - 1];
        live[i] += live[i - 1];
    }
}

// Of the positions where about `target` bytes have been saved, the one where least is live.
static int narrowest_near(const double *saved, const double *live, int first, int end, double target, double share) {
    int best = first;
    while (saved[best] < target - share / 2) best++;
    for (int i = best + 1; i < end && saved[i] <= target + share / 3; i++)
        if (live[i] < live[best]) best = i;
    return best;
}

// With n segments, memory is about saved / n + n * (a cut's bytes), which is least at the square root of their ratio.
static int cut_segments(Recomputation *plan) {
    int end = plan->forward_end, cuts = 0;
    double *saved = BUILDER_NEW(plan->b, double, end), *live = BUILDER_NEW(plan->b, double, end), usual_cut = 1;
    measure(plan, saved, live);
    for (int i = 0; i < end; i++) usual_cut += live[i] / end / 2; // cuts fall where less than the mean is live
    double share = saved[end - 1] / fmax(round(sqrt(saved[end - 1] / usual_cut)), 1);
    for (int first = 0; first < end; cuts++) {
        double target = (first ? saved[first - 1] : 0) + share;
        int last =
            target + share / 2 < saved[end - 1] ? narrowest_near(saved, live, first, end, target, share) : end - 1;
        for (; first <= last; first++) plan->segment[first] = cuts;
    }
    return cuts;
}

static bool is_kept(const Recomputation *plan, Tensor *tensor) {
    const Tensor *x = tensor_viewed(tensor);
    if (!is_repeatable(x->producer) || x->producer->origin.phase != PHASE_FORWARD) return true;
    int segment = plan->segment[x->producer->position];
    return segment == plan->kept_segment || plan->segment[plan->last_read[x->id]] > segment;
}

static Tensor *obtain(Recomputation *plan, Tensor *tensor) {
    Builder *b = plan->b;
    if (is_kept(plan, tensor)) return twin_set(b, &plan->twins, tensor, tensor);
    if (twin_of(&plan->twins, tensor)) return twin_of(&plan->twins, tensor);
    const Node *node = tensor->producer;
    for (int i = 0; i < node_read_count(node); i++) obtain(plan, node->inputs[i]);
    b->origin = node->origin;
    b->origin.phase = PHASE_BACKWARD;
    b->guard = node->guarded ? twin_of(&plan->twins, node_guard(node)) : NULL;
    emit_twin(b, &plan->twins, node);
    return twin_of(&plan->twins, tensor);
}

void recompute_activations(Builder *b, void *stage_work) {
    const StageOptions *options = &((const StageWork *)stage_work)->options;
    Recomputation plan = {b};
    graph_number_nodes(b->graph);
    FOR_NODES (node, b->graph)
        if (node->origin.phase == PHASE_FORWARD) plan.forward_end = node->position + 1;
    if (!options->recompute || !plan.forward_end) return;
    plan.last_read = BUILDER_NEW(b, int, b->graph->tensors.count);
    plan.segment = BUILDER_NEW(b, int, plan.forward_end);
    // The last segment is needed at once, unless other micro-batches come in between.
    int segments = cut_segments(&plan);
    plan.kept_segment = options->several_in_flight ? -1 : segments - 1;
    FOR_NODES (node, b->graph) {
        b->before = node;
        for (int i = 0; i < node_read_count(node) && node->origin.phase != PHASE_FORWARD && node_has_kernel(node); i++)
            node_set_input(node, i, obtain(&plan, node->inputs[i]));
    }
    remove_dead_nodes(b, NULL);
}
