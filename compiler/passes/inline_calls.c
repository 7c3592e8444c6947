// Clones each callee into its sites, so that layouts, stages and memory are planned over one flat graph. Kernels that
// come out alike are shared again when the graph is lowered.
#include "compiler/graph/clone.h"
#include "compiler/ops/call.h"
#include "compiler/ops/elementwise.h"
#include "compiler/passes/passes.h"

enum { MOST_TENSORS = 4 << 20 };

typedef struct Inlining {
    Builder *b;
    Clones clones;      // of the callee that is being inlined
    Table conjunctions; // from a GuardPair to the forward pass's AND of the two
} Inlining;

// A guarded node inside a guarded call runs only where both guards are true.
typedef struct GuardPair {
    Tensor *of_call, *of_node;
} GuardPair;

static bool is_forward_conjunction(const Node *node, GuardPair guards) {
    if (!node_is_forward(node) || node->guarded || !node->output_count) return false;
    return map_behind(node->outputs[0], MAP_AND) && node->inputs[0] == guards.of_call &&
           node->inputs[1] == guards.of_node;
}

// The first AND of the two that the forward pass made, or NULL.
static Tensor *forward_conjunction(Inlining *inlining, GuardPair guards) {
    Tensor *conjunction = table_get_bytes(&inlining->conjunctions, &guards, sizeof guards);
    if (conjunction) return conjunction;
    const Use *oldest = NULL;
    for (int i = 0; i < guards.of_node->uses.count; i++) {
        const Use *use = &guards.of_node->uses.items[i];
        if (is_forward_conjunction(use->node, guards) && (!oldest || use->serial < oldest->serial)) oldest = use;
    }
    if (!oldest) return NULL;
    conjunction = oldest->node->outputs[0];
    Arena *scratch = inlining->b->scratch;
    table_put_bytes(scratch, &inlining->conjunctions, arena_copy(scratch, &guards, sizeof guards), sizeof guards,
                    conjunction);
    return conjunction;
}

// One guard for the pair, either of which may be NULL.
//
// A backward node reuses the AND that its forward node had, and does not compute it again. Values of the backward pass
// travel only from later stages to earlier ones, so a new AND could not reach a later stage that needs it.
static Tensor *combined_guard(Inlining *inlining, GuardPair guards) {
    Builder *b = inlining->b;
    if (!guards.of_call) return guards.of_node;
    if (!guards.of_node) return guards.of_call;
    Tensor *conjunction = b->origin.phase == PHASE_FORWARD ? NULL : forward_conjunction(inlining, guards);
    if (conjunction) return conjunction;
    b->guard = NULL; // the AND itself always runs
    return MAP(b, AND, guards.of_call, guards.of_node);
}

// The site's tensor for one of the callee's. Only a constant can have none yet.
static Tensor *at_site(Inlining *inlining, const Tensor *tensor) {
    Tensor *clone = clone_of(&inlining->clones, tensor);
    if (clone) return clone;
    return clone_set(inlining->b, &inlining->clones, tensor, graph_clone_tensor(inlining->b->graph, tensor));
}

static void inline_node(Inlining *inlining, const Node *call, const Node *node) {
    Builder *b = inlining->b;
    for (int i = 0; i < node_read_count(node); i++) at_site(inlining, node->inputs[i]);
    GuardPair guards = {.of_call = node_guard(call),
                        .of_node = node->guarded ? at_site(inlining, node_guard(node)) : NULL};
    b->origin = origin_inside(b->graph->arena, &call->origin, &node->origin);
    b->guard = combined_guard(inlining, guards);
    Node *clone = emit_clone(b, &inlining->clones, node);
    for (int i = 0; i < node->output_count; i++) {
        const Tensor *like = node->outputs[i]->laid_like;
        if (like) clone->outputs[i]->laid_like = clone_of(&inlining->clones, like);
    }
}

static void inline_call(Inlining *inlining, Node *call) {
    Builder *b = inlining->b;
    const Graph *callee = call->callee;
    REQUIRE(b, b->graph->tensors.count < MOST_TENSORS, "its calls and loops unfold to more than %d tensors",
            MOST_TENSORS);
    for (int i = 0; i < call->input_count; i++)
        clone_set(b, &inlining->clones, callee->inputs.items[i], call->inputs[i]);
    b->before = call;
    FOR_NODES (node, callee) inline_node(inlining, call, node);
    for (int i = 0; i < call->output_count; i++)
        tensor_replace(call->outputs[i], at_site(inlining, callee->outputs.items[i]));
    graph_remove_node(b->graph, call);
    clones_forget(&inlining->clones, callee);
}

void inline_calls(Builder *b, void *unused) {
    (void)unused;
    Inlining inlining = {.b = b};
    Node *node = b->graph->first;
    while (node) {
        if (node->op != &op_call) {
            node = node->next;
            continue;
        }
        const Node *previous = node->previous;
        inline_call(&inlining, node);
        node = previous ? previous->next : b->graph->first; // back to the clones, which may be calls too
    }
}
