#include "tests/support/nodes.h"

#include <string.h>

#include "compiler/evaluate.h"

const char *kept_text(Text *text) {
    const char *chars = arena_format(test_arena(), "%s", text_chars(text));
    text_free(text);
    return chars;
}

Nodes nodes_of(const Graph *graph, const char *op) {
    Nodes nodes = {0};
    FOR_NODES (node, graph)
        if (!strcmp(node->op->name, op)) LIST_PUSH(test_arena(), nodes, node);
    return nodes;
}

Node *node_named(const Graph *graph, const char *name) {
    Node *node = graph->first;
    while (node && (node->op->is_view || strcmp(node->origin.name, name) != 0)) node = node->next;
    cr_assert_not_null(node, "no node is named %s", name);
    return node;
}

const char *ops_in_order(const Graph *graph) {
    Text text = {0};
    FOR_NODES (node, graph) text_add(&text, "%s%s", node->previous ? " " : "", node->op->name);
    return kept_text(&text);
}

Graph *test_graph(void) {
    Graph *graph = graph_new(test_arena(), "main", NULL);
    graph->evaluator = evaluate_on_cpu;
    return graph;
}

void start_over(Builder *b) {
    *b = (Builder){.graph = test_graph(),
                   .scratch = b->scratch,
                   .origin = origin_unplaced("", PHASE_FORWARD),
                   .escape = b->escape};
}

Tensor *named_leaf(Builder *b, TensorKind kind, const char *name, Shape shape) {
    return named(name, graph_add_tensor(b->graph, kind, DTYPE_F32, shape));
}

Tensor *named(const char *name, Tensor *tensor) {
    assert_ok(graph_name_tensor(tensor, name));
    if (tensor->producer) tensor->producer->origin.name = name;
    return tensor;
}
