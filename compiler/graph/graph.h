// compiler/graph/graph.h: nodes in an order that they can run in, and the registry of their tensors.
#pragma once

#include "base/table.h"
#include "base/text.h"
#include "runtime/program.h"

typedef struct Graph Graph;
typedef struct Node Node;
typedef struct Tensor Tensor;
typedef struct Op Op;

typedef LIST(Tensor *) Tensors;
typedef LIST(Node *) Nodes;

// Only an activation has a producer. Listings keep this order.
typedef enum TensorKind {
    TENSOR_STREAM,   // fed for every micro-batch
    TENSOR_CONSTANT, // fixed at compile time
    TENSOR_VARIABLE, // kept from step to step
    TENSOR_ARGUMENT, // an input of a callee
    TENSOR_ACTIVATION,
} TensorKind;

typedef struct Use {
    Node *node;
    int slot;
} Use;

struct Tensor {
    Graph *graph;
    int id;           // counts the graph's tensors
    const char *name; // NULL unless the model named it
    TensorKind kind;
    union { // row-major until the layouts are settled
        View view;
        struct {
            DType dtype;
            Shape shape;
            int64_t strides[MAX_RANK];
        };
    };
    DType declared; // the model's type, which `dtype` stands in for
    Node *producer;
    LIST(Use) uses;
    Tensor *replaced_by;

    int index;        // of a stream's feed or a variable's parameter; -1 for a stream of settings
    bool known;       // depends on constants alone
    const void *data; // its row-major value, for a constant and for whatever has been evaluated
    bool needs_gradient;
    Tensor *laid_like; // the layout that it would like: a gradient's is its tensor's
    bool is_sequence;  // only while importing; nothing then counts but its type and its `elements`
    Tensors elements;

    // A view or an in-place result lies `offset` elements from the first of `base`.
    Tensor *base;
    int64_t offset;
    bool external; // it lies at `address`, in memory that the program's owner provides
    Address address;
};

// Among nodes that are ready, early ones run first, and late ones wait until they are needed.
typedef enum Priority { PRIORITY_NORMAL, PRIORITY_EARLY, PRIORITY_LATE } Priority;

// What a node takes over from the node that it was made for.
typedef struct Origin {
    const char *name; // of the model's node; inside a call, "site/node"
    const char *site; // the outermost call that it was inlined from, or NULL
    Phase phase;
    Priority priority;
    int stage, site_stage; // -1 until placed; before that, what the model's attributes ask for
} Origin;

static inline Origin origin_unplaced(const char *name, Phase phase) {
    return (Origin){name, .phase = phase, .stage = -1, .site_stage = -1};
}

struct Node {
    const Op *op;
    Origin origin;
    Tensor **inputs, **outputs;
    int input_count, output_count;
    bool guarded; // inputs[input_count] is a bool scalar, and the node runs only where it is true
    void *params; // the op's own struct, free of padding
    size_t params_size;
    Graph *callee;
    Nodes after; // must run first, although no data says so
    Node *previous, *next;
    int position; // see graph_number_nodes
};

struct Graph {
    Arena *arena; // shared with its callees
    const char *name;
    Graph *outer;                // where names that it lacks are looked up
    Graph *caller;               // the graph that it was built from; NULL for the outermost
    const char *instruction_set; // of the outermost graph: for computing constants; NULL for the best
    int callee_count;            // of the outermost graph
    Node *first, *last;
    Tensors tensors;
    Table names;
    // A callee's signature. Its last inputs stand for `captured`, which are tensors of other graphs.
    Tensors inputs, outputs, captured;
    Table stand_ins; // from another graph's tensor to its twin here
    Table gradients; // backward callees, by what is given and wanted
};

#define FOR_NODES(node, graph) for (Node * (node) = (graph)->first; (node); (node) = (node)->next)
#define FOR_NODES_REVERSED(node, graph) for (Node * (node) = (graph)->last; (node); (node) = (node)->previous)

Graph *graph_new(Arena *arena, const char *name, Graph *outer);
// The graph that all of its callers lead back to.
Graph *graph_outermost(Graph *graph);

Tensor *graph_add_tensor(Graph *graph, TensorKind kind, DType dtype, Shape shape);
// A tensor like that one, perhaps of another graph, without producer, uses or name.
Tensor *graph_clone_tensor(Graph *graph, const Tensor *tensor);
// A taken name is an error.
Error *graph_name_tensor(Tensor *tensor, const char *name);
// Looks in this graph, then outward. Gives the tensor that now holds the named value, or NULL.
Tensor *graph_find(const Graph *graph, const char *name);
// The named tensors of the kinds whose bits are set, kind by kind and then by name.
Tensors graph_list(Graph *graph, unsigned kinds);

// The node has no outputs yet. `guard` and `before` may be NULL.
Node *graph_add_node(Graph *graph, const Op *op, Tensor *const *inputs, int count, Tensor *guard, Node *before);
// Its `next` and `previous` stay as they were, so a walk may go on from it.
void graph_remove_node(Graph *graph, Node *node);
void graph_move_node(Graph *graph, Node *node, Node *before);
// Sets each node's position, from 0, and returns their number.
int graph_number_nodes(Graph *graph);

// The inputs, and the guard if there is one.
static inline int node_read_count(const Node *node) { return node->input_count + node->guarded; }
static inline Tensor *node_guard(const Node *node) { return node->guarded ? node->inputs[node->input_count] : NULL; }
// Its operands in its kernel's order: inputs, outputs, guard.
static inline int node_operand_count(const Node *node) { return node_read_count(node) + node->output_count; }
Tensor *node_operand(const Node *node, int index);
// What must run before it: the producer of each tensor that it reads, which may be NULL, and then `after`.
static inline int node_predecessor_count(const Node *node) { return node_read_count(node) + node->after.count; }
static inline Node *node_predecessor(const Node *node, int index) {
    int reads = node_read_count(node);
    return index < reads ? node->inputs[index]->producer : node->after.items[index - reads];
}
void node_set_input(Node *node, int slot, Tensor *tensor);
void node_add_output(Node *node, Tensor *tensor);

// Moves every use, and any place among the graph's outputs, to `replacement`. The name follows.
void tensor_replace(Tensor *tensor, Tensor *replacement);
Tensor *tensor_current(Tensor *tensor);
// The tensor that owns the memory. `offset`, if given, receives the distance from its start in elements.
Tensor *tensor_storage(Tensor *tensor, int64_t *offset);
// The tensor that a chain of views starts from.
Tensor *tensor_viewed(Tensor *tensor);
// Whether it is a stream of the data, and not of settings.
static inline bool tensor_is_fed(const Tensor *tensor) { return tensor->kind == TENSOR_STREAM && tensor->index >= 0; }
static inline int64_t tensor_count(const Tensor *tensor) { return shape_count(tensor->shape); }
// A negative axis counts from the end.
static inline int64_t tensor_dim(const Tensor *tensor, int64_t axis) {
    return tensor->shape.dims[axis < 0 ? axis + tensor->shape.rank : axis];
}

// One node to a line, then each callee; the same text on every run.
void graph_print(const Graph *graph, Text *text);
void graph_print_dot(const Graph *graph, Text *text);
// Checks order, uses and types, and that no write races with a read. Callees are checked too.
Error *graph_verify(Graph *graph);
