// Chooses how each weight is cut among the shards. All other cuts follow from these, in cut_stage.c.
//
// Attention goes first: a cut by heads is traced back from its queries, keys and values to the weights that make them.
// Then the forward pass is walked in order. A weight that meets a cut tensor is cut to match, and a large one that
// meets none starts a cut of its own. So two products in a row are cut by columns and then by rows, as in Megatron-LM
// (Shoeybi and others, 2019), and only the second sends anything.
#include <string.h>

#include "compiler/graph/alias.h"
#include "compiler/ops/primitives.h"
#include "compiler/passes/passes.h"
#include "compiler/shards/rules.h"
#include "runtime/kernels/lookup.h"

typedef struct Cutting {
    Builder *b;
    const Placement *placement;
    ParameterUse *uses;
    bool *is_settled; // by parameter
    Cut *cuts;        // by the id of a tensor that is no view
} Cutting;

static bool is_open_weight(const Cutting *work, Tensor *tensor) {
    const Tensor *root = tensor_viewed(tensor);
    return root->kind == TENSOR_VARIABLE && !work->is_settled[root->index];
}

static void settle(Cutting *work, const Tensor *weight, Cut cut) {
    work->is_settled[weight->index] = true;
    work->uses[weight->index].cut = work->cuts[weight->id] = cut;
}

// A view that the cut does not pass through sees the whole tensor.
static Cut present_cut(Cutting *work, Tensor *tensor) {
    Cut cuts[2] = {work->cuts[tensor_viewed(tensor)->id]};
    if (cut_is_whole(cuts[0])) return cuts[0];
    Nodes views = views_behind(work->b, tensor);
    for (int i = views.count - 1; i >= 0; i--) {
        if (!spread_cut(views.items[i], 0, cuts[0], cuts)) return (Cut){0};
        cuts[0] = cuts[1];
    }
    return cuts[0];
}

// ---- Tracing a cut back to the weights.

typedef struct Demand {
    Tensor *tensor;
    Cut cut;
} Demand;
typedef LIST(Demand) Demands;

static void add_demand(Builder *b, Demands *demands, Demand demand) {
    for (int i = 0; i < demands->count; i++)
        if (demands->items[i].tensor == demand.tensor) return;
    if (!cut_is_whole(demand.cut)) LIST_PUSH(b->scratch, *demands, demand);
}

// Cuts the weights so that the tensors come out as demanded, if that needs nothing to be sent and reaches a weight.
static bool trace_back(Cutting *work, Demands demands) {
    enum { FURTHEST = 256 };
    bool reaches_weight = false;
    for (int i = 0; i < demands.count; i++) {
        Demand demand = demands.items[i];
        const Node *node = demand.tensor->producer;
        reaches_weight |= !node && is_open_weight(work, demand.tensor);
        if (!node) continue;
        Cut *cuts = SCRATCH_NEW(work->b, Cut, node->input_count + node->output_count);
        if (i == FURTHEST || !spread_cut(node, node->input_count, demand.cut, cuts)) return false;
        for (int j = 0; j < node->input_count; j++) add_demand(work->b, &demands, (Demand){node->inputs[j], cuts[j]});
    }
    for (int i = 0; i < demands.count && reaches_weight; i++) {
        Demand demand = demands.items[i];
        if (!demand.tensor->producer && is_open_weight(work, demand.tensor)) settle(work, demand.tensor, demand.cut);
    }
    return reaches_weight;
}

static bool trace_heads(Cutting *work, const Node *attention, Cut cut) {
    Demands demands = {0};
    for (int i = ATTENTION_QUERY; i <= ATTENTION_VALUE; i++)
        add_demand(work->b, &demands, (Demand){attention->inputs[i], cut});
    return trace_back(work, demands);
}

// Heads that share their keys must stay together, so larger units are tried in turn. The axis may also hold the heads
// of several samples.
static void cut_by_heads(Cutting *work, const Node *attention) {
    enum { MOST_HEADS = 256 };
    Shape shape = attention->inputs[ATTENTION_QUERY]->shape;
    int shards = work->placement->shards;
    for (int axis = (int)shape.rank - 3; axis >= 0; axis--) {
        for (int64_t heads = min64(shape.dims[axis], MOST_HEADS); heads >= shards; heads--) {
            if (shape.dims[axis] % heads) continue;
            for (int64_t unit = 1; unit * shards <= heads; unit++)
                if (heads % unit == 0 && trace_heads(work, attention, (Cut){axis, shards, heads, unit})) return;
        }
    }
}

// ---- The walk through the forward pass.

static const Node *only_forward_reader(const Tensor *tensor) {
    const Node *reader = NULL;
    for (int i = 0; i < tensor->uses.count; i++) {
        if (!node_is_forward(tensor->uses.items[i].node)) continue;
        if (reader) return NULL;
        reader = tensor->uses.items[i].node;
    }
    return reader;
}

// A product may stand for several, such as a gate and its value. Then its result is soon sliced into equal parts, and
// this is their width.
static int64_t width_of_pieces(const Node *product) {
    enum { FURTHEST = 4 };
    const Tensor *y = product->outputs[0];
    const int64_t width = tensor_dim(y, -1);
    for (int i = 0; i < FURTHEST && only_forward_reader(y); i++) y = only_forward_reader(y)->outputs[0];
    for (int i = 0; i < y->uses.count; i++) {
        const Node *reader = y->uses.items[i].node;
        if (strcmp(reader->op->name, "Slice") != 0 || tensor_dim(y, -1) != width) continue;
        const SliceParams *slice = reader->params;
        if (slice->axis == y->shape.rank - 1 && slice->count && width % slice->count == 0) return slice->count;
    }
    return width;
}

// Leaves the cuts alone unless the node has a large weight that is still open.
static void start_cut(Cutting *work, const Node *node, Cut *cuts) {
    const int shards = work->placement->shards;
    int weight = node->op == &op_gather ? GATHER_TABLE : 1, operand = node->input_count;
    if (weight >= node->input_count || !is_open_weight(work, node->inputs[weight])) return;
    Cut cut = usual_output_cut(node, shards);
    if (node->op == &op_gather) {
        const LookupParams *lookup = node->params;
        cut = usual_cut(lookup->axis, lookup->size, shards);
        operand = GATHER_TABLE;
    } else if (node->op == &op_matmul) {
        cut = usual_cut(cut.axis, width_of_pieces(node), shards);
    }
    if (cut_is_whole(cut) || cut.period < work->placement->narrowest_cut) return;
    Cut *trial = SCRATCH_NEW(work->b, Cut, node->input_count + node->output_count);
    if (spread_cut(node, operand, cut, trial))
        memcpy(cuts, trial, (size_t)(node->input_count + node->output_count) * sizeof *cuts);
}

// Each of its weights is settled here, cut or not.
static void visit(Cutting *work, const Node *node) {
    Cut *given = SCRATCH_NEW(work->b, Cut, node->input_count);
    Cut *cuts = SCRATCH_NEW(work->b, Cut, node->input_count + node->output_count);
    for (int i = 0; i < node->input_count; i++) given[i] = present_cut(work, node->inputs[i]);
    choose_node_cuts(work->b, node, given, (Cut){0}, cuts);
    if (cut_is_whole(cuts[node->input_count]) && !cuts_a_sum(node, cuts)) start_cut(work, node, cuts);
    for (int i = 0; i < node->input_count; i++) {
        if (!is_open_weight(work, node->inputs[i])) continue;
        Demands demands = {0};
        add_demand(work->b, &demands, (Demand){node->inputs[i], cuts[i]});
        if (!trace_back(work, demands)) settle(work, tensor_viewed(node->inputs[i]), (Cut){0});
    }
    for (int i = 0; i < node->output_count; i++) work->cuts[node->outputs[i]->id] = cuts[node->input_count + i];
}

void cut_weights(Builder *b, void *place_work) {
    const PlaceWork *place = place_work;
    const Placement *placement = place->placement;
    Compiled *compiled = place->compiled;
    const int count = compiled->model->parameters.count;
    if (placement->shards <= 1) return;
    if (placement->like) {
        for (int i = 0; i < count; i++) compiled->parameters[i].cut = placement->like->parameters[i].cut;
        return;
    }
    Cutting work = {b, placement, compiled->parameters, SCRATCH_NEW(b, bool, count),
                    SCRATCH_NEW(b, Cut, b->graph->tensors.count)};
    for (int i = 0; i < count; i++) work.is_settled[i] = placement->stays_whole && placement->stays_whole[i];
    for (int i = 0; i < compiled->results.count; i++) // the host moves these
        if (compiled->results.items[i].kind == RESULT_STATISTIC)
            work.is_settled[compiled->results.items[i].index] = true;
    FOR_NODES (node, b->graph)
        if (!strcmp(node->op->name, "Attention")) cut_by_heads(&work, node);
    FOR_NODES (node, b->graph)
        if (node_does_forward_work(node)) visit(&work, node);
}
