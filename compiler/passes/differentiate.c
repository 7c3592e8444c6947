#include "compiler/passes/differentiate.h"

#include "compiler/ops/assemble.h"
#include "compiler/ops/primitives.h"
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"

struct Gradients {
    Node *last;
    int count;
    RunningSum (*sums)[GRADIENT_KIND_COUNT]; // by the forward tensor's id
};

static bool passes_gradient(const Node *node) {
    if (!node->op->gradient) return false;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]->needs_gradient) return true;
    return false;
}

static Gradients *no_gradients(Builder *b, Node *last, int count) {
    Gradients *gradients = BUILDER_NEW(b, Gradients, 1);
    *gradients = (Gradients){
        .last = last, .count = count, .sums = arena_allocate(b->scratch, (size_t)count * sizeof *gradients->sums)};
    return gradients;
}

Gradients *gradients_new(Builder *b, Graph *forward) {
    FOR_NODES (node, forward) {
        if (!passes_gradient(node)) continue;
        for (int i = 0; i < node->output_count; i++) {
            if (node->outputs[i]->dtype != DTYPE_F32) continue;
            node->outputs[i]->needs_gradient = true;
            tensor_current(node->outputs[i])->needs_gradient = true; // for an anchor inside a recognised pattern
        }
    }
    return no_gradients(b, forward->last, forward->tensors.count);
}

Tensor *gradient_of(const Gradients *gradients, const Tensor *tensor, GradientKind kind) {
    return tensor->id < gradients->count ? gradients->sums[tensor->id][kind].total : NULL;
}

static void add_to_sum(Builder *b, Gradients *gradients, Tensor *tensor, GradientKind kind, Tensor *contribution) {
    if (!tensor->needs_gradient || !contribution) return;
    REQUIRE(b, shape_equal(contribution->shape, tensor->shape), "a gradient is %s for a tensor of %s",
            shape_text(contribution->shape).chars, shape_text(tensor->shape).chars);
    RunningSum *sum = &gradients->sums[tensor->id][kind];
    running_sum_add(b, sum, contribution);
    if (!sum->total->laid_like && !tensor->known) sum->total->laid_like = builder_capture(b, tensor);
}

void gradients_add(Builder *b, Gradients *gradients, Tensor *tensor, Tensor *contribution) {
    add_to_sum(b, gradients, tensor, GRADIENT_DENSE, contribution);
}

typedef struct Visit {
    Gradients *gradients;
    const Node *node;
} Visit;

static void differentiate_node(Builder *b, void *context) {
    const Visit *visit = context;
    const Node *node = visit->node;
    Tensor **dy = SCRATCH_NEW(b, Tensor *, node->output_count), **dx = SCRATCH_NEW(b, Tensor *, node->input_count);
    bool reached = false;
    for (int i = 0; i < node->output_count; i++) {
        dy[i] = gradient_of(visit->gradients, node->outputs[i], GRADIENT_DENSE);
        reached |= dy[i] != NULL;
    }
    if (!reached) return;
    node->op->gradient(b, node, dy, dx);
    for (int i = 0; i < node->input_count; i++) {
        Tensor *x = node->inputs[i];
        if (node->op == &op_gather && without_identities(x)->kind == TENSOR_VARIABLE)
            add_to_sum(b, visit->gradients, without_identities(x), GRADIENT_LOOKUP, dx[i]);
        else
            add_to_sum(b, visit->gradients, x, GRADIENT_DENSE, dx[i]);
    }
}

void gradients_propagate(Builder *b, Gradients *gradients) {
    for (const Node *node = gradients->last; node; node = node->previous) {
        if (!passes_gradient(node)) continue;
        b->origin = node->origin;
        b->origin.phase = PHASE_BACKWARD;
        Error *error = builder_try(b, b->graph, differentiate_node, &(Visit){.gradients = gradients, .node = node});
        builder_check(b, error_wrap(error, "node \"%s\"", node->origin.name));
    }
}

static void accumulate_weight(Builder *b, const Gradients *gradients, const Tensor *weight) {
    GradientKind next = GRADIENT_DENSE;
    for (GradientKind kind = 0; kind < GRADIENT_KIND_COUNT; kind++)
        if (gradient_of(gradients, weight, kind))
            emit_accumulate(b, gradient_of(gradients, weight, kind), weight->index, next++);
}

// A tensor inside a recognised pattern feeds nothing, so the sweep gives it no gradient. A second sweep starts from
// the patterns' results and goes through the nodes that they replaced; only anchors read what it makes.
static Gradients *side_gradients(Builder *b, const Gradients *real) {
    Gradients *side = no_gradients(b, real->last, real->count);
    for (int i = 0; i < real->count; i++) {
        Tensor *tensor = b->graph->tensors.items[i];
        if (tensor->replaced_by)
            side->sums[i][GRADIENT_DENSE].total = gradient_of(real, tensor_current(tensor), GRADIENT_DENSE);
    }
    gradients_propagate(b, side);
    return side;
}

// By anchor: the tensor whose gradient it keeps, or NULL.
static Tensor **want_anchored_gradients(Builder *b, const GraphRequest *request) {
    Tensor **anchored = BUILDER_NEW(b, Tensor *, request->anchor_count);
    for (int i = 0; i < request->anchor_count; i++) {
        bool of_gradient = false;
        Tensor *tensor = request->anchors[i] ? anchored_tensor(b, request->anchors[i], &of_gradient) : NULL;
        if (!of_gradient) continue;
        anchored[i] = tensor;
        tensor->needs_gradient = true;
    }
    return anchored;
}

static void store_anchored_gradients(Builder *b, const Gradients *gradients, Tensor **anchored, int count) {
    Gradients *side = NULL;
    for (int i = 0; i < count; i++) {
        if (!anchored[i]) continue;
        Tensor *gradient = gradient_of(gradients, anchored[i], GRADIENT_DENSE);
        if (!gradient && !side) side = side_gradients(b, gradients);
        if (!gradient) gradient = gradient_of(side, anchored[i], GRADIENT_DENSE);
        b->origin = origin_unplaced(LOSS_NODE, PHASE_BACKWARD);
        emit_host_store(b, gradient ? gradient : emit_filled(b, DTYPE_F32, anchored[i]->shape, 0), RESULT_ANCHOR, i);
    }
}

void differentiate(Builder *b, void *model_work) {
    const ModelWork *work = model_work;
    const GraphRequest *request = &work->compiled->request;
    if (request->mode != MODE_TRAIN) return;
    Tensors weights = graph_list(b->graph, 1U << TENSOR_VARIABLE);
    for (int i = 0; i < weights.count; i++)
        weights.items[i]->needs_gradient = request->trainable[weights.items[i]->index];
    Tensor **anchored = want_anchored_gradients(b, request);

    Gradients *gradients = gradients_new(b, b->graph);
    b->origin = origin_unplaced(LOSS_NODE, PHASE_BACKWARD);
    for (int term = 0; term < request->loss_count; term++) {
        if (request->losses[term].weight == 0) continue;
        Tensor *losses = work->losses[term];
        size_t offset = offsetof(MicroBatchSettings, loss_weights) + (size_t)(term * request->samples) * sizeof(float);
        gradients_add(b, gradients, losses, emit_setting(b, DTYPE_F32, tensor_count(losses), offset));
    }
    gradients_propagate(b, gradients);
    b->origin = origin_unplaced(LOSS_NODE, PHASE_BACKWARD);
    for (int i = 0; i < weights.count; i++) accumulate_weight(b, gradients, weights.items[i]);
    store_anchored_gradients(b, gradients, anchored, request->anchor_count);
}
