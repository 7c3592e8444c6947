#include "compiler/graph/clone.h"

#include <string.h>

#include "compiler/graph/op.h"

enum { PAGE_TENSORS = 128 };

Tensor *clone_of(const Clones *clones, const Tensor *original) {
    int page = original->id / PAGE_TENSORS;
    if (page >= clones->pages.count || !clones->pages.items[page]) return NULL;
    return clones->pages.items[page][original->id % PAGE_TENSORS];
}

Tensor *clone_set(Builder *b, Clones *clones, const Tensor *original, Tensor *clone) {
    int page = original->id / PAGE_TENSORS;
    while (clones->pages.count <= page) LIST_PUSH(b->scratch, clones->pages, NULL);
    if (!clones->pages.items[page]) clones->pages.items[page] = SCRATCH_NEW(b, Tensor *, PAGE_TENSORS);
    clones->pages.items[page][original->id % PAGE_TENSORS] = clone;
    return clone;
}

void clones_forget(Clones *clones, const Graph *original) {
    int pages = min_int(clones->pages.count, (int)divide_up(original->tensors.count, PAGE_TENSORS));
    for (int i = 0; i < pages; i++)
        if (clones->pages.items[i]) memset(clones->pages.items[i], 0, PAGE_TENSORS * sizeof(Tensor *));
}

Node *emit_clone(Builder *b, Clones *clones, const Node *node) {
    Node *clone = graph_add_node(b->graph, node->op, NULL, node->input_count, b->guard, b->before);
    for (int i = 0; i < node->input_count; i++) node_set_input(clone, i, clone_of(clones, node->inputs[i]));
    node_set_params(b->graph, clone, node->params, node->params_size);
    clone->origin = b->origin;
    clone->callee = node->callee;
    bool known = node_is_foldable(clone);
    for (int i = 0; i < node->output_count; i++) {
        const Tensor *original = node->outputs[i];
        Tensor *output = graph_clone_tensor(b->graph, original);
        node_add_output(clone, output);
        output->known = known;
        output->base = original->base ? clone_of(clones, original->base) : NULL; // a base is one of the inputs
        output->offset = original->offset;
        if (!clone_of(clones, original)) clone_set(b, clones, original, output);
    }
    return clone;
}

// Whether the tensor has a clone, or gets one now by lying on the boundary.
static bool is_settled(Builder *b, Clones *clones, const CloneRule *rule, Tensor *tensor) {
    if (clone_of(clones, tensor)) return true;
    Tensor *stand_in = rule->boundary(rule->context, tensor);
    if (stand_in) clone_set(b, clones, tensor, stand_in);
    return stand_in != NULL;
}

// The first input goes on top of the stack, so that ancestors are cloned in the order of the inputs.
static void push_missing_inputs(Builder *b, Clones *clones, const CloneRule *rule, const Node *node) {
    int count = rule->ignores_guards ? node->input_count : node_read_count(node);
    for (int i = count - 1; i >= 0; i--)
        if (!clone_of(clones, node->inputs[i])) LIST_PUSH(b->scratch, clones->pending, node->inputs[i]);
}

// It keeps a stack of its own, since a loop may leave a chain of any length.
Tensor *clone_with_ancestors(Builder *b, Clones *clones, const CloneRule *rule, Tensor *wanted) {
    Tensors *pending = &clones->pending;
    LIST_PUSH(b->scratch, *pending, wanted);
    while (pending->count) {
        int depth = pending->count;
        Tensor *tensor = pending->items[depth - 1];
        if (is_settled(b, clones, rule, tensor)) {
            pending->count--;
            continue;
        }
        const Node *producer = tensor->producer;
        push_missing_inputs(b, clones, rule, producer);
        if (pending->count > depth) continue;
        // Its other outputs may lie on the boundary, and must then not be given the clone's.
        for (int i = 0; i < producer->output_count; i++) is_settled(b, clones, rule, producer->outputs[i]);
        rule->clone_node(rule->context, producer);
    }
    return clone_of(clones, wanted);
}
