#include "compiler/graph/alias.h"

#include <stdlib.h>

#include "compiler/graph/op.h"

Tensor **find_storage(Builder *b) {
    Tensors tensors = b->graph->tensors;
    Tensor **storage = arena_copy(b->scratch, tensors.items, (size_t)tensors.count * sizeof *storage);
    FOR_NODES (node, b->graph) {
        for (int i = 0; i < node->output_count; i++) {
            const Tensor *output = node->outputs[i];
            if (output->base) storage[output->id] = storage[output->base->id];
        }
    }
    return storage;
}

Nodes views_behind(Builder *b, Tensor *tensor) {
    Nodes views = {0};
    for (; tensor->producer && tensor->producer->op->is_view; tensor = tensor->producer->inputs[0])
        LIST_PUSH(b->scratch, views, tensor->producer);
    return views;
}

// Modulo `period`, the tensor's elements lie in [first, first + length]. A period of 0 means no wrapping.
typedef struct Extent {
    int64_t first, length;
} Extent;

static Extent extent_of(Tensor *tensor, int64_t period) {
    Extent extent = {0};
    tensor_storage(tensor, &extent.first);
    for (int i = 0; i < tensor->shape.rank; i++) {
        if (period && tensor->strides[i] % period == 0) continue;
        int64_t reach = tensor->strides[i] * (tensor->shape.dims[i] - 1);
        extent.first += min64(reach, 0);
        extent.length += llabs(reach);
    }
    return extent;
}

static bool apart_modulo(Tensor *a, Tensor *b, int64_t period) {
    Extent x = extent_of(a, period), y = extent_of(b, period);
    if (period == 0) return x.first + x.length < y.first || y.first + y.length < x.first;
    int64_t gap = ((y.first - x.first) % period + period) % period;
    return x.length < gap && gap + y.length < period;
}

// Whether they lie apart modulo one of a's strides, as the columns of a matrix do.
static bool interleave(Tensor *a, Tensor *b) {
    for (int i = 0; i < a->shape.rank; i++)
        if (a->strides[i] && apart_modulo(a, b, llabs(a->strides[i]))) return true;
    return false;
}

bool tensors_overlap(Tensor *a, Tensor *b) {
    if (tensor_storage(a, NULL) != tensor_storage(b, NULL) || !tensor_count(a) || !tensor_count(b)) return false;
    return !apart_modulo(a, b, 0) && !interleave(a, b) && !interleave(b, a);
}

// A node may read one tensor in several slots.
static bool is_first_slot(Use use) {
    for (int slot = 0; slot < use.slot; slot++)
        if (use.node->inputs[slot] == use.node->inputs[use.slot]) return false;
    return true;
}

AliasClass alias_class_of(Arena *arena, Tensor *tensor) {
    AliasClass class = {0};
    LIST_PUSH(arena, class.tensors, tensor_storage(tensor, NULL));
    for (int i = 0; i < class.tensors.count; i++) {
        Tensor *member = class.tensors.items[i];
        for (int j = 0; j < member->uses.count; j++) {
            Use use = member->uses.items[j];
            if (node_has_kernel(use.node))
                LIST_PUSH(arena, class.accesses, (Access){.node = use.node, .tensor = member});
            for (int k = 0; k < use.node->output_count; k++) {
                Tensor *output = use.node->outputs[k];
                if (output->base != member || !is_first_slot(use)) continue;
                LIST_PUSH(arena, class.tensors, output);
                if (!use.node->op->is_view)
                    LIST_PUSH(arena, class.accesses, (Access){.node = use.node, .tensor = output, .writes = true});
            }
        }
    }
    return class;
}

// Every path runs forward in the graph's order, so the search stays between the two nodes.
bool node_precedes(const Node *first, const Node *second) {
    if (first->origin.phase != second->origin.phase) return first->origin.phase < second->origin.phase;
    int window = second->position - first->position;
    if (window <= 0) return false;
    bool *needed = allocate((size_t)window + 1, sizeof *needed); // by distance from `first`: whether `second` needs it
    needed[window] = true;
    for (const Node *node = second; node != first; node = node->previous) {
        if (!needed[node->position - first->position]) continue;
        for (int i = 0; i < node_predecessor_count(node); i++) {
            const Node *earlier = node_predecessor(node, i);
            if (earlier && earlier->position >= first->position) needed[earlier->position - first->position] = true;
        }
    }
    bool reached = needed[0];
    free(needed);
    return reached;
}

static const char *name_of(Arena *arena, const Tensor *tensor) {
    return tensor->name ? tensor->name : arena_format(arena, "%%%d", tensor->id);
}

static Error *check_class(Arena *arena, AliasClass class) {
    for (int i = 0; i < class.accesses.count; i++) {
        Access write = class.accesses.items[i];
        if (!write.writes) continue;
        for (int j = 0; j < class.accesses.count; j++) {
            Access other = class.accesses.items[j];
            if (other.node == write.node || !tensors_overlap(write.tensor, other.tensor)) continue;
            if (node_precedes(write.node, other.node) || node_precedes(other.node, write.node)) continue;
            return error_failure("node \"%s\" overwrites %s while node \"%s\" %s %s, and nothing orders them; compute "
                                 "the first out of place, or constrain either to follow the other",
                                 write.node->origin.name, name_of(arena, write.tensor->base), other.node->origin.name,
                                 other.writes ? "writes" : "reads", name_of(arena, other.tensor));
        }
    }
    return NULL;
}

Error *alias_check_races(Graph *graph) {
    Arena arena = {0};
    Error *error = NULL;
    for (int i = 0; i < graph->tensors.count; i++) {
        Tensor *tensor = graph->tensors.items[i];
        if (tensor->base) continue;
        error = check_class(&arena, alias_class_of(&arena, tensor));
        if (error) break;
    }
    arena_free(&arena);
    return error;
}
