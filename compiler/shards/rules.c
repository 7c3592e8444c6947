#include "compiler/shards/rules.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/ops/primitives.h"
#include "runtime/kernels/arithmetic.h"
#include "runtime/kernels/conv.h"
#include "runtime/kernels/lookup.h"
#include "runtime/kernels/winograd.h"

// Most roles are numbered as the output's axes are.
enum { UNCUT = -1, SUMMED = MAX_RANK };

typedef struct Place {
    const Node *node;
    int operand, axis;
} Place;

static int rank_at(Place at) { return (int)node_operand(at.node, at.operand)->shape.rank; }
static int64_t length_at(Place at) { return node_operand(at.node, at.operand)->shape.dims[at.axis]; }
static bool is_output(Place at) { return at.operand >= at.node->input_count; }

static int own_axis(Place at) { return at.axis; }

static int broadcasting(Place at) {
    Shape output = at.node->outputs[0]->shape;
    int axis = at.axis + (int)output.rank - rank_at(at);
    return length_at(at) == output.dims[axis] ? axis : UNCUT;
}

static int transposing(Place at) {
    return is_output(at) ? ((const AxisOrder *)at.node->params)->axes[at.axis] : at.axis;
}

static int reducing(Place at) { return ((const ReduceParams *)at.node->params)->axes >> at.axis & 1 ? UNCUT : at.axis; }

// Every axis but the last of the first input, in operands that have them all.
static int by_rows(Place at) {
    int64_t rank = at.node->inputs[0]->shape.rank;
    return rank_at(at) == rank && at.axis < rank - 1 ? at.axis : UNCUT;
}

static int by_heads(Place at) { return at.axis < rank_at(at) - 2 ? at.axis : UNCUT; }
static int by_channels(Place at) { return at.axis == 1 ? 1 : UNCUT; }

static int multiplying(Place at) {
    int last = rank_at(at) - 1;
    bool is_summed = (at.operand == MATMUL_A && at.axis == last) || (at.operand == MATMUL_B && at.axis == last - 1);
    if (!is_summed) return at.axis;
    return at.node->op == &op_matmul ? SUMMED : UNCUT;
}

// `table` and `indices` are those operands' numbers. The third has the indices' axes in place of the table's one.
static int looking_up(Place at, int table, int indices) {
    int axis = (int)((const LookupParams *)at.node->params)->axis;
    int index_axes = (int)at.node->inputs[indices]->shape.rank;
    if (at.operand == indices) return UNCUT;
    if (at.operand == table) return at.axis == axis ? SUMMED : at.axis;
    if (at.axis < axis) return at.axis;
    return at.axis < axis + index_axes ? UNCUT : at.axis - index_axes + 1;
}

static int gathering(Place at) { return looking_up(at, GATHER_TABLE, GATHER_INDICES); }
static int scattering(Place at) { return looking_up(at, SCATTER_ADD_TABLE, SCATTER_ADD_INDICES); }

static const Tensor *logits_of(const Node *node) {
    return node->inputs[node->op == &op_cross_entropy ? CROSS_ENTROPY_LOGITS : CROSS_ENTROPY_GRADIENT_LOGITS];
}

// The loader has checked the labels of the job's own loss, which the shards then need not.
static int scoring(Place at) {
    const Node *node = at.node;
    bool is_classes = rank_at(at) == logits_of(node)->shape.rank && at.axis == rank_at(at) - 1;
    return is_classes && node->origin.role == NODE_OF_LOSS ? SUMMED : UNCUT;
}

// A chain goes through the channels once for each tap, so only those of the result can be cut.
enum { FILTERS, CHANNELS };
typedef struct ConvOperands {
    int x, w, y;
} ConvOperands;

static bool is_depthwise(const ConvParams *conv) { return conv->channels == 1 && conv->filters == 1; }

static int convolving(Place at, ConvOperands operands, int kept) {
    const ConvParams *conv = at.node->params;
    if (is_depthwise(conv)) return at.axis == (at.operand == operands.w ? 0 : 1) ? FILTERS : UNCUT;
    if (conv->groups > 1) return UNCUT;
    int role = UNCUT;
    if (at.operand == operands.w && at.axis < 2) role = at.axis == 0 ? FILTERS : CHANNELS;
    if (at.operand != operands.w && at.axis == 1) role = at.operand == operands.y ? FILTERS : CHANNELS;
    return role == kept || kept == UNCUT ? role : UNCUT;
}

static const ConvOperands FORWARD = {CONV_X, CONV_W, CONV_Y};
static const ConvOperands INPUT_GRADIENT = {CONV_INPUT_GRADIENT_DX, CONV_INPUT_GRADIENT_W, CONV_INPUT_GRADIENT_DY};
static const ConvOperands WEIGHT_GRADIENT = {CONV_WEIGHT_GRADIENT_X, CONV_WEIGHT_GRADIENT_DW, CONV_WEIGHT_GRADIENT_DY};

static int conv_forward(Place at) { return convolving(at, FORWARD, FILTERS); }
static int conv_input_gradient(Place at) { return convolving(at, INPUT_GRADIENT, CHANNELS); }
static int conv_weight_gradient(Place at) { return convolving(at, WEIGHT_GRADIENT, UNCUT); }

static bool conv_allows(const Node *node, Cut cut) {
    const ConvParams *conv = node->params;
    return conv->algorithm != CONV_WINOGRAD || cut_entries(cut, cut.shards - 1).count >= WINOGRAD_FEWEST_CHANNELS;
}

// Along their own axis, slices and pieces must be whole periods.
static bool slice_allows(const Node *node, Cut cut) {
    const SliceParams *slice = node->params;
    return slice->axis != cut.axis || (slice->step == 1 && slice->start % cut.period == 0);
}

static bool assemble_allows(const Node *node, Cut cut) {
    const AssembleParams *params = node->params;
    if (params->axis != cut.axis) return true;
    for (int i = 0; i < node->input_count; i++)
        if (params->starts[i] % cut.period) return false;
    return params->stride == 1;
}

// A blocked sum can be cut only between its blocks.
static bool score_allows(const Node *node, Cut cut) {
    return cut.period == tensor_dim(logits_of(node), -1) && cut.unit % SUM_BLOCK == 0;
}

static Shape part_of(const Node *node, const Cut *cuts, int operand, int shard) {
    return cut_shape(cuts[operand], node_operand(node, operand)->shape, shard);
}

static void fit_shape(const Node *node, const Cut *cuts, int shard, void *params) {
    *(Shape *)params = part_of(node, cuts, node->input_count, shard);
}

// A number of entries that is whole periods, as a shard has them.
static int64_t entries_of_part(Cut cut, int64_t entries, int shard) {
    return entries / cut.period * cut_entries(cut, shard).count;
}

static void fit_slice(const Node *node, const Cut *cuts, int shard, void *params) {
    (void)node;
    SliceParams *slice = params;
    if (slice->axis != cuts->axis) return;
    slice->start = entries_of_part(*cuts, slice->start, shard);
    slice->count = entries_of_part(*cuts, slice->count, shard);
}

static void fit_assemble(const Node *node, const Cut *cuts, int shard, void *params) {
    AssembleParams *assemble = params;
    if (assemble->axis != cuts->axis) return;
    assemble->size = entries_of_part(*cuts, assemble->size, shard);
    for (int i = 0; i < node->input_count; i++)
        assemble->starts[i] = entries_of_part(*cuts, assemble->starts[i], shard);
}

static void fit_conv(ConvParams *conv, Shape weights) {
    if (is_depthwise(conv)) {
        conv->groups = weights.dims[0];
    } else {
        conv->filters = weights.dims[0];
        conv->channels = weights.dims[1];
    }
}

static void fit_conv_with_weights(const Node *node, const Cut *cuts, int shard, void *params) {
    fit_conv(params, part_of(node, cuts, CONV_W, shard));
}

static void fit_weight_gradient(const Node *node, const Cut *cuts, int shard, void *params) {
    fit_conv(params, part_of(node, cuts, CONV_WEIGHT_GRADIENT_DW, shard));
}

typedef struct Rule {
    const char *op;
    int (*role)(Place at); // NULL for a reshape
    bool (*allows)(const Node *node, Cut cut);
    void (*fit)(const Node *node, const Cut *cuts, int shard, void *params);
} Rule;

static const Rule rules[] = {
    {"Assemble", own_axis, assemble_allows, fit_assemble},
    {"Attention", by_heads},
    {"AttentionGradient", by_heads},
    {"Conv", conv_forward, conv_allows, fit_conv_with_weights},
    {"ConvInputGradient", conv_input_gradient, conv_allows, fit_conv_with_weights},
    {"ConvWeightGradient", conv_weight_gradient, conv_allows, fit_weight_gradient},
    {"CrossEntropy", scoring, score_allows},
    {"CrossEntropyGradient", scoring, score_allows},
    {"CumSum", by_rows},
    {"Expand", broadcasting, .fit = fit_shape},
    {"Gather", gathering},
    {"LayerNorm", by_rows},
    {"Levels", own_axis},
    {"Map", broadcasting},
    {"MatMul", multiplying},
    {"MatMulBf16", multiplying},
    {"MatMulOnward", multiplying},
    {"MaxPool", by_channels},
    {"MaxPoolGradient", by_channels},
    {"Reduce", reducing},
    {"Reshape", .fit = fit_shape},
    {"Rounded", own_axis},
    {"ScatterAdd", scattering},
    {"SharedWeight", own_axis},
    {"Slice", own_axis, slice_allows, fit_slice},
    {"Softmax", by_rows},
    {"StopGradient", .fit = fit_shape},
    {"SumPool", by_channels},
    {"SumPoolGradient", by_channels},
    {"TopK", by_rows},
    {"Transpose", transposing},
};

static int by_name(const void *name, const void *rule) { return strcmp(name, ((const Rule *)rule)->op); }
static const Rule *rule_of(const Node *node) {
    return bsearch(node->op->name, rules, COUNT_OF(rules), sizeof *rules, by_name);
}

static bool spread_by_role(const Rule *rule, const Node *node, int role, Cut cut, Cut *cuts) {
    for (int operand = 0; operand < node->input_count + node->output_count; operand++) {
        cuts[operand] = (Cut){0};
        for (Place at = {node, operand}; at.axis < rank_at(at); at.axis++) {
            if (rule->role(at) != role) continue;
            if (length_at(at) % cut.period) return false;
            cuts[operand] = cut_on_axis(cut, at.axis);
        }
    }
    return true;
}

// A chain passes through all the shards once for each period.
static bool may_cut_sum(const Node *node, int operand, Cut cut) {
    enum { MOST_ROUNDS = 4 };
    int64_t periods = tensor_dim(node_operand(node, operand), cut.axis) / cut.period;
    return periods <= (node->op == &op_matmul ? MOST_ROUNDS : 1);
}

bool spread_cut(const Node *node, int operand, Cut cut, Cut *cuts) {
    const Rule *rule = rule_of(node);
    if (!rule) return false;
    for (int i = 0; i < node->input_count + node->output_count; i++) // joining parts takes one more axis
        if (!tensor_count(node_operand(node, i)) || node_operand(node, i)->shape.rank == MAX_RANK) return false;
    if (!rule->role) {
        cuts[operand] = cut;
        return cut_reshape(cut, node_operand(node, operand)->shape, node_operand(node, 1 - operand)->shape,
                           &cuts[1 - operand]);
    }
    int role = rule->role((Place){node, operand, cut.axis});
    if (role == UNCUT || (role == SUMMED && !may_cut_sum(node, operand, cut))) return false;
    return (!rule->allows || rule->allows(node, cut)) && spread_by_role(rule, node, role, cut, cuts);
}

void fit_params(const Node *node, const Cut *cuts, int shard, void *params) {
    const Rule *rule = rule_of(node);
    if (rule && rule->fit) rule->fit(node, cuts, shard, params);
}

bool cuts_a_sum(const Node *node, const Cut *cuts) {
    for (int i = 0; i < node->input_count; i++)
        if (!cut_is_whole(cuts[i])) return cut_is_whole(cuts[node->input_count]);
    return false;
}

Cut usual_cut(int64_t axis, int64_t period, int shards) {
    enum { VECTOR = 16, MANY_CLASSES = 16 * SUM_BLOCK };
    static const int64_t units[] = {SUM_BLOCK, VECTOR, 1};
    return cut_evenly(axis, period, shards, period >= MANY_CLASSES || period % SUM_BLOCK == 0 ? units : units + 1);
}

Cut usual_output_cut(const Node *node, int shards) {
    const Rule *rule = rule_of(node);
    const Tensor *y = node->outputs[0];
    if (rule && rule->role == multiplying) return usual_cut(y->shape.rank - 1, tensor_dim(y, -1), shards);
    if (rule && rule->fit == fit_conv_with_weights) return usual_cut(1, tensor_dim(y, 1), shards);
    return (Cut){0};
}

typedef struct Choice {
    const Node *node;
    const Cut *given;
    Cut wanted, *trial, *best;
    double least_cost;
} Choice;

// In elements that each shard receives, roughly. Taking a part of a whole tensor is free.
static double cost_of_trial(const Choice *choice) {
    const Node *node = choice->node;
    double cost = 0, result = (double)tensor_count(node->outputs[0]);
    for (int i = 0; i < node->input_count; i++)
        if (!cut_is_whole(choice->given[i]) && !cut_equal(choice->given[i], choice->trial[i]))
            cost += (double)tensor_count(node->inputs[i]);
    if (cuts_a_sum(node, choice->trial)) return cost + 2 * result;
    return cut_is_whole(choice->wanted) || cut_equal(choice->wanted, choice->trial[node->input_count]) ? cost
                                                                                                       : cost + result;
}

static void consider(Choice *choice, int operand, Cut cut) {
    const Node *node = choice->node;
    if (cut_is_whole(cut) || !spread_cut(node, operand, cut, choice->trial)) return;
    double cost = cost_of_trial(choice);
    if (cost >= choice->least_cost) return;
    choice->least_cost = cost;
    memcpy(choice->best, choice->trial, (size_t)(node->input_count + node->output_count) * sizeof(Cut));
}

void choose_node_cuts(Builder *b, const Node *node, const Cut *given, Cut wanted, Cut *cuts) {
    int count = node->input_count + node->output_count, shards = wanted.shards;
    memset(cuts, 0, (size_t)count * sizeof *cuts);
    for (int i = 0; i < node->input_count; i++) shards = max_int(shards, given[i].shards);
    if (!shards) return;
    Choice choice = {node, given, wanted, SCRATCH_NEW(b, Cut, count), cuts, INFINITY};
    consider(&choice, node->input_count, wanted);
    for (int i = 0; i < node->input_count; i++)
        if (i == 0 || !cut_equal(given[i], given[i - 1])) consider(&choice, i, given[i]);
    if (isinf(choice.least_cost)) consider(&choice, node->input_count, usual_output_cut(node, shards));
}
