// Turns a stage's graph into one shard's. The weights' cuts spread forward from node to node, by the rules of rules.h.
// Where a node needs a tensor in another cut than it has, the shards gather it and each takes its new part. So any
// choice of cuts is right, and a good one is only faster.
//
// Every pass before this one sees the same graph on all shards. Those after it keep the order of the messages.
#include <string.h>

#include "compiler/graph/alias.h"
#include "compiler/graph/clone.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/primitives.h"
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"
#include "compiler/shards/rules.h"
#include "compiler/shards/sums.h"

// What stands for a tensor of the uncut graph.
typedef struct StandIn {
    Cut cut;
    Cut wanted;    // the cut of the weight whose gradient it goes into
    Tensor *part;  // NULL until its producer has been visited
    Tensor *whole; // with the original's very strides; NULL until it is needed
    Phase phase;   // in which `whole` was made
} StandIn;

typedef struct Cutting {
    Shard shard;
    const StageWork *work;
    StandIn *stand_ins; // by tensor id
    Node *visited;      // new nodes go before it
    Node *settled;      // the last node that has its layouts, or NULL
    Nodes replaced;
} Cutting;

static Cut cut_of_weight(const Cutting *cutting, int parameter) {
    return cutting->work->compiled->parameters[parameter].cut;
}

// A gradient such as a table's comes from whole tensors, so its cut must come to it from the other end.
static void note_wanted_cuts(Cutting *cutting) {
    Builder *b = cutting->shard.b;
    FOR_NODES_REVERSED (node, b->graph) {
        if (node->op == &op_accumulate)
            cutting->stand_ins[node->inputs[0]->id].wanted =
                cut_of_weight(cutting, parameter_of_slot((int)node->outputs[0]->address.slot));
        Cut wanted = cutting->stand_ins[node->outputs[0]->id].wanted;
        if (cut_is_whole(wanted) || node_is_forward(node) || !(node->op->is_view || node->op == &op_map)) continue;
        Cut *cuts = SCRATCH_NEW(b, Cut, node->input_count + node->output_count);
        if (!spread_cut(node, node->input_count, wanted, cuts)) continue;
        for (int i = 0; i < node->input_count; i++) cutting->stand_ins[node->inputs[i]->id].wanted = cuts[i];
    }
}

// Gives the nodes that were emitted since the last call their layouts.
static void settle_new_nodes(Cutting *cutting) {
    Builder *b = cutting->shard.b;
    Builder saved = *b;
    Node *node = cutting->settled ? cutting->settled->next : b->graph->first;
    for (; node != cutting->visited; node = node->next) settle_layout(b, node);
    *b = saved;
    cutting->settled = cutting->visited->previous;
}

static Tensor *laid_out_as(Cutting *cutting, Tensor *x, const Tensor *original) {
    settle_new_nodes(cutting);
    if (view_equal(&x->view, &original->view)) return x;
    Tensor *copy = MAP(cutting->shard.b, COPY, x);
    copy->view = original->view;
    cutting->settled = copy->producer;
    return copy;
}

static StandIn *stand_in_for(Cutting *cutting, Tensor *tensor) {
    StandIn *stand_in = &cutting->stand_ins[tensor->id];
    if (stand_in->part) return stand_in;
    if (tensor->kind == TENSOR_VARIABLE) stand_in->cut = cut_of_weight(cutting, tensor->index);
    if (cut_is_whole(stand_in->cut)) {
        stand_in->part = stand_in->whole = tensor;
    } else {
        stand_in->part = graph_clone_tensor(tensor->graph, tensor);
        stand_in->part->name = tensor->name;
        stand_in->part->view =
            view_row_major(tensor->dtype, cut_shape(stand_in->cut, tensor->shape, cutting->shard.own));
    }
    return stand_in;
}

// A weight is gathered again in each phase, so that no frame holds it whole.
static bool has_whole(Cutting *cutting, Tensor *tensor) {
    const StandIn *stand_in = stand_in_for(cutting, tensor);
    Phase now = cutting->shard.b->origin.phase;
    if (cut_is_whole(stand_in->cut)) return true;
    return stand_in->whole &&
           (tensor_viewed(tensor)->kind == TENSOR_VARIABLE ? stand_in->phase == now : stand_in->phase <= now);
}

static void set_whole(Cutting *cutting, const Tensor *tensor, Tensor *whole) {
    cutting->stand_ins[tensor->id].whole = whole;
    cutting->stand_ins[tensor->id].phase = cutting->shard.b->origin.phase;
}

// Of a view, what it views is gathered, once for all its views.
static Tensor *whole_of(Cutting *cutting, Tensor *tensor) {
    Builder *b = cutting->shard.b;
    if (has_whole(cutting, tensor)) return cutting->stand_ins[tensor->id].whole;
    Nodes views = views_behind(b, tensor);
    int missing = 0;
    while (missing < views.count && !has_whole(cutting, views.items[missing]->outputs[0])) missing++;
    Tensor *root = tensor_viewed(tensor);
    if (missing == views.count && !has_whole(cutting, root)) {
        const StandIn *source = &cutting->stand_ins[root->id];
        set_whole(cutting, root,
                  laid_out_as(cutting, emit_whole(cutting->shard, source->part, source->cut, &root->view), root));
    }
    settle_new_nodes(cutting);
    for (int i = missing - 1; i >= 0; i--) {
        const Node *view = views.items[i];
        Clones clones = {0};
        clone_set(b, &clones, view->inputs[0], cutting->stand_ins[view->inputs[0]->id].whole);
        cutting->settled = emit_clone(b, &clones, view);
        set_whole(cutting, view->outputs[0], cutting->settled->outputs[0]);
    }
    return cutting->stand_ins[tensor->id].whole;
}

static Tensor *obtain(Cutting *cutting, Tensor *tensor, Cut cut) {
    const StandIn *stand_in = stand_in_for(cutting, tensor);
    if (cut_equal(stand_in->cut, cut)) return stand_in->part;
    Tensor *whole = whole_of(cutting, tensor);
    return cut_is_whole(cut) ? whole : emit_part(cutting->shard, whole, cut);
}

// The node stays, and reads the stand-ins.
static void keep_whole(Node *node, Tensor *const *inputs) {
    for (int i = 0; i < node_read_count(node); i++) {
        if (inputs[i] == node->inputs[i]) continue;
        if (node->outputs[0]->base == node->inputs[i]) node->outputs[0]->base = inputs[i];
        node_set_input(node, i, inputs[i]);
    }
}

// A reduction sums in the order of its input's memory, so that must be the original's.
static Node *emit_smaller(Cutting *cutting, const Node *node, Tensor *const *parts, const Cut *cuts) {
    Builder *b = cutting->shard.b;
    void *params = arena_allocate(b->scratch, node->params_size);
    if (node->params_size) memcpy(params, node->params, node->params_size);
    fit_params(node, cuts, cutting->shard.own, params);
    settle_new_nodes(cutting);
    Node *smaller = emit_node(b, node->op, parts, node->input_count, node->output_count, params, node->params_size);
    smaller->origin = node->origin;
    Builder saved = *b;
    builder_stand_before(b, smaller);
    for (int i = 0; i < node->input_count && !strcmp(node->op->name, "Reduce"); i++)
        arrange_input(b, smaller, i, view_order(&node->inputs[i]->view));
    settle_layout(b, smaller);
    *b = saved;
    for (int i = 0; i < node->output_count; i++) {
        Tensor *output = smaller->outputs[i];
        const Tensor *original = node->outputs[i];
        if (node->op == &op_map || !strcmp(node->op->name, "Assemble"))
            arrange_output(smaller, i, view_order(&original->view));
        output->name = original->name;
        output->external = original->external;
        output->address = original->address;
    }
    cutting->settled = smaller;
    return smaller;
}

static void replace(Cutting *cutting, Node *node, Tensor *const *parts, const Cut *cuts) {
    Builder *b = cutting->shard.b;
    Tensor **outputs = SCRATCH_NEW(b, Tensor *, node->output_count);
    b->guard = node->guarded ? parts[node->input_count] : NULL;
    double *waiting = &cutting->work->stage->seconds[node->origin.phase];
    if (!emit_cut_sum(cutting->shard, node, parts, cuts, outputs, waiting))
        outputs = emit_smaller(cutting, node, parts, cuts)->outputs;
    for (int i = 0; i < node->output_count; i++) {
        StandIn *stand_in = &cutting->stand_ins[node->outputs[i]->id];
        stand_in->cut = cuts[node->input_count + i];
        stand_in->part = outputs[i];
        if (cut_is_whole(stand_in->cut))
            stand_in->part = stand_in->whole = laid_out_as(cutting, outputs[i], node->outputs[i]);
    }
    LIST_PUSH(b->scratch, cutting->replaced, node);
}

static void choose_cuts(Cutting *cutting, const Node *node, Cut *cuts) {
    Builder *b = cutting->shard.b;
    if (node->op == &op_accumulate) {
        cuts[0] = cuts[node->input_count] =
            cut_of_weight(cutting, parameter_of_slot((int)node->outputs[0]->address.slot));
        return;
    }
    Cut *given = SCRATCH_NEW(b, Cut, node->input_count);
    for (int i = 0; i < node->input_count; i++) given[i] = stand_in_for(cutting, node->inputs[i])->cut;
    choose_node_cuts(b, node, given, node->op->is_view ? (Cut){0} : cutting->stand_ins[node->outputs[0]->id].wanted,
                     cuts);
}

static void visit(Cutting *cutting, Node *node) {
    Builder *b = cutting->shard.b;
    cutting->visited = b->before = node;
    cutting->settled = node->previous;
    b->origin = node->origin;
    b->origin.priority = PRIORITY_NORMAL;
    b->guard = NULL;
    Cut *cuts = SCRATCH_NEW(b, Cut, node_operand_count(node));
    choose_cuts(cutting, node, cuts);
    Tensor **parts = SCRATCH_NEW(b, Tensor *, node_read_count(node));
    for (int i = 0; i < node_read_count(node); i++)
        parts[i] = obtain(cutting, node->inputs[i], i < node->input_count ? cuts[i] : (Cut){0});
    if (cut_is_whole(cuts[node->input_count]) && !cuts_a_sum(node, cuts))
        keep_whole(node, parts);
    else
        replace(cutting, node, parts, cuts);
    settle_new_nodes(cutting);
}

void cut_stage(Builder *b, void *stage_work) {
    const StageWork *work = stage_work;
    if (work->compiled->shards <= 1) return;
    Cutting cutting = {.shard = {b, work->options.shard, work->compiled->shards},
                       .work = work,
                       .stand_ins = SCRATCH_NEW(b, StandIn, b->graph->tensors.count)};
    note_wanted_cuts(&cutting);
    FOR_NODES (node, b->graph) visit(&cutting, node);
    for (int i = cutting.replaced.count - 1; i >= 0; i--) graph_remove_node(b->graph, cutting.replaced.items[i]);
    remove_dead_nodes(b, NULL);
}
