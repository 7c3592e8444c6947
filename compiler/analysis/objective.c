#include "compiler/analysis/objective.h"

#include <math.h>
#include <string.h>

#include "compiler/analysis/sample_flow.h"
#include "compiler/compiler.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/primitives.h"
#include "compiler/ops/transfer.h"

// What is known of one tensor.
typedef struct Facts {
    SampleFlow flow;
    bool follows_from_data; // and from constants, but from no weight or random number
    double gain;            // its size, were every term that it sums or scales 1
    double gain_at_cause;   // for a sum over the samples: the gain with which it left the model's node that took it
} Facts;

typedef struct Examination {
    const GraphRequest *request;
    SampleReader reader;
    bool has_read;
    bool computes_own_loss;
    Facts *facts; // by tensor id
    Objective found;
} Examination;

static const ReduceParams *reduction_of(const Node *node) {
    return strcmp(node->op->name, "Reduce") == 0 ? node->params : NULL;
}

static void read_samples(Builder *b, Examination *e) {
    for (int i = 0; i < b->graph->tensors.count && !e->has_read; i++) {
        Tensor *stream = b->graph->tensors.items[i];
        if (!tensor_is_fed(stream) || !stream->uses.count) continue;
        void *values = BUILDER_NEW(b, char, view_bytes(&stream->view));
        builder_check(b, e->reader.read(e->reader.context, stream->index, values));
        stream->data = values;
    }
    e->has_read = true;
}

static double element(const Tensor *tensor, const void *values, int64_t index) {
    double value;
    dtype_convert(&value, DTYPE_F64, (const char *)values + index * dtype_size(tensor->dtype), tensor->dtype, 1);
    return value;
}

// Whether the node counts something that every sample has equally much of, such as labels of which none is ignored.
// Dividing by such a count is a plain mean.
static bool counts_evenly(Builder *b, Examination *e, const Node *node) {
    Tensor *terms = node->inputs[0];
    const Facts *facts = &e->facts[terms->id];
    if (!e->computes_own_loss || !reduction_of(node) || tensor_count(node->outputs[0]) != 1) return false;
    if (!facts->follows_from_data || facts->flow.dependence != ON_ONE_SAMPLE) return false;
    read_samples(b, e);
    terms->known = true;
    const void *values = builder_value(b, terms, "a count");
    terms->known = false;
    int64_t samples = e->request->samples;
    double *counts = BUILDER_NEW(b, double, samples);
    for (int64_t i = 0; i < tensor_count(terms); i++)
        counts[i / facts->flow.run % samples] += element(terms, values, i);
    for (int64_t i = 1; i < samples; i++)
        if (fabs(counts[i] - counts[0]) > 1e-5 * fabs(counts[0])) return false;
    return true;
}

// A constant factor counts with the mean size of its values. A weight or a large table counts as 1.
static double factor_of(Builder *b, const Examination *e, Tensor *tensor) {
    enum { LARGEST_FACTOR = 1 << 12 };
    if (e->facts[tensor->id].flow.dependence != ON_NO_SAMPLE) return e->facts[tensor->id].gain;
    int64_t count = tensor_count(tensor);
    if (!tensor->known || !count || count > LARGEST_FACTOR) return 1;
    const void *values = builder_value(b, tensor, "a factor");
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += fabs(element(tensor, values, i));
    return sum / (double)count;
}

static double gain_of(Builder *b, const Examination *e, const Node *node) {
    Tensor *const *x = node->inputs;
    const Tensor *y = node->outputs[0];
    const ReduceParams *reduction = reduction_of(node);
    if (reduction && reduction->kind == REDUCE_SUM)
        return e->facts[x[0]->id].gain * (double)tensor_count(x[0]) / (double)tensor_count(y);
    if (node->op == &op_matmul) return factor_of(b, e, x[0]) * factor_of(b, e, x[1]) * (double)tensor_dim(x[0], -1);
    if (map_behind(y, MAP_MUL)) return factor_of(b, e, x[0]) * factor_of(b, e, x[1]);
    if (map_behind(y, MAP_DIV)) return factor_of(b, e, x[0]) / factor_of(b, e, x[1]);
    bool adds_or_moves = node->op->is_view || map_behind(y, MAP_ADD) || map_behind(y, MAP_SUB) ||
                         map_behind(y, MAP_NEG) || map_behind(y, MAP_COPY) || map_behind(y, MAP_WHERE) ||
                         strcmp(node->op->name, "Assemble") == 0;
    if (!adds_or_moves) return 1; // a new term starts here
    double sum = 0;
    for (int i = 0; i < node->input_count; i++)
        if (x[i]->dtype != DTYPE_BOOL || node->input_count == 1) sum += e->facts[x[i]->id].gain;
    return sum > 0 ? sum : 1;
}

// Where a loss adds a mean and a sum, the sum is the one to name. It leaves its node with the larger gain.
static void blame_largest_sum(const Examination *e, const Node *node, Facts *facts) {
    for (int i = 0; i < node->input_count; i++) {
        const Facts *input = &e->facts[node->inputs[i]->id];
        if (input->flow.dependence != ON_THEIR_SUM || input->gain_at_cause <= facts->gain_at_cause) continue;
        facts->flow.cause = input->flow.cause;
        facts->gain_at_cause = input->gain_at_cause;
    }
    if (facts->flow.cause->origin.id == node->origin.id) facts->gain_at_cause = facts->gain;
}

static void note_batch_norm(Examination *e, const Node *node) {
    if (!tensor_count(node->outputs[0])) return;
    int64_t values = tensor_count(node->inputs[0]) / tensor_count(node->outputs[0]) / e->request->samples;
    if (e->found.batch_norm && e->found.values_per_sample <= values) return;
    e->found.batch_norm = node->origin.name;
    e->found.values_per_sample = values;
}

static void examine_node(Builder *b, Examination *e, const Node *node) {
    SampleFlow *inputs = BUILDER_NEW(b, SampleFlow, node->input_count);
    bool follows_from_data = !node->guarded && !node->op->is_opaque;
    for (int i = 0; i < node->input_count; i++) {
        inputs[i] = e->facts[node->inputs[i]->id].flow;
        follows_from_data &= e->facts[node->inputs[i]->id].follows_from_data;
    }
    for (int i = 0; i < node->output_count; i++) {
        Tensor *output = node->outputs[i];
        Facts facts = {sample_flow_through(b, node, i, inputs, e->request->samples), follows_from_data};
        if (facts.flow.dependence == ON_THEIR_SUM && counts_evenly(b, e, node)) {
            facts.flow = (SampleFlow){.dependence = ON_NO_SAMPLE};
            output->known = true;
        }
        if (!node->guarded && node_is_foldable(node)) output->known = true; // what follows from such a count
        if (facts.flow.dependence != ON_NO_SAMPLE && e->computes_own_loss) facts.gain = gain_of(b, e, node);
        if (facts.flow.dependence == ON_THEIR_SUM) blame_largest_sum(e, node, &facts);
        e->facts[output->id] = facts;
    }
    const ReduceParams *reduction = reduction_of(node);
    if (reduction && reduction->kind == REDUCE_MOMENTS && inputs[0].dependence == ON_ONE_SAMPLE &&
        e->facts[node->outputs[0]->id].flow.dependence == ON_NO_SAMPLE)
        note_batch_norm(e, node);
}

static void note_result(Examination *e, const Tensor *result) {
    const Facts *facts = &e->facts[result->id];
    const SampleFlow *flow = &facts->flow;
    // Of several terms, a sum outweighs a mean.
    bool is_largest = !e->found.summing_node || facts->gain > e->found.loss_gain;
    if (flow->dependence == ON_THEIR_SUM && e->computes_own_loss && is_largest) {
        e->found.summing_node = flow->cause->origin.name;
        e->found.loss_gain = facts->gain;
    }
    // In predicting, an output that has no row for each sample is not written.
    bool is_used = e->request->mode != MODE_PREDICT || tensor_count(result) % e->request->samples == 0;
    bool has_rows = result->shape.rank && tensor_dim(result, 0) % e->request->samples == 0;
    bool spreads_a_sum = e->request->mode == MODE_PREDICT && flow->dependence == ON_THEIR_SUM && has_rows;
    if ((flow->dependence != ON_SEVERAL && !spreads_a_sum) || !is_used || e->found.mixing_node) return;
    const ReduceParams *reduction = reduction_of(flow->cause);
    e->found.mixing_node = flow->cause->origin.name;
    e->found.mixes_through_a_sum = reduction && reduction->kind == REDUCE_SUM;
}

static Tensor *behind_views(Tensor *x) {
    while (x->producer && x->producer->op->is_view) x = x->producer->inputs[0];
    return x;
}

// An exporter may store a bound like a weight.
static bool is_bound(Tensor *x) { return x->known || tensor_count(behind_views(x)) == 1; }

// What was clipped to give x, or NULL. Clip makes a Where of its lower bound.
static Tensor *before_clip(const Tensor *x) {
    const Node *node = x->producer;
    if (map_behind(x, MAP_WHERE)) return is_bound(node->inputs[1]) ? node->inputs[2] : NULL;
    if (!map_behind(x, MAP_MIN) && !map_behind(x, MAP_MAX)) return NULL;
    return is_bound(node->inputs[1]) ? node->inputs[0] : NULL;
}

// The z of softmax(z), be that one operator or spelt out as exp(z) / sum(exp(z)). NULL for any other tensor.
static Tensor *softmax_input(const Tensor *x) {
    const Node *node = x->producer;
    if (!node) return NULL;
    if (node->op == &op_softmax) return ((const SoftmaxParams *)node->params)->logarithm ? NULL : node->inputs[0];
    const Node *exponential = map_behind(x, MAP_DIV) ? map_behind(node->inputs[0], MAP_EXP) : NULL;
    if (!exponential) return NULL;
    const Node *sum = behind_views(node->inputs[1])->producer;
    bool sums_the_same = sum && reduction_of(sum) && reduction_of(sum)->kind == REDUCE_SUM &&
                         behind_views(sum->inputs[0]) == node->inputs[0];
    return sums_the_same ? exponential->inputs[0] : NULL;
}

// Looks back from the scored tensor, through views and clips.
static void find_final_activation(Examination *e, Tensor *scored) {
    Tensor *x = behind_views(scored);
    while (before_clip(x)) x = behind_views(before_clip(x));
    const Node *sigmoid = map_behind(x, MAP_SIGMOID);
    Tensor *logits = sigmoid ? sigmoid->inputs[0] : softmax_input(x);
    if (!logits) return;
    e->found.final_activation = sigmoid ? "Sigmoid" : "Softmax";
    while (!logits->name && logits->producer && logits->producer->op->is_view) logits = logits->producer->inputs[0];
    if (shape_equal(logits->shape, scored->shape)) e->found.logits = logits->name;
}

// Nobody writes x + (y - x) or y + (x - x) but for a straight-through estimator, whose detach the export then lost.
static void note_cancelling_sum(Examination *e, const Tensor *term, const Tensor *difference) {
    if (!difference->name || !difference->producer || !map_behind(difference, MAP_SUB)) return;
    if (!dtype_is_float(difference->dtype) || difference->known) return;
    if (e->facts && e->facts[difference->id].follows_from_data) return; // no gradient would pass here
    const Tensor *minuend = difference->producer->inputs[0], *subtrahend = difference->producer->inputs[1];
    if (subtrahend != term && subtrahend != minuend) return;
    e->found.lost_detach = difference->name;
    e->found.subtracts_itself = subtrahend == minuend;
}

static void find_lost_detach(Examination *e, const Graph *graph) {
    FOR_NODES (node, graph) {
        if (!node->output_count || !map_behind(node->outputs[0], MAP_ADD)) continue;
        note_cancelling_sum(e, node->inputs[0], node->inputs[1]);
        note_cancelling_sum(e, node->inputs[1], node->inputs[0]);
    }
}

static void examine(Builder *b, void *context) {
    Examination *e = context;
    e->facts = BUILDER_NEW(b, Facts, b->graph->tensors.count);
    for (int i = 0; i < b->graph->tensors.count; i++) {
        const Tensor *tensor = b->graph->tensors.items[i];
        Facts *facts = &e->facts[i];
        facts->follows_from_data = tensor->kind == TENSOR_CONSTANT || tensor_is_fed(tensor);
        if (!tensor_is_fed(tensor)) continue;
        facts->flow = (SampleFlow){.dependence = ON_ONE_SAMPLE, .run = tensor_count(tensor) / e->request->samples};
        facts->gain = 1;
    }
    FOR_NODES (node, b->graph) {
        if (node->op != &op_host_store) {
            examine_node(b, e, node);
            continue;
        }
        ResultKind kind = ((const Result *)node->params)->kind;
        if (kind == RESULT_LOSS || kind == RESULT_OUTPUT) note_result(e, node->inputs[node->input_count - 1]);
    }
}

// One sample has no other to mix with, and a BatchNorm shows only by the statistics that it takes.
static void examine_one_sample(Builder *b, void *context) {
    Examination *e = context;
    FOR_NODES (node, b->graph) {
        if (node->op != &op_host_store || ((const Result *)node->params)->kind != RESULT_STATISTIC) continue;
        const Node *moments = tensor_viewed(node->inputs[node->input_count - 1])->producer;
        if (moments && reduction_of(moments)) note_batch_norm(e, moments);
    }
}

static const char *copy_name(Arena *arena, const char *name) { return name ? arena_format(arena, "%s", name) : NULL; }

Error *objective_examine(const Model *model, const GraphRequest *request, SampleReader reader, Arena *arena,
                         Objective *objective) {
    int terms = request->mode == MODE_PREDICT ? 0 : request->loss_count;
    Examination e = {.request = request, .reader = reader};
    for (int i = 0; i < terms; i++) e.computes_own_loss |= request->losses[i].kind == LOSS_OUTPUT;
    Compiled forward;
    Error *error = compile_forward(model, request, &forward);
    if (!error) error = builder_run(forward.graph, request->samples > 1 ? examine : examine_one_sample, &e);
    for (int i = 0; i < terms; i++) {
        const LossSpec *term = &request->losses[i];
        bool takes_logits = term->kind == LOSS_CROSS_ENTROPY || term->kind == LOSS_BINARY_CROSS_ENTROPY;
        if (error || !takes_logits || e.found.final_activation) continue;
        find_final_activation(&e, graph_find(forward.graph, scored_name(model, term)));
        e.found.activated_term = term;
    }
    if (!error) find_lost_detach(&e, forward.graph);
    *objective = error ? (Objective){0} : e.found;
    objective->mixing_node = copy_name(arena, objective->mixing_node);
    objective->summing_node = copy_name(arena, objective->summing_node);
    objective->batch_norm = copy_name(arena, objective->batch_norm);
    objective->logits = copy_name(arena, objective->logits);
    objective->lost_detach = copy_name(arena, objective->lost_detach);
    compiled_free(&forward);
    return error;
}
