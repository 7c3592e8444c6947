#include "compiler/analysis/sample_flow.h"

#include <string.h>

#include "compiler/ops/elementwise.h"
#include "compiler/ops/primitives.h"
#include "runtime/kernels/lookup.h"

// One input of a node, whose elements each belong to one sample, on its way to one output.
typedef struct Passage {
    Builder *b;
    const Node *node;
    const SampleFlow *inputs;
    int slot;
    const Tensor *input, *output;
    int64_t samples;
    // Entry i of the input's `axis` belongs to sample (i / repeat) % samples.
    int64_t axis, repeat;
} Passage;

static const SampleFlow UNKNOWN = {.dependence = ON_UNKNOWN};

static SampleFlow mixed_by(const Node *node) { return (SampleFlow){.dependence = ON_SEVERAL, .cause = node}; }
static SampleFlow summed_by(const Node *node) { return (SampleFlow){.dependence = ON_THEIR_SUM, .cause = node}; }

static int64_t elements_after(const Tensor *tensor, int64_t axis) {
    return shape_span(tensor->shape, axis + 1, tensor->shape.rank);
}

static SampleFlow along(const Tensor *tensor, int64_t axis, int64_t repeat) {
    return (SampleFlow){.dependence = ON_ONE_SAMPLE, .run = repeat * elements_after(tensor, axis)};
}

static SampleFlow to_axis(const Passage *p, int64_t axis) { return along(p->output, axis, p->repeat); }
static int64_t owner_of(const Passage *p, int64_t entry) { return entry / p->repeat % p->samples; }
static SampleFlow picked_at(const Passage *p, int64_t entry) {
    return (SampleFlow){.dependence = ON_PICKED_SAMPLE, .picked = owner_of(p, entry)};
}

static bool is_last_axis(const Passage *p) { return p->axis == p->input->shape.rank - 1; }
// Whether the axis is the samples and nothing else, so that what is done along it is surely done across samples.
static bool is_plain_axis(const Passage *p) { return tensor_dim(p->input, p->axis) == p->samples; }

// False where a reshape has spread the samples over two axes.
static bool find_axis(Passage *p, int64_t run) {
    for (p->axis = 0; p->axis < p->input->shape.rank; p->axis++) {
        int64_t stride = elements_after(p->input, p->axis);
        if (run % stride) continue;
        p->repeat = run / stride;
        if (tensor_dim(p->input, p->axis) % (p->repeat * p->samples) == 0) return true;
    }
    return false;
}

// ---- One rule for each kind of primitive.

static SampleFlow through_broadcast(const Passage *p) {
    return to_axis(p, p->axis + p->output->shape.rank - p->input->shape.rank);
}

static SampleFlow through_transpose(const Passage *p) {
    const AxisOrder *from = p->node->params;
    int64_t axis = 0;
    while (from->axes[axis] != p->axis) axis++;
    return to_axis(p, axis);
}

// A kernel that works on each row, which is a run along the last axis, by itself.
static SampleFlow through_rows(const Passage *p) {
    if (p->slot > 0) return UNKNOWN;
    return is_last_axis(p) ? mixed_by(p->node) : to_axis(p, p->axis);
}

static SampleFlow through_cross_entropy(const Passage *p) {
    bool is_labels = p->slot == 1;
    return is_labels ? to_axis(p, p->axis) : through_rows(p);
}

// Images are [batch, channels, ...]. Grouped convolutions can keep channels apart, so nothing is claimed of those.
static SampleFlow through_windows(const Passage *p) {
    if (p->slot > 0 || p->axis == 1) return UNKNOWN;
    return p->axis == 0 ? to_axis(p, 0) : mixed_by(p->node);
}

static SampleFlow through_attention(const Passage *p) {
    enum { QUERIES, KEYS, VALUES };
    int64_t positions = p->input->shape.rank - 2;
    if (p->axis < positions || (p->axis == positions && p->slot == QUERIES)) return to_axis(p, p->axis);
    bool attends_across = p->axis == positions && (p->slot == KEYS || p->slot == VALUES);
    return attends_across && is_plain_axis(p) ? mixed_by(p->node) : UNKNOWN;
}

static SampleFlow through_matmul(const Passage *p) {
    int64_t rank = p->input->shape.rank, summed_axis = p->slot == 0 ? rank - 1 : rank - 2;
    return p->axis == summed_axis ? summed_by(p->node) : to_axis(p, p->axis);
}

static SampleFlow through_reduce(const Passage *p) {
    const ReduceParams *params = p->node->params;
    if (!(params->axes >> p->axis & 1)) return to_axis(p, p->axis);
    if (params->kind == REDUCE_SUM) return summed_by(p->node);
    // BatchNorm mixes samples on purpose, and is judged apart.
    if (params->kind == REDUCE_MOMENTS) return (SampleFlow){.dependence = ON_NO_SAMPLE};
    // `any` and `all` over a batch mostly choose between two ways to the same result.
    return p->input->dtype == DTYPE_F32 ? mixed_by(p->node) : UNKNOWN;
}

static SampleFlow through_slice(const Passage *p) {
    const SliceParams *slice = p->node->params;
    if (slice->axis != p->axis) return to_axis(p, p->axis);
    int64_t round = p->repeat * p->samples; // entries until the first sample comes again
    bool takes_alike = slice->step > 0 && p->repeat % slice->step == 0 && slice->start % round < slice->step &&
                       slice->count * slice->step % round == 0;
    if (takes_alike) return along(p->output, p->axis, p->repeat / slice->step);
    // A loop over the samples takes them one by one, and need not mix them.
    int64_t last = slice->start + (slice->count - 1) * slice->step;
    if (slice->start / p->repeat == last / p->repeat) return picked_at(p, last);
    return is_plain_axis(p) ? mixed_by(p->node) : UNKNOWN;
}

static SampleFlow through_assemble(const Passage *p) {
    const AssembleParams *whole = p->node->params;
    if (whole->axis != p->axis) return to_axis(p, p->axis);
    int64_t round = p->repeat * p->samples;
    bool stays_in_turn = whole->stride == 1 && whole->starts[p->slot] % round == 0 && whole->size % round == 0;
    return stays_in_turn ? to_axis(p, p->axis) : UNKNOWN;
}

// Constant indices keep the samples apart if the entries that they pick come sample by sample again.
static SampleFlow through_known_indices(const Passage *p, Tensor *indices) {
    int64_t count = tensor_count(indices), size = tensor_dim(p->input, p->axis), run = count;
    const int64_t *picked = builder_value(p->b, indices, "the indices");
    if (count == 1) return picked_at(p, (picked[0] + size) % size);
    bool is_in_turn = true;
    for (int64_t i = 0; i < count && is_in_turn; i++) {
        int64_t owner = owner_of(p, (picked[i] + size) % size);
        if (owner != 0 && i > 0 && i < run) run = i;
        is_in_turn = owner == i / run % p->samples;
    }
    if (is_in_turn && count % (run * p->samples) == 0)
        return (SampleFlow){.dependence = ON_ONE_SAMPLE, .run = run * elements_after(p->input, p->axis)};
    return is_plain_axis(p) ? mixed_by(p->node) : UNKNOWN;
}

static SampleFlow through_gather(const Passage *p) {
    enum { TABLE, INDICES };
    int64_t gathered = ((const LookupParams *)p->node->params)->axis;
    Tensor *indices = p->node->inputs[INDICES];
    if (p->slot == INDICES) return to_axis(p, gathered + p->axis);
    if (p->axis < gathered) return to_axis(p, p->axis);
    if (p->axis > gathered) return to_axis(p, p->axis + indices->shape.rank - 1);
    if (indices->known) return through_known_indices(p, indices);
    // Indices that come with the samples are taken to point at their own sample, as GatherElements' do.
    return p->inputs[INDICES].dependence == ON_ONE_SAMPLE ? (SampleFlow){.dependence = ON_NO_SAMPLE} : UNKNOWN;
}

typedef struct Rule {
    const char *primitive;
    SampleFlow (*follow)(const Passage *p); // NULL where elements keep their row-major places
    bool is_linear;                         // so it turns a sum over the samples into another
} Rule;

// A primitive that is not listed loses track of the samples.
static const Rule rules[] = {
    {"Assemble", through_assemble, .is_linear = true},
    {"Attention", through_attention},
    {"Conv", through_windows},
    {"ConvInputGradient", through_windows},
    {"CrossEntropy", through_cross_entropy},
    {"CumSum", through_rows, .is_linear = true},
    {"Expand", through_broadcast, .is_linear = true},
    {"Gather", through_gather, .is_linear = true},
    {"LayerNorm", through_rows},
    {"Map", through_broadcast},
    {"MatMul", through_matmul},
    {"MaxPool", through_windows},
    {"Reduce", through_reduce},
    {"Reshape", .is_linear = true},
    {"SharedWeight", .is_linear = true},
    {"Slice", through_slice, .is_linear = true},
    {"Softmax", through_rows},
    {"StopGradient", .is_linear = true},
    {"SumPool", through_windows, .is_linear = true},
    {"TopK", through_rows},
    {"Transpose", through_transpose, .is_linear = true},
};

static const Rule *rule_for(const Node *node) {
    for (int i = 0; i < COUNT_OF(rules); i++)
        if (!strcmp(rules[i].primitive, node->op->name)) return &rules[i];
    return NULL;
}

// Whether the output is a linear function of that input, so that a sum of terms stays one.
static bool is_linear_in(const Rule *rule, const Node *node, int slot, const SampleFlow *inputs) {
    const Tensor *result = node->outputs[0];
    if (map_behind(result, MAP_MUL) || node->op == &op_matmul) return inputs[1 - slot].dependence == ON_NO_SAMPLE;
    if (map_behind(result, MAP_DIV)) return slot == 0;
    if (map_behind(result, MAP_WHERE)) return slot != 0;
    if (map_behind(result, MAP_COPY)) return result->dtype != DTYPE_BOOL;
    if (map_behind(result, MAP_ADD) || map_behind(result, MAP_SUB) || map_behind(result, MAP_NEG)) return true;
    if (rule->follow == through_reduce) return ((const ReduceParams *)node->params)->kind == REDUCE_SUM;
    return rule->is_linear;
}

static SampleFlow follow_input(const Rule *rule, Passage p) {
    SampleFlow flow = p.inputs[p.slot];
    if (flow.dependence == ON_NO_SAMPLE || flow.dependence >= ON_UNKNOWN) return flow;
    if (!rule || !tensor_count(p.output)) return UNKNOWN;
    if (flow.dependence == ON_PICKED_SAMPLE) return flow;
    if (flow.dependence == ON_THEIR_SUM)
        return is_linear_in(rule, p.node, p.slot, p.inputs) ? flow : mixed_by(flow.cause);
    bool keeps_places = !rule->follow || (p.node->op->is_elementwise && shape_equal(p.input->shape, p.output->shape));
    if (keeps_places) return flow;
    return find_axis(&p, flow.run) ? rule->follow(&p) : UNKNOWN;
}

// A loop over the samples adds up or stacks their results. A recurrent layer that steps along the batch adds too, and
// is found out by what it then does with the sum. A sample that meets the whole batch is mostly a row that all share,
// such as of positions.
static SampleFlow meet_picked(const Node *node, SampleFlow picked, SampleFlow other) {
    bool is_same_sample = other.dependence == ON_PICKED_SAMPLE && other.picked == picked.picked;
    if (other.dependence == ON_NO_SAMPLE || is_same_sample) return picked;
    if (other.dependence >= ON_UNKNOWN) return other;
    if (other.dependence == ON_ONE_SAMPLE) return UNKNOWN;
    const Tensor *result = node->outputs[0];
    if (map_behind(result, MAP_MUL) || node->op == &op_matmul) return mixed_by(node);
    if (!map_behind(result, MAP_ADD) && !map_behind(result, MAP_SUB)) return UNKNOWN;
    return other.dependence == ON_THEIR_SUM ? other : summed_by(node);
}

static SampleFlow meet(const Node *node, SampleFlow first, SampleFlow second) {
    if (first.dependence == ON_PICKED_SAMPLE) return meet_picked(node, first, second);
    if (second.dependence == ON_PICKED_SAMPLE) return meet_picked(node, second, first);
    SampleFlow weaker = first.dependence < second.dependence ? first : second;
    SampleFlow stronger = first.dependence < second.dependence ? second : first;
    if (weaker.dependence != ON_ONE_SAMPLE) return stronger;
    if (stronger.dependence == ON_THEIR_SUM) return mixed_by(stronger.cause);
    bool pairs_samples = stronger.dependence == ON_ONE_SAMPLE && stronger.run != weaker.run;
    return pairs_samples ? mixed_by(node) : stronger;
}

SampleFlow sample_flow_through(Builder *b, const Node *node, int output, const SampleFlow *inputs, int64_t samples) {
    const Rule *rule = rule_for(node);
    SampleFlow flow = {.dependence = ON_NO_SAMPLE};
    for (int slot = 0; slot < node->input_count; slot++) {
        if (!tensor_count(node->inputs[slot])) continue;
        Passage passage = {.b = b,
                           .node = node,
                           .inputs = inputs,
                           .slot = slot,
                           .input = node->inputs[slot],
                           .output = node->outputs[output],
                           .samples = samples};
        flow = meet(node, flow, follow_input(rule, passage));
    }
    return flow;
}
