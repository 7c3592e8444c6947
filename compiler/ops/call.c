#include "compiler/ops/call.h"

#include "compiler/ops/emit.h"
#include "compiler/passes/differentiate.h"

typedef struct CallParams {
    Graph *callee;
} CallParams;

static void infer_call(Builder *b, Node *node) {
    Graph *callee = node->callee = ((const CallParams *)node->params)->callee;
    REQUIRE(b, node->input_count == callee->inputs.count, "%s takes %d inputs, not %d", callee->name,
            callee->inputs.count, node->input_count);
    for (int i = 0; i < node->input_count; i++) {
        const Tensor *given = node->inputs[i], *wanted = callee->inputs.items[i];
        REQUIRE(b, given->dtype == wanted->dtype && shape_equal(given->shape, wanted->shape),
                "input %d of %s is %s%s, but %s%s is given", i, callee->name, dtype_name(wanted->dtype),
                shape_text(wanted->shape).chars, dtype_name(given->dtype), shape_text(given->shape).chars);
    }
    for (int i = 0; i < node->output_count; i++)
        set_output(node, i, callee->outputs.items[i]->dtype, callee->outputs.items[i]->shape);
}

// A backward callee takes the given output gradients, then the forward values that it captured. It returns the
// gradients of the inputs that are `returned`.
typedef struct Backward {
    Graph *forward, *graph;
    const bool *wanted, *given;
    int given_count;
    bool *returned;
    int *places; // of each captured value, among the forward callee's inputs and then its outputs
} Backward;

static void build_backward(Builder *b, void *context) {
    Backward *backward = context;
    Graph *forward = backward->forward;
    Tensor **seeds = BUILDER_NEW(b, Tensor *, backward->given_count);
    for (int i = 0; i < backward->given_count; i++)
        if (backward->given[i]) seeds[i] = callee_add_input(b->graph, forward->outputs.items[i]);
    for (int i = 0; i < forward->tensors.count; i++) forward->tensors.items[i]->needs_gradient = false;
    for (int i = 0; i < forward->inputs.count; i++) forward->inputs.items[i]->needs_gradient = backward->wanted[i];
    Gradients *gradients = gradients_new(b, forward);
    for (int i = 0; i < backward->given_count; i++)
        if (seeds[i]) gradients_add(b, gradients, forward->outputs.items[i], seeds[i]);
    gradients_propagate(b, gradients);
    for (int i = 0; i < forward->inputs.count; i++) {
        Tensor *gradient = gradient_of(gradients, forward->inputs.items[i], GRADIENT_DENSE);
        backward->returned[i] = gradient != NULL;
        if (gradient) LIST_PUSH(b->graph->arena, b->graph->outputs, gradient);
    }
}

// The forward callee gets a further output for each captured value that is neither an input nor an output yet.
static int *place_captured(Builder *b, Graph *forward, Tensors captured) {
    int inputs = forward->inputs.count, *place_by_id = SCRATCH_NEW(b, int, forward->tensors.count);
    for (int i = 0; i < forward->tensors.count; i++) place_by_id[i] = -1;
    for (int i = forward->outputs.count - 1; i >= 0; i--) place_by_id[forward->outputs.items[i]->id] = inputs + i;
    for (int i = 0; i < inputs; i++) place_by_id[forward->inputs.items[i]->id] = i;
    int *places = BUILDER_NEW(b, int, captured.count);
    for (int i = 0; i < captured.count; i++) {
        places[i] = place_by_id[captured.items[i]->id];
        if (places[i] >= 0) continue;
        places[i] = inputs + forward->outputs.count;
        LIST_PUSH(forward->arena, forward->outputs, captured.items[i]);
    }
    return places;
}

static const Backward *backward_of(Builder *b, const Node *site, Tensor *const dy[]) {
    Graph *forward = site->callee;
    // The key is `wanted` and then `given`, cut after the last that is, since sites differ in how many outputs they
    // have.
    bool *key = BUILDER_NEW(b, bool, site->input_count + site->output_count);
    bool *wanted = key, *given = key + site->input_count;
    int given_count = 0;
    for (int i = 0; i < site->input_count; i++) wanted[i] = site->inputs[i]->needs_gradient;
    for (int i = 0; i < site->output_count; i++) {
        given[i] = dy[i] != NULL;
        if (given[i]) given_count = i + 1;
    }
    size_t key_size = (size_t)site->input_count + (size_t)given_count;
    Backward *backward = table_get_bytes(&forward->gradients, key, key_size);
    if (backward) return backward;
    Graph *graph = callee_new(b, arena_format(forward->arena, "%s'", forward->name), false);
    backward = BUILDER_NEW(b, Backward, 1);
    *backward = (Backward){forward, graph, wanted, given, given_count, BUILDER_NEW(b, bool, site->input_count)};
    builder_check(b, builder_try(b, backward->graph, build_backward, backward));
    backward->places = place_captured(b, forward, graph->captured);
    table_put_bytes(forward->arena, &forward->gradients, key, key_size, backward);
    return backward;
}

// A value inside the callee, as this site sees it: one of its inputs, or else an output, added if need be.
static Tensor *saved_at(Node *site, int place) {
    Graph *callee = site->callee;
    if (place < site->input_count) return site->inputs[place];
    int index = place - site->input_count;
    while (site->output_count <= index) {
        const Tensor *like = callee->outputs.items[site->output_count];
        node_add_output(site, graph_add_tensor(site->outputs[0]->graph, TENSOR_ACTIVATION, like->dtype, like->shape));
    }
    return site->outputs[index];
}

static Node *emit_site(Builder *b, Graph *callee, Tensors arguments, Tensor *guard) {
    Tensor *outer_guard = b->guard;
    b->guard = guard ? builder_capture(b, guard) : NULL;
    Node *site = emit_node(b, &op_call, arguments.items, arguments.count, callee->outputs.count, &(CallParams){callee},
                           sizeof(CallParams));
    b->guard = outer_guard;
    for (int i = 0; i < site->output_count; i++) site->outputs[i]->declared = callee->outputs.items[i]->declared;
    return site;
}

static void call_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    const Backward *backward = backward_of(b, node, dy);
    Tensors arguments = {0}, captured = backward->graph->captured;
    for (int i = 0; i < backward->given_count; i++)
        if (dy[i]) LIST_PUSH(b->graph->arena, arguments, dy[i]);
    for (int i = 0; i < captured.count; i++)
        LIST_PUSH(b->graph->arena, arguments, saved_at((Node *)node, backward->places[i]));
    Tensor *guard = node_guard(node), **results = emit_site(b, backward->graph, arguments, guard)->outputs;
    for (int i = 0; i < node->input_count; i++) {
        if (backward->returned[i]) dx[i] = *results++;
        if (dx[i] && guard) dx[i] = MAP(b, WHERE, guard, dx[i], emit_float(b, 0));
    }
}

static void describe_call(const Node *node, Text *text) { text_add(text, "%s", node->callee->name); }

// An effect, since its body may hold one; dead nodes are removed after inlining.
const Op op_call = {"Call", .infer = infer_call, .gradient = call_gradient, .describe = describe_call,
                    .is_effect = true};

Graph *callee_new(Builder *b, const char *name, bool captures_names) {
    Graph *root = graph_outermost(b->graph);
    Graph *callee = graph_new(root->arena, arena_format(root->arena, "%s#%d", name, ++root->callee_count),
                              captures_names ? b->graph : NULL);
    callee->caller = b->graph;
    return callee;
}

Tensor *callee_add_input(Graph *callee, const Tensor *like) {
    Tensor *input = graph_add_tensor(callee, TENSOR_ARGUMENT, like->dtype, like->shape);
    input->declared = like->declared;
    LIST_PUSH(callee->arena, callee->inputs, input);
    return input;
}

Node *emit_call(Builder *b, Graph *callee, Tensor *const *arguments, int count, Tensor *guard) {
    Tensors all = {0};
    for (int i = 0; i < count + callee->captured.count; i++)
        LIST_PUSH(b->graph->arena, all, i < count ? arguments[i] : callee->captured.items[i - count]);
    return emit_site(b, callee, all, guard);
}
