// compiler/graph/graph.h: nodes in an order that they can run in, and the registry of their tensors.
//
// A node applies one primitive operator (an Op) to input tensors, and produces output tensors. A view is a node that
// computes nothing: its output is its input's memory under other strides. A callee is a graph that Call nodes run, such
// as a function or a loop's body; each such node is a site. A guard is a bool that decides whether a node runs.
#pragma once

#include "base/table.h"
#include "base/text.h"
#include "compiler/graph/origin.h"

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

// The tensor is node->inputs[slot].
typedef struct Use {
    Node *node;
    int slot;
    int serial; // rises with each use that the graph gains, so the older of two uses has the lower one
} Use;

// A large model has millions of these, so the fields are ordered to leave no padding.
struct Tensor {
    Graph *graph;
    const char *name; // NULL unless the model named it
    int id;           // counts the graph's tensors
    int index;        // of a stream in the request, or of a variable's parameter; -1 for a stream of settings
    TensorKind kind;
    DType declared; // the model's type, which `dtype` stands in for
    union {         // row-major until the layouts are settled
        View view;
        struct {
            DType dtype;
            Shape shape;
            int64_t strides[MAX_RANK];
        };
    };
    Node *producer;
    LIST(Use) uses; // in no particular order
    Tensor *replaced_by;
    const void *data;  // its row-major value, for a constant and for whatever has been evaluated
    Tensor *laid_like; // the tensor whose layout it prefers; a gradient prefers that of the tensor that it is for
    Tensors elements;  // of a sequence

    // A view or an in-place result lies `offset` elements from the first of `base`.
    Tensor *base;
    int64_t offset;
    Address address; // in the program's memory

    // What tensor_viewed last found, which holds while `viewed_version` is the graph's `view_version`.
    Tensor *viewed;
    int viewed_version;

    bool known; // depends on constants alone
    bool needs_gradient;
    bool is_sequence; // only while importing; nothing then counts but its type and its `elements`
    bool external;    // it lies in memory that the program's owner provides, and the memory plan leaves it there
};

struct Node {
    const Op *op;
    Origin origin;
    Tensor **inputs, **outputs;
    int *use_indices; // by slot: where in that input's `uses` this node is
    int input_count, output_count;
    int input_capacity;
    int position;       // see graph_number_nodes
    const void *params; // the op's own struct, free of padding; nodes with equal params share one copy
    unsigned params_size;
    bool guarded; // inputs[input_count] is a bool scalar, and the node runs only where it is true
    Graph *callee;
    Nodes after; // must run first, although no data says so
    Node *previous, *next;
};

// Computes the `data` of a known tensor. That takes the whole compiler, so the graph's maker supplies it.
typedef Error *Evaluator(Tensor *tensor);

struct Graph {
    Arena *arena; // shared with its callees
    const char *name;
    Graph *outer;         // where names that it lacks are looked up
    Graph *caller;        // the graph that it was built from; NULL for the outermost
    Evaluator *evaluator; // of the outermost graph
    int callee_count;     // of the outermost graph
    Node *first, *last;
    Tensors tensors;
    Table names;
    Table params;               // every distinct value that its nodes' params have had
    int use_serial;             // of the next use
    int view_version;           // rises whenever a view gets another input
    int64_t most_scratch_bytes; // that any one builder_run has needed
    // A callee's signature. Its last inputs stand for `captured`, which are tensors of other graphs.
    Tensors inputs, outputs, captured;
    Table stand_ins; // from another graph's tensor to the one that stands for it here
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

// The node has no outputs yet. `guard` and `before` may be NULL, and so may `inputs` if the caller then sets each.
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
static inline bool node_is_forward(const Node *node) { return node->origin.phase == PHASE_FORWARD; }
void node_set_input(Node *node, int slot, Tensor *tensor);
// The node must have no guard.
void node_add_input(Node *node, Tensor *tensor);
void node_add_output(Node *node, Tensor *tensor);
// The params are copied.
void node_set_params(Graph *graph, Node *node, const void *params, size_t size);

// Moves every use, and any place among the graph's outputs, to `replacement`. The name follows.
void tensor_replace(Tensor *tensor, Tensor *replacement);
Tensor *tensor_current(Tensor *tensor);
// The tensor that owns the memory. `offset`, if given, receives the distance from its start in elements. This walks the
// chain of bases, which may be as long as the graph, so a pass over all nodes keeps a table instead.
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
