// The graph as text and as Graphviz source.
#include <string.h>

#include "compiler/ops/call.h"
#include "tests/support/rig.h"

TestSuite(print, .timeout = 60);

static const char *printed(void (*print)(const Graph *, Text *), Graph *graph) {
    Text text = {0};
    graph_number_nodes(graph);
    print(graph, &text);
    return kept_text(&text);
}

Test(print, a_stage_is_listed_in_the_order_that_it_runs) {
    Rig rig;
    assert_ok(rig_compile(
        &rig, "g (float[2,3] x) => (y) <float[4,3] w> { h = Gemm<transB = 1>(x, w) r = Relu(h) y = ReduceSum(r) }",
        (RigSetup){.options = {.in_place = true, .defer_weight_gradients = true}}));
    Text text = {0};
    stage_print(rig.stages, &text);
    const char *listing = kept_text(&text);
    cr_expect_str_eq(listing,
                     "stage()\n"
                     "  %0: float32[2,3] = Init()\n"
                     "  %2: float32[2,3] = HostLoad(%0, x) over %0\n"
                     "  %4: float32[3,4] strides 1,3 = Transpose(w)\n"
                     "  h: float32[2,4] = MatMul(%2, %4)\n"
                     "  r: float32[2,4] = Map<relu>(h) over h\n"
                     "  y: float32[1,1] = Reduce<sum>(r)\n"
                     "  %8: float32[1] = Reshape(y)\n"
                     "  %9: float32[1] = HostStore<loss>(%8)\n"
                     " weight gradients:\n"
                     "  %11: float32[1,1] = Reshape(%10)\n"
                     "  %12: float32[2,4] strides 0,0 = Expand(%11)\n"
                     "  %13: float32[2,4] = Map<gate>(r, %12) over r\n"
                     "  %14: float32[4,2] strides 1,4 = Transpose(%13)\n"
                     "  %15: float32[3,2] strides 1,3 = Transpose(%2)\n"
                     "  %16: float32[2,3] = Transpose(%15)\n"
                     "  %17: float32[4,3] = MatMul(%14, %16)\n"
                     "  %18: float32[3,4] strides 1,3 = Transpose(%17)\n"
                     "  %19: float32[4,3] = Transpose(%18)\n"
                     "  %21: float32[4,3] = Accumulate(%19, %20)\n",
                     "%s", listing);
    rig_close(&rig);
}

static void build_halving(Builder *b, void *like) {
    Tensor *half = MAP(b, MUL, callee_add_input(b->graph, like), emit_float(b, 0.5));
    LIST_PUSH(test_arena(), b->graph->outputs, half);
}

BuilderTest(print, a_callee_is_listed_once_after_its_sites) {
    Tensor *x = named_leaf(b, TENSOR_STREAM, "x", SHAPE(2));
    Graph *callee = callee_new(b, "halve", false);
    assert_ok(builder_try(b, callee, build_halving, x));
    Tensor *y = named("y", emit_call(b, callee, &x, 1, NULL)->outputs[0]);
    emit_call(b, callee, &y, 1, named("on", graph_add_tensor(b->graph, TENSOR_STREAM, DTYPE_BOOL, (Shape){0})));
    cr_expect_str_eq(printed(graph_print, b->graph), "main()\n"
                                                     "  y: float32[2] = Call<halve#1>(x)\n"
                                                     "  %3: float32[2] = Call<halve#1>(y) if on\n"
                                                     "halve#1(%0: float32[2]) -> %2\n"
                                                     "  %2: float32[2] = Map<mul>(%0, 0.5)\n");
}

BuilderTest(print, dot_has_a_box_for_each_node_and_an_edge_for_each_use) {
    Tensor *y = named("y", MAP(b, ADD, named_leaf(b, TENSOR_VARIABLE, "w", SHAPE(2)), emit_float(b, 1)));
    b->origin = (Origin){"y", .phase = PHASE_BACKWARD, .stage = 1};
    MAP(b, NEG, y);
    cr_expect_str_eq(printed(graph_print_dot, b->graph),
                     "digraph {\n"
                     "  node [shape=box, style=filled, fillcolor=lightgrey];\n"
                     "  t0 [shape=ellipse, label=\"w: float32[2]\"];\n"
                     "  n0 [fillcolor=white, label=\"Map<add>\\ny\\nstage -1\"];\n"
                     "  t0 -> n0;\n"
                     "  n1 [fillcolor=lightblue, label=\"Map<neg>\\ny\\nstage 1\"];\n"
                     "  n0 -> n1 [label=\"[2]\"];\n"
                     "}\n");
}

BuilderTest(print, names_stay_text) {
    static const char *const rows[][3] = {
        // the name, in DOT, in a listing
        {"a\"]; n0 -> n0 [x=\"", "a\\\"]; n0 -> n0 [x=\\\""},
        {"ends in \\", "ends in \\\\"},
        {"\\N\\l", "\\\\N\\\\l"},
        {"&lt;b&gt;", "&amp;lt;b&amp;gt;"},
        {"%s%n é", "%s%n é"},
        {"two\nlines\r\x1b[0m", "two lines  [0m", "two lines  [0m"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        start_over(b);
        b->origin.name = rows[i][0];
        MAP(b, NEG, named_leaf(b, TENSOR_VARIABLE, rows[i][0], SHAPE(2)));
        const char *dot = printed(graph_print_dot, b->graph);
        cr_expect(strstr(dot, arena_format(test_arena(), "label=\"%s: float32[2]\"];\n", rows[i][1])), "%s", dot);
        cr_expect(strstr(dot, arena_format(test_arena(), "\\n%s\\nstage -1\"];\n", rows[i][1])), "%s", dot);
        cr_expect_str_eq(printed(graph_print, b->graph),
                         arena_format(test_arena(), "main()\n  %%1: float32[2] = Map<neg>(%s)\n",
                                      rows[i][2] ? rows[i][2] : rows[i][0]));
    }
}
