// Lets a node write its result over an input that nothing needs afterwards. Each other reader of the old value becomes
// a constraint, so the verifier can tell that the write is ordered.
//
// No base is set until every choice is made. Each choice then looks at one value and its views, and not at the whole
// chain of earlier values in the same memory, which nothing reads any more.
#include "compiler/graph/alias.h"
#include "compiler/graph/op.h"
#include "compiler/passes/passes.h"

// All by tensor id.
typedef struct Overwrites {
    Tensor **storage;
    const Node **last_reader; // for a tensor that owns its memory: the last kernel to read it, through any view
    Tensor **target;          // the input that it is to be written over, or NULL
} Overwrites;

static bool same_elements(Tensor *a, Tensor *b) {
    int64_t a_offset, b_offset;
    return tensor_storage(a, &a_offset) == tensor_storage(b, &b_offset) && a_offset == b_offset &&
           view_equal(&a->view, &b->view);
}

static bool kernel_may_overwrite(const Node *node, int slot) {
    return node->op->is_elementwise || (slot < 32 && (node->op->overwritable & (1U << slot)));
}

// The target must be the program's own memory, all of it, and laid out as the result is: never a constant, a weight,
// a broadcast, or a part that would keep a larger buffer alive.
static bool could_hold(const Tensor *target, const Tensor *storage, const Tensor *result) {
    return storage->kind == TENSOR_ACTIVATION && !storage->external && view_equal(&target->view, &result->view) &&
           view_bytes(&storage->view) == view_bytes(&result->view);
}

static bool another_output_lies_on(const Overwrites *plan, const Node *node, const Tensor *storage) {
    for (int i = 0; i < node->output_count; i++) {
        const Tensor *output = node->outputs[i], *target = output->base ? output->base : plan->target[output->id];
        if (target && plan->storage[target->id] == storage) return true;
    }
    return false;
}

// Whether the node reads the target's memory through an input that its kernel would spoil.
static bool reads_otherwise(const Node *node, Tensor *target) {
    for (int i = 0; i < node_read_count(node); i++) {
        if (!tensors_overlap(node->inputs[i], target)) continue;
        if (!kernel_may_overwrite(node, i) || !same_elements(node->inputs[i], target)) return true;
    }
    return false;
}

static bool may_overwrite(const Overwrites *plan, const Node *node, int slot, const Tensor *result) {
    Tensor *target = node->inputs[slot];
    const Tensor *storage = plan->storage[target->id];
    return kernel_may_overwrite(node, slot) && plan->last_reader[storage->id] == node &&
           could_hold(target, storage, result) && !another_output_lies_on(plan, node, storage) &&
           !reads_otherwise(node, target);
}

static void follow_other_readers(Builder *b, Node *node, Tensor *target) {
    Arena arena = {0};
    AliasClass class = alias_class_of(&arena, target);
    int written = tensor_viewed(target)->producer->position; // readers of older values already precede that write
    for (int i = 0; i < class.accesses.count; i++) {
        Node *reader = class.accesses.items[i].node;
        if (reader != node && reader->position > written) LIST_PUSH(b->graph->arena, node->after, reader);
    }
    arena_free(&arena);
}

static void choose_target(Builder *b, Overwrites *plan, Node *node, const Tensor *result) {
    if (result->base) return;
    for (int slot = 0; slot < node->input_count; slot++) {
        if (!may_overwrite(plan, node, slot, result)) continue;
        plan->target[result->id] = node->inputs[slot];
        follow_other_readers(b, node, node->inputs[slot]);
        return;
    }
}

void write_in_place(Builder *b, void *stage_work) {
    if (!((const StageWork *)stage_work)->options.in_place) return;
    Tensors tensors = b->graph->tensors;
    Overwrites plan = {.storage = find_storage(b),
                       .last_reader = SCRATCH_NEW(b, const Node *, tensors.count),
                       .target = SCRATCH_NEW(b, Tensor *, tensors.count)};
    graph_number_nodes(b->graph);
    FOR_NODES (node, b->graph) {
        if (!node_has_kernel(node)) continue;
        for (int i = 0; i < node_read_count(node); i++) plan.last_reader[plan.storage[node->inputs[i]->id]->id] = node;
    }
    FOR_NODES (node, b->graph) {
        int candidates = node->op->is_elementwise ? node->output_count : 1;
        for (int i = 0; i < candidates; i++) choose_target(b, &plan, node, node->outputs[i]);
    }
    for (int id = 0; id < tensors.count; id++)
        if (plan.target[id]) tensors.items[id]->base = plan.target[id];
}
