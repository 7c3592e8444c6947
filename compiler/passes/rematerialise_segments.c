// parallel.recompute, which trades time for memory. The forward pass is cut into segments where little is live. Only
// what crosses a cut is kept, and the backward pass computes the rest again when it first needs it.
#include <math.h>

#include "compiler/graph/op.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rematerialise.h"

typedef struct Segments {
    int forward_end; // one past the position of the last forward node
    int *last_read;  // by tensor id: the last forward position that reads it
    // By position:
    double *saved; // bytes that the backward pass reads, of all that is computed up to there
    double *live;  // bytes that a cut just after it would keep
    int *segment;
    int kept_segment; // is kept whole; -1 for none
} Segments;

static bool can_run_again(const Node *node) { return node && !node->op->is_effect && !node_is_everywhere(node); }

static void measure(Builder *b, Segments *plan) {
    bool *is_saved = SCRATCH_NEW(b, bool, b->graph->tensors.count);
    FOR_NODES (node, b->graph) {
        if (!node_has_kernel(node)) continue;
        for (int i = 0; i < node_read_count(node); i++) {
            const Tensor *x = tensor_viewed(node->inputs[i]);
            if (!node_is_forward(node))
                is_saved[x->id] = true;
            else if (!node->op->is_effect)
                plan->last_read[x->id] = node->position;
        }
    }
    // First the change at each position, then the running totals.
    FOR_NODES (node, b->graph) {
        if (!node_is_forward(node) || !can_run_again(node)) continue;
        for (int i = 0; i < node->output_count; i++) {
            const Tensor *y = node->outputs[i];
            double bytes = (double)view_bytes(&y->view);
            if (is_saved[y->id]) plan->saved[node->position] += bytes;
            plan->live[node->position] += bytes;
            plan->live[max_int(plan->last_read[y->id], node->position)] -= bytes;
        }
    }
    for (int i = 1; i < plan->forward_end; i++) {
        plan->saved[i] += plan->saved[i - 1];
        plan->live[i] += plan->live[i - 1];
    }
}

// The last position of a segment that starts at `first` and should save about `share` bytes: of the positions near
// enough to that, the one where least is live.
static int segment_end(const Segments *plan, int first, double share) {
    int last = plan->forward_end - 1;
    double target = (first ? plan->saved[first - 1] : 0) + share;
    if (target + share / 2 >= plan->saved[last]) return last;
    int best = first;
    while (plan->saved[best] < target - share / 2) best++;
    for (int i = best + 1; i <= last; i++) {
        if (plan->saved[i] > target + share / 3) break;
        if (plan->live[i] < plan->live[best]) best = i;
    }
    return best;
}

// With n segments, memory is about saved / n + n * (a cut's bytes), which is least at the square root of their ratio.
// Returns n.
static int cut_segments(Segments *plan) {
    int end = plan->forward_end, count = 0;
    double all_saved = plan->saved[end - 1], usual_cut = 1;
    for (int i = 0; i < end; i++) usual_cut += plan->live[i] / end / 2; // cuts fall where less than the mean is live
    double share = all_saved / fmax(round(sqrt(all_saved / usual_cut)), 1);
    for (int first = 0; first < end; count++) {
        int last = segment_end(plan, first, share);
        while (first <= last) plan->segment[first++] = count;
    }
    return count;
}

static bool is_kept(const void *context, Tensor *tensor) {
    const Segments *plan = context;
    const Tensor *x = tensor_viewed(tensor);
    if (!can_run_again(x->producer) || !node_is_forward(x->producer)) return true;
    int segment = plan->segment[x->producer->position];
    return segment == plan->kept_segment || plan->segment[plan->last_read[x->id]] > segment;
}

void rematerialise_segments(Builder *b, void *stage_work) {
    const StageOptions *options = &((const StageWork *)stage_work)->options;
    if (!options->recompute) return;
    Segments plan = {0};
    graph_number_nodes(b->graph);
    FOR_NODES (node, b->graph)
        if (node_is_forward(node)) plan.forward_end = node->position + 1;
    if (!plan.forward_end) return;
    plan.last_read = SCRATCH_NEW(b, int, b->graph->tensors.count);
    plan.saved = SCRATCH_NEW(b, double, plan.forward_end);
    plan.live = SCRATCH_NEW(b, double, plan.forward_end);
    plan.segment = SCRATCH_NEW(b, int, plan.forward_end);
    measure(b, &plan);
    int segments = cut_segments(&plan);
    // The last segment is needed at once, unless other micro-batches come in between.
    plan.kept_segment = options->several_in_flight ? -1 : segments - 1;
    rematerialise(b, is_kept, &plan);
}
