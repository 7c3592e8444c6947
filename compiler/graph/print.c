// The graph as text, and as Graphviz source.
#include <ctype.h>
#include <inttypes.h>

#include "compiler/graph/op.h"

// A control character in a name would break its line, or drive the terminal.
static void print_plainly(const char *name, Text *text) {
    size_t start = text->length;
    text_add(text, "%s", name);
    for (char *c = text->chars + start; *c; c++)
        if (iscntrl((unsigned char)*c)) *c = ' ';
}

static void print_name(const Tensor *tensor, Text *text) {
    double value;
    if (tensor->kind == TENSOR_CONSTANT && tensor_count(tensor) == 1) {
        dtype_convert(&value, DTYPE_F64, tensor->data, tensor->dtype, 1);
        text_add(text, "%g", value);
    } else if (tensor->name) {
        print_plainly(tensor->name, text);
    } else {
        text_add(text, "%%%d", tensor->id);
    }
}

static void print_typed(const Tensor *tensor, Text *text) {
    print_name(tensor, text);
    text_add(text, ": %s%s", dtype_name(tensor->dtype), shape_text(tensor->shape).chars);
    if (view_has_order(&tensor->view, order_row_major())) return;
    for (int i = 0; i < tensor->shape.rank; i++)
        text_add(text, "%s%" PRId64, i ? "," : " strides ", tensor->strides[i]);
}

static void print_list(Tensor *const *tensors, int count, void (*print)(const Tensor *, Text *), Text *text) {
    for (int i = 0; i < count; i++) {
        if (i) text_add(text, ", ");
        print(tensors[i], text);
    }
}

static void print_op(const Node *node, Text *text) {
    text_add(text, "%s", node->op->name);
    if (!node->op->describe) return;
    text_add(text, "<");
    node->op->describe(node, text);
    text_add(text, ">");
}

static void print_node(const Node *node, Text *text) {
    text_add(text, "  ");
    print_list(node->outputs, node->output_count, print_typed, text);
    if (node->output_count) text_add(text, " = ");
    print_op(node, text);
    text_add(text, "(");
    print_list(node->inputs, node->input_count, print_name, text);
    text_add(text, ")");
    if (node->guarded) {
        text_add(text, " if ");
        print_name(node_guard(node), text);
    }
    if (!node->op->is_view && node->output_count && node->outputs[0]->base) {
        text_add(text, " over ");
        print_name(node->outputs[0]->base, text);
    }
    text_add(text, "\n");
}

static void print_graph(const Graph *graph, Arena *arena, Table *printed, Text *text) {
    static const char *const phases[] = {
        [PHASE_FORWARD] = "forward", [PHASE_BACKWARD] = "backward", [PHASE_WEIGHT_GRADIENTS] = "weight gradients"};
    table_put(arena, printed, graph->name, text);
    text_add(text, "%s(", graph->name);
    print_list(graph->inputs.items, graph->inputs.count, print_typed, text);
    text_add(text, ")%s", graph->outputs.count ? " -> " : "");
    print_list(graph->outputs.items, graph->outputs.count, print_name, text);
    text_add(text, "\n");
    FOR_NODES (node, graph) {
        if (node->previous && node->previous->origin.phase != node->origin.phase)
            text_add(text, " %s:\n", phases[node->origin.phase]);
        print_node(node, text);
    }
    FOR_NODES (node, graph) {
        if (node->callee && !table_get(printed, node->callee->name)) print_graph(node->callee, arena, printed, text);
    }
}

void graph_print(const Graph *graph, Text *text) {
    Arena arena = {0};
    print_graph(graph, &arena, &(Table){0}, text);
    arena_free(&arena);
}

// Takes the label's memory. Graphviz gives meaning to quotes, backslashes and HTML entities.
static void add_label(Text *text, Text *label) {
    text_add(text, "label=\"");
    for (const char *c = text_chars(label); *c; c++) {
        switch (*c) {
        case '&': text_add(text, "&amp;"); break;
        case '\n': text_add(text, "\\n"); break;
        case '"':
        case '\\': text_add(text, "\\%c", *c); break;
        default: text_add(text, "%c", *c);
        }
    }
    text_add(text, "\"");
    text_free(label);
}

static void print_dot_source(const Tensor *tensor, Text *text) {
    Text label = {0};
    print_typed(tensor, &label);
    text_add(text, "  t%d [shape=ellipse, ", tensor->id);
    add_label(text, &label);
    text_add(text, "];\n");
}

void graph_print_dot(const Graph *graph, Text *text) {
    static const char *const colours[] = {
        [PHASE_FORWARD] = "white", [PHASE_BACKWARD] = "lightblue", [PHASE_WEIGHT_GRADIENTS] = "lightyellow"};
    text_add(text, "digraph {\n  node [shape=box, style=filled, fillcolor=lightgrey];\n");
    for (int i = 0; i < graph->tensors.count; i++) {
        const Tensor *tensor = graph->tensors.items[i];
        if (!tensor->producer && tensor->uses.count && tensor->kind != TENSOR_CONSTANT) print_dot_source(tensor, text);
    }
    FOR_NODES (node, graph) {
        Text label = {0};
        print_op(node, &label);
        text_add(&label, "\n");
        print_plainly(node->origin.name, &label);
        text_add(&label, "\nstage %d", node->origin.stage);
        text_add(text, "  n%d [fillcolor=%s, ", node->position, colours[node->origin.phase]);
        add_label(text, &label);
        text_add(text, "];\n");
        for (int i = 0; i < node_read_count(node); i++) {
            const Tensor *input = node->inputs[i];
            if (input->producer)
                text_add(text, "  n%d -> n%d [label=\"%s\"];\n", input->producer->position, node->position,
                         shape_text(input->shape).chars);
            else if (input->kind != TENSOR_CONSTANT)
                text_add(text, "  t%d -> n%d;\n", input->id, node->position);
        }
    }
    text_add(text, "}\n");
}
