// tests/support/rig.h: a look inside the compiler, on models in the text form of onnx_text.h or on graphs built by
// hand.
#pragma once

#include "compiler/ops/emit.h"
#include "compiler/passes/passes.h"
#include "runtime/executor.h"
#include "tests/support/support.h"

enum { RIG_ANCHORS = 8, RIG_STAGES = 3 };

// Training minimises the model's first output, which must be one number. Every pass is verified.
typedef struct RigSetup {
    Mode mode;
    const char *anchors[RIG_ANCHORS];
    StageOptions options;
    int stages; // 0 means 1
} RigSetup;

// All stages of a model in this process. Each input is fed -1, 2, -3, 4, ...
typedef struct Rig {
    RigSetup setup;
    Model model;
    Compiled compiled;
    Stage stages[RIG_STAGES];
    Device *device;
    Executor executors[RIG_STAGES];
} Rig;

// Compiles without running. Close the rig even after an error.
Error *rig_compile(Rig *rig, const char *text, RigSetup setup);
// Compiles and runs one micro-batch. An error ends the test.
void rig_run(Rig *rig, const char *text, RigSetup setup);
void rig_close(Rig *rig);

// Values as text, such as "1 2.5 nan". Equal texts mean equal bits.
const char *rig_values(const Rig *rig, const Result *result);
// Of an anchor or, when predicting, an output.
const char *rig_named(const Rig *rig, const char *name);
// The loss and every weight's gradient.
const char *rig_training_values(const Rig *rig);
#define expect_values(rig, name, values) cr_expect_str_eq(rig_named(rig, name), values)

// The nodes with that op, such as "Map".
Nodes nodes_of(const Graph *graph, const char *op);
// The forward node that was made for the model's node of that name, ignoring views. Its absence ends the test.
Node *node_named(const Graph *graph, const char *name);
// The nodes' ops in order, with spaces between.
const char *ops_in_order(const Graph *graph);
// Takes the text's memory.
const char *kept_text(Text *text);

// A test whose body has a builder, `b`, on an empty graph.
#define BuilderTest(suite, name)                                                                                       \
    static void build_##name(Builder *b, void *unused);                                                                \
    Test(suite, name) { assert_ok(builder_run(graph_new(test_arena(), "main", NULL), build_##name, NULL)); }           \
    static void build_##name(Builder *b, __attribute__((unused)) void *unused)

// Leaves the graph for an empty one.
void start_over(Builder *b);
// A float tensor without a producer.
Tensor *named_leaf(Builder *b, TensorKind kind, const char *name, Shape shape);
// Names the tensor and its producer.
Tensor *named(const char *name, Tensor *tensor);
