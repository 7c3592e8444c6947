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
        if (kinds >> tensor->kind & 1 && tensor->name && table_get(&graph->names, tensor->name) == tensor)
            LIST_PUSH(graph->arena, list, tensor);
    }
    if (list.count) qsort(list.items, (size_t)list.count, sizeof(Tensor *), by_kind_and_name);
    return list;
}

static void link_node(Graph *graph, Node *node, Node *before) {
    node->next = before;
    node->previous = before ? before->previous : graph->last;
    *(node->previous ? &node->previous->next : &graph->first) = node;
    *(before ? &before->previous : &graph->last) = node;
}

static void unlink_node(Graph *graph, const Node *node) {
    *(node->previous ? &node->previous->next : &graph->first) = node->next;
    *(node->next ? &node->next->previous : &graph->last) = node->previous;
}

Node *graph_add_node(Graph *graph, const Op *op, Tensor *const *inputs, int count, Tensor *guard, Node *before) {
    Node *node = ARENA_NEW(graph->arena, Node, 1);
    *node = (Node){.op = op, .input_count = count, .guarded = guard != NULL};
    node->inputs = ARENA_NEW(graph->arena, Tensor *, count + 1);
    for (int i = 0; i < node_read_count(node); i++) node_set_input(node, i, i < count ? inputs[i] : guard);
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

static void forget_use(Tensor *tensor, const Node *node, int slot) {
    int at = tensor->uses.count - 1;
    while (tensor->uses.items[at].node != node || tensor->uses.items[at].slot != slot) at--;
    memmove(&tensor->uses.items[at], &tensor->uses.items[at + 1], (size_t)(--tensor->uses.count - at) * sizeof(Use));
}

Tensor *node_operand(const Node *node, int index) {
    if (index < node->input_count) return node->inputs[index];
    return index < node->input_count + node->output_count ? node->outputs[index - node->input_count] : node_guard(node);
}

void node_set_input(Node *node, int slot, Tensor *tensor) {
    if (node->inputs[slot]) forget_use(node->inputs[slot], node, slot);
    node->inputs[slot] = tensor;
    if (tensor) LIST_PUSH(tensor->graph->arena, tensor->uses, (Use){node, slot});
}

void node_add_output(Node *node, Tensor *tensor) {
    int capacity = node->output_count;
    if (!(capacity & (capacity - 1))) // room doubles, so it runs out at each power of two
        node->outputs = list_make_room(tensor->graph->arena, node->outputs, capacity, &capacity, sizeof(Tensor *));
    node->outputs[node->output_count++] = tensor;
    tensor->producer = node;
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

Tensor *tensor_viewed(Tensor *tensor) {
    while (tensor->producer && tensor->producer->op->is_view) tensor = tensor->producer->inputs[0];
    return tensor;
}
