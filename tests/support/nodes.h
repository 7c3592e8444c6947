// tests/support/nodes.h: building a graph by hand, and finding the nodes of any graph.
#pragma once

#include "compiler/ops/emit.h"
#include "compiler/passes/passes.h"
#include "tests/support/support.h"

// The nodes with that op, such as "Map".
Nodes nodes_of(const Graph *graph, const char *op);
// The forward node that was made for the model's node of that name, ignoring views. Its absence ends the test.
Node *node_named(const Graph *graph, const char *name);
// The nodes' ops in order, with spaces between.
const char *ops_in_order(const Graph *graph);
// Takes the text's memory.
const char *kept_text(Text *text);

// An empty graph that can compute its constants.
Graph *test_graph(void);

// A test whose body has a builder, `b`, on an empty graph.
#define BuilderTest(suite, name)                                                                                       \
    static void build_##name(Builder *b, void *unused);                                                                \
    Test(suite, name) { assert_ok(builder_run(test_graph(), build_##name, NULL)); }                                    \
    static void build_##name(Builder *b, __attribute__((unused)) void *unused)

// Leaves the graph for an empty one.
void start_over(Builder *b);
// A float tensor without a producer.
Tensor *named_leaf(Builder *b, TensorKind kind, const char *name, Shape shape);
// Names the tensor and its producer.
Tensor *named(const char *name, Tensor *tensor);
