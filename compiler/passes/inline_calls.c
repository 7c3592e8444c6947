// Copies each callee into its sites, so that layouts, stages and memory are planned over one flat graph. Kernels that
// come out alike are shared again when the graph is lowered.
#include "compiler/ops/call.h"
#include "compiler/ops/elementwise.h"
#include "compiler/passes/passes.h"

enum { MOST_TENSORS = 4 << 20 };

typedef struct Site {
    Builder *b;
    Tensor **twins; // by the callee's tensor ids
} Site;

static Tensor *twin_of(const Site *site, const Tensor *tensor) {
    Tensor **twin = &site->twins[tensor->id];
    if (!*twin) *twin = clone_tensor(site->b->graph, tensor); // a constant
    return *twin;
}

static Origin nested(Arena *arena, Origin site, Origin inner) {
    return (Origin){.name = arena_format(arena, "%s/%s", site.name, inner.name),
                    .site = site.site ? site.site : site.name,
                    .phase = site.phase,
                    .priority = inner.priority,
                    .stage = inner.stage >= 0 ? inner.stage : site.stage,
                    .site_stage = site.site_stage >= 0 ? site.site_stage : site.stage};
}

// The backward pass takes the forward pass's conjunction. One of its own would be a gradient to the placement, which
// could then not send it to a later stage.
static Tensor *both_guards(Builder *b, Tensor *outer, Tensor *own) {
    for (int i = 0; i < own->uses.count && b->origin.phase != PHASE_FORWARD; i++) {
        const Node *user = own->uses.items[i].node;
        if (user->origin.phase == PHASE_FORWARD && !user->guarded && user->output_count &&
            map_behind(user->outputs[0], MAP_AND) && user->inputs[0] == outer && user->inputs[1] == own)
            return user->outputs[0];
    }
    return MAP(b, AND, outer, own);
}

static void copy_node(const Site *site, const Node *call, const Node *node) {
    Builder *b = site->b;
    Tensor **inputs = BUILDER_NEW(b, Tensor *, node->input_count);
    for (int i = 0; i < node->input_count; i++) inputs[i] = twin_of(site, node->inputs[i]);
    b->origin = nested(b->graph->arena, call->origin, node->origin);
    b->guard = NULL;
    Tensor *own = node->guarded ? twin_of(site, node_guard(node)) : NULL, *outer = node_guard(call);
    b->guard = own && outer ? both_guards(b, outer, own) : own ? own : outer;
    Node *copy = emit_clone(b, node, inputs);
    for (int i = 0; i < node->output_count; i++) {
        const Tensor *like = node->outputs[i]->laid_like;
        site->twins[node->outputs[i]->id] = copy->outputs[i];
        if (like) copy->outputs[i]->laid_like = site->twins[like->id];
    }
}

static void inline_call(Builder *b, Node *call) {
    const Graph *callee = call->callee;
    Site site = {b, BUILDER_NEW(b, Tensor *, callee->tensors.count)};
    REQUIRE(b, b->graph->tensors.count < MOST_TENSORS, "its calls and loops unfold to more than %d tensors",
            MOST_TENSORS);
    for (int i = 0; i < call->input_count; i++) site.twins[callee->inputs.items[i]->id] = call->inputs[i];
    b->before = call;
    FOR_NODES (node, callee) copy_node(&site, call, node);
    for (int i = 0; i < call->output_count; i++)
        tensor_replace(call->outputs[i], twin_of(&site, callee->outputs.items[i]));
    graph_remove_node(b->graph, call);
}

void inline_calls(Builder *b, void *unused) {
    (void)unused;
    for (Node *node = b->graph->first; node;) {
        Node *previous = node->previous;
        if (node->op != &op_call) {
            node = node->next;
            continue;
        }
        inline_call(b, node);
        node = previous ? previous->next : b->graph->first; // the copies may be calls too
    }
}
