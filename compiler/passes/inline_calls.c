// Copies each callee into its sites, so that layouts, stages and memory are planned over one flat graph. Kernels that
// come out alike are shared again when the graph is lowered.
#include "compiler/graph/twins.h"
#include "compiler/ops/call.h"
#include "compiler/ops/elementwise.h"
#include "compiler/passes/passes.h"

enum { MOST_TENSORS = 4 << 20 };

static Origin nested(Arena *arena, Origin site, Origin inner) {
    return (Origin){.name = arena_format(arena, "%s/%s", site.name, inner.name),
                    .site = site.site ? site.site : site.name,
                    .phase = site.phase,
                    .priority = inner.priority,
                    .stage = inner.stage >= 0 ? inner.stage : site.stage,
                    .site_stage = site.site_stage >= 0 ? site.site_stage : site.stage};
}

// Either may be NULL. The backward pass takes the forward pass's conjunction. One of its own would be a gradient to the
// placement, which could then not send it to a later stage.
static Tensor *both_guards(Builder *b, Tensor *outer, Tensor *own) {
    if (!outer || !own) return outer ? outer : own;
    for (int i = 0; i < own->uses.count && b->origin.phase != PHASE_FORWARD; i++) {
        const Node *user = own->uses.items[i].node;
        if (user->origin.phase == PHASE_FORWARD && !user->guarded && user->output_count &&
            map_behind(user->outputs[0], MAP_AND) && user->inputs[0] == outer && user->inputs[1] == own)
            return user->outputs[0];
    }
    b->guard = NULL; // the conjunction itself always runs
    return MAP(b, AND, outer, own);
}

// The site's tensor for one of the callee's. Only a constant can have none yet.
static Tensor *at_site(Builder *b, Twins *twins, const Tensor *tensor) {
    Tensor *twin = twin_of(twins, tensor);
    return twin ? twin : twin_set(b, twins, tensor, graph_clone_tensor(b->graph, tensor));
}

static void copy_node(Builder *b, Twins *twins, const Node *call, const Node *node) {
    for (int i = 0; i < node_read_count(node); i++) at_site(b, twins, node->inputs[i]);
    b->origin = nested(b->graph->arena, call->origin, node->origin);
    b->guard = both_guards(b, node_guard(call), node->guarded ? twin_of(twins, node_guard(node)) : NULL);
    Node *copy = emit_twin(b, twins, node);
    for (int i = 0; i < node->output_count; i++) {
        const Tensor *like = node->outputs[i]->laid_like;
        if (like) copy->outputs[i]->laid_like = twin_of(twins, like);
    }
}

static void inline_call(Builder *b, Node *call) {
    const Graph *callee = call->callee;
    REQUIRE(b, b->graph->tensors.count < MOST_TENSORS, "its calls and loops unfold to more than %d tensors",
            MOST_TENSORS);
    Twins twins = {0};
    for (int i = 0; i < call->input_count; i++) twin_set(b, &twins, callee->inputs.items[i], call->inputs[i]);
    b->before = call;
    FOR_NODES (node, callee) copy_node(b, &twins, call, node);
    for (int i = 0; i < call->output_count; i++)
        tensor_replace(call->outputs[i], at_site(b, &twins, callee->outputs.items[i]));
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
