#include "compiler/graph/graph.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/graph/op.h"

Graph *graph_new(Arena *arena, const char *name, Graph *outer) {
    Graph *graph = ARENA_NEW(arena, Graph, 1);
    *graph = (Graph){.arena = arena, .name = name, .outer = outer};
    return graph;
}

Graph *graph_outermost(Graph *graph) {
    while (graph->caller) graph = graph->caller;
    return graph;
}

Tensor *graph_add_tensor(Graph *graph, TensorKind kind, DType dtype, Shape shape) {
    Tensor *tensor = ARENA_NEW(graph->arena, Tensor, 1);
    *tensor = (Tensor){.graph = graph, .id = graph->tensors.count, .kind = kind, .declared = dtype};
    tensor->view = view_row_major(dtype, shape);
    LIST_PUSH(graph->arena, graph->tensors, tensor);
    return tensor;
}

Tensor *graph_clone_tensor(Graph *graph, const Tensor *tensor) {
    Tensor *clone = graph_add_tensor(graph, tensor->kind, tensor->dtype, tensor->shape);
    clone->view = tensor->view;
    clone->declared = tensor->declared;
    clone->index = tensor->index;
    clone->known = tensor->known;
    clone->data = tensor->data;
    clone->external = tensor->external;
    clone->address = tensor->address;
    return clone;
}

Error *graph_name_tensor(Tensor *tensor, const char *name) {
    Graph *graph = tensor->graph;
    if (table_get(&graph->names, name)) return error_input("two tensors are named \"%s\"", name);
    tensor->name = name;
    table_put(graph->arena, &graph->names, name, tensor);
    return NULL;
}

Tensor *graph_find(const Graph *graph, const char *name) {
    for (; graph; graph = graph->outer) {
        Tensor *tensor = table_get(&graph->names, name);
        if (tensor) return tensor_current(tensor);
    }
    return NULL;
}

static int by_kind_and_name(const void *left, const void *right) {
    const Tensor *a = *(Tensor *const *)left, *b = *(Tensor *const *)right;
    return a->kind != b->kind ? (int)a->kind - (int)b->kind : strcmp(a->name, b->name);
}

Tensors graph_list(Graph *graph, unsigned kinds) {
    Tensors list = {0};
    for (int i = 0; i < graph->tensors.count; i++) {
        Tensor *tensor = graph->tensors.items[i];
        bool is_named = tensor->name && table_get(&graph->names, tensor->name) == tensor;
        if (is_named && (kinds & (1U << tensor->kind))) LIST_PUSH(graph->arena, list, tensor);
    }
    if (list.count) qsort(list.items, (size_t)list.count, sizeof(Tensor *), by_kind_and_name);
    return list;
}

// Makes `second` follow `first`. NULL stands for an end of the graph.
static void chain(Graph *graph, Node *first, Node *second) {
    if (first)
        first->next = second;
    else
        graph->first = second;
    if (second)
        second->previous = first;
    else
        graph->last = first;
}

static void link_node(Graph *graph, Node *node, Node *before) {
    chain(graph, before ? before->previous : graph->last, node);
    chain(graph, node, before);
}

static void unlink_node(Graph *graph, const Node *node) { chain(graph, node->previous, node->next); }

// The inputs and their use indices share one allocation.
static void reserve_inputs(Arena *arena, Node *node, int capacity) {
    Tensor **inputs = arena_allocate(arena, (size_t)capacity * (sizeof(Tensor *) + sizeof(int)));
    int *use_indices = (int *)(inputs + capacity);
    for (int i = 0; i < node->input_capacity; i++) {
        inputs[i] = node->inputs[i];
        use_indices[i] = node->use_indices[i];
    }
    node->inputs = inputs;
    node->use_indices = use_indices;
    node->input_capacity = capacity;
}

Node *graph_add_node(Graph *graph, const Op *op, Tensor *const *inputs, int count, Tensor *guard, Node *before) {
    Node *node = ARENA_NEW(graph->arena, Node, 1);
    *node = (Node){.op = op, .input_count = count, .guarded = guard != NULL};
    reserve_inputs(graph->arena, node, node_read_count(node));
    for (int i = 0; i < count; i++) node_set_input(node, i, inputs ? inputs[i] : NULL);
    if (guard) node_set_input(node, count, guard);
    link_node(graph, node, before);
    return node;
}

void graph_remove_node(Graph *graph, Node *node) {
    for (int i = 0; i < node_read_count(node); i++) node_set_input(node, i, NULL);
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i]->producer == node) node->outputs[i]->producer = NULL;
    unlink_node(graph, node);
}

void graph_move_node(Graph *graph, Node *node, Node *before) {
    unlink_node(graph, node);
    link_node(graph, node, before);
}

int graph_number_nodes(Graph *graph) {
    int count = 0;
    FOR_NODES (node, graph) node->position = count++;
    return count;
}

Tensor *node_operand(const Node *node, int index) {
    if (index < node->input_count) return node->inputs[index];
    int output = index - node->input_count;
    return output < node->output_count ? node->outputs[output] : node_guard(node);
}

// The last use fills the hole, so this takes no longer for a tensor that has thousands.
static void remove_use(Tensor *tensor, int index) {
    Use last = tensor->uses.items[--tensor->uses.count];
    tensor->uses.items[index] = last;
    last.node->use_indices[last.slot] = index;
}

void node_set_input(Node *node, int slot, Tensor *tensor) {
    Tensor *old = node->inputs[slot];
    if (old) remove_use(old, node->use_indices[slot]);
    if (old && node->op->is_view) old->graph->view_version++;
    node->inputs[slot] = tensor;
    if (!tensor) return;
    node->use_indices[slot] = tensor->uses.count;
    LIST_PUSH(tensor->graph->arena, tensor->uses,
              (Use){.node = node, .slot = slot, .serial = tensor->graph->use_serial++});
}

void node_add_input(Node *node, Tensor *tensor) {
    assert(!node->guarded);
    if (node->input_count == node->input_capacity)
        reserve_inputs(tensor->graph->arena, node, 2 * node->input_count + 1);
    node_set_input(node, node->input_count++, tensor);
}

void node_add_output(Node *node, Tensor *tensor) {
    int capacity = node->output_count;
    bool is_full = (capacity & (capacity - 1)) == 0; // room doubles, so it runs out at each power of two
    if (is_full)
        node->outputs = list_make_room(tensor->graph->arena, node->outputs, capacity, &capacity, sizeof(Tensor *));
    node->outputs[node->output_count++] = tensor;
    tensor->producer = node;
}

void node_set_params(Graph *graph, Node *node, const void *params, size_t size) {
    void *shared = size ? table_get_bytes(&graph->params, params, size) : NULL;
    if (size && !shared) {
        shared = arena_copy(graph->arena, params, size);
        table_put_bytes(graph->arena, &graph->params, shared, size, shared);
    }
    node->params = shared;
    node->params_size = (unsigned)size;
}

void tensor_replace(Tensor *tensor, Tensor *replacement) {
    assert(tensor != replacement && tensor->graph == replacement->graph);
    while (tensor->uses.count) {
        Use use = tensor->uses.items[tensor->uses.count - 1];
        node_set_input(use.node, use.slot, replacement);
    }
    Tensors outputs = tensor->graph->outputs;
    for (int i = 0; i < outputs.count; i++)
        if (outputs.items[i] == tensor) outputs.items[i] = replacement;
    if (!replacement->name) replacement->name = tensor->name;
    if (!replacement->laid_like) replacement->laid_like = tensor->laid_like;
    tensor->replaced_by = replacement;
}

Tensor *tensor_current(Tensor *tensor) {
    while (tensor->replaced_by) tensor = tensor->replaced_by;
    return tensor;
}

Tensor *tensor_storage(Tensor *tensor, int64_t *offset) {
    int64_t distance = 0;
    for (; tensor->base; tensor = tensor->base) distance += tensor->offset;
    if (offset) *offset = distance;
    return tensor;
}

static bool is_view(const Tensor *tensor) { return tensor->producer && tensor->producer->op->is_view; }

static bool remembers_viewed(const Tensor *tensor) {
    return tensor->viewed && tensor->viewed_version == tensor->graph->view_version;
}

// A loop can leave a chain of views as long as the graph, so each view on the way remembers the answer.
Tensor *tensor_viewed(Tensor *tensor) {
    Tensor *stop = tensor;
    while (is_view(stop) && !remembers_viewed(stop)) stop = stop->producer->inputs[0];
    Tensor *viewed = is_view(stop) ? stop->viewed : stop;
    for (; tensor != stop; tensor = tensor->producer->inputs[0]) {
        tensor->viewed = viewed;
        tensor->viewed_version = tensor->graph->view_version;
    }
    return viewed;
}
