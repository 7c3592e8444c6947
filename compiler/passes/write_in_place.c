// Lets a node write its result over an input that nothing needs afterwards. Each other reader of the old value becomes
// a constraint, so the verifier can tell that the write is ordered.
#include "compiler/graph/alias.h"
#include "compiler/graph/op.h"
#include "compiler/passes/passes.h"

static bool same_elements(Tensor *a, Tensor *b) {
    int64_t a_offset, b_offset;
    return tensor_storage(a, &a_offset) == tensor_storage(b, &b_offset) && a_offset == b_offset &&
           view_equal(&a->view, &b->view);
}

// The target must be the program's own memory, all of it, and laid out as the result is: never a constant, a weight,
// a broadcast, or a part that would keep a larger buffer alive.
static bool could_hold(Tensor *target, const Tensor *result) {
    const Tensor *storage = tensor_storage(target, NULL);
    return storage->kind == TENSOR_ACTIVATION && !storage->external && view_equal(&target->view, &result->view) &&
           view_bytes(&storage->view) == view_bytes(&result->view);
}

static bool may_overwrite(const Node *node, int slot) {
    return node->op->is_elementwise || (slot < 32 && node->op->overwritable >> slot & 1);
}

static bool is_last_use(const Node *node, Tensor *target, AliasClass class) {
    for (int i = 0; i < node_read_count(node); i++)
        if (tensors_overlap(node->inputs[i], target) &&
            !(may_overwrite(node, i) && same_elements(node->inputs[i], target)))
            return false;
    for (int i = 0; i < class.accesses.count; i++) {
        Access access = class.accesses.items[i];
        if (access.node == node ? access.writes : access.node->position > node->position) return false;
    }
    return true;
}

static void try_overwriting(Builder *b, Node *node, Tensor *result, Tensor *target) {
    Arena arena = {0};
    AliasClass class = alias_class_of(&arena, target);
    if (is_last_use(node, target, class)) {
        result->base = target;
        // Readers of still older values already precede the write that made this one.
        int since = tensor_viewed(target)->producer->position;
        for (int i = 0; i < class.accesses.count; i++) {
            Node *reader = class.accesses.items[i].node;
            if (reader != node && reader->position > since) LIST_PUSH(b->graph->arena, node->after, reader);
        }
    }
    arena_free(&arena);
}

void write_in_place(Builder *b, void *stage_work) {
    if (!((const StageWork *)stage_work)->options.in_place) return;
    graph_number_nodes(b->graph);
    FOR_NODES (node, b->graph) {
        int candidates = node->op->is_elementwise ? node->output_count : 1;
        for (int i = 0; i < candidates; i++) {
            Tensor *result = node->outputs[i];
            for (int slot = 0; slot < node->input_count && !result->base; slot++)
                if (may_overwrite(node, slot) && could_hold(node->inputs[slot], result))
                    try_overwriting(b, node, result, node->inputs[slot]);
        }
    }
}
