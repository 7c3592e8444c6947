// Local functions, branches and loops: their callees, captures and gradients.
#include <string.h>

#include "compiler/onnx/import.h"
#include "compiler/ops/call.h"
#include "tests/support/graphs.h"
#include "tests/support/onnx_text.h"
#include "tests/support/rig.h"

TestSuite(calls, .timeout = 60);

#define FUNCTION " <domain: \"f\"> "
#define TIMES FUNCTION "Times (a, b) => (c) { c = Mul(a, b) }"

static const RigSetup with_gradients = {MODE_TRAIN, {"y", "grad:x", "grad:w"}, {.in_place = true, .outline = true}};

// `expected` is y, dx and dw.
static void expect_training(const char *text, const char *expected) {
    Rig rig;
    rig_run(&rig, text, with_gradients);
    const char *got = arena_format(test_arena(), "%s %s %s", rig_named(&rig, "y"), rig_named(&rig, "grad:x"),
                                   rig_named(&rig, "grad:w"));
    cr_expect_str_eq(got, expected, "got %s, not %s, from %s", got, expected, text);
    rig_close(&rig);
}

// Runs the passes up to the gradients again, on a graph whose calls are then still there.
static Nodes sites_before_inlining(Builder *b, Rig *rig, const char *text) {
    assert_ok(rig_compile(rig, text, (RigSetup){MODE_TRAIN}));
    ModelWork work = {&rig->compiled};
    start_over(b);
    import_model(b, &work);
    add_results(b, &work);
    differentiate(b, &work);
    assert_ok(graph_verify(b->graph));
    return nodes_of(b->graph, "Call");
}

// A letter for each site, the same for sites that share a callee; capitals for the backward pass.
static const char *callees_of(Builder *b, const char *text) {
    Rig rig;
    Nodes sites = sites_before_inlining(b, &rig, text);
    char *letters = ARENA_NEW(test_arena(), char, sites.count + 1), next[] = {'a', 'A'};
    for (int i = 0; i < sites.count; i++) {
        int first = 0;
        while (sites.items[first]->callee != sites.items[i]->callee) first++;
        letters[i] = first < i ? letters[first] : next[sites.items[i]->origin.phase]++;
    }
    rig_close(&rig);
    return letters;
}

BuilderTest(calls, sites_share_one_forward_and_one_backward_callee) {
    static const char *const texts[] = {
        "g () => (y) <float x = {2}, float w = {3}> { h = f.Times(x, w) y = f.Times(h, w) }" TIMES,
        "g () => (y) <float x = {2}, float w = {3}, int64 n = {2}> "
        "{ y = Loop<body = step (i, go, h) => (go, k) { k = Mul(h, w) }>(n, , x) }",
    };
    for (int i = 0; i < COUNT_OF(texts); i++) {
        cr_expect_str_eq(callees_of(b, texts[i]), "aaAA");
        expect_training(texts[i], "18 9 12");
    }
}

BuilderTest(calls, a_callee_is_built_for_each_set_of_types_attributes_and_wanted_gradients) {
    static const char *const rows[][2] = {
        {"p = f.Leak(two) q = f.Leak(other)", "aaAA"},
        {"p = f.Leak(two) q = f.Leak(three)", "abAB"},
        {"p = f.Leak<slope = 0.5>(two) q = f.Leak<slope = 0.5>(other)", "aaAA"},
        {"p = f.Leak<slope = 0.5>(two) q = f.Leak<slope = 0.25>(other)", "abAB"},
        {"p = f.Leak(two) q = f.Leak:steep(other)", "abAB"},
        {"p = f.Times(two, other) q = f.Times(fed, other)", "aaAB"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        const char *text =
            arena_format(test_arena(),
                         "g (float[2] fed) => (y) <float[2] two, float[2] other, float[3] three> "
                         "{ %s all = Concat<axis = 0>(p, q) y = ReduceSum(all) }" TIMES FUNCTION
                         "Leak <slope = 0.1> (a) => (b) { b = LeakyRelu<alpha = @slope>(a) } "
                         "<domain: \"f\", overload: \"steep\"> Leak (a) => (b) { b = LeakyRelu<alpha = 2.0>(a) }",
                         rows[i][0]);
        const char *callees = callees_of(b, text);
        cr_expect_str_eq(callees, rows[i][1], "%s gives %s", rows[i][0], callees);
    }
}

Test(calls, values_and_gradients_cross_the_boundary) {
    static const char *const rows[][3] = {
        // The function's names are its own, whatever the caller and other functions mean by them.
        {"t = f.Inner(x) y = Mul(t, w)",
         "Inner (w) => (x) { s = Constant<value_ints = [5]>() t = Expand(w, s) x = f.Sum(t) }" FUNCTION
         "Sum (t) => (w) { w = ReduceSum<keepdims = 0>(t) }",
         "30 15 10"},
        {"p, q = f.Swap(x, w) y = Sub(p, q)", "Swap (a, b) => (b, a) {}", "1 -1 1"},
        {"p, q = f.Twice(x, w) y = Add(p, q)", "Twice (a, b) => (c, c) { c = Mul(a, b) }", "12 6 4"},
        {", y = f.Both(x, w)", "Both (a, b) => (c, d) { c = Mul(a, b) d = Mul(b, b) }", "9 0 6"},
        {"p = f.Both(x, w) , q = f.Both(w, x) y = Add(p, q)", "Both (a, b) => (c, d) { c = Mul(a, b) d = Mul(b, b) }",
         "10 7 2"},
        {"m = f.Above(w, x) y = Where(m, x, w)", "Above (a, b) => (c) { c = Greater(a, b) }", "2 1 0"},
        {"p = f.Cap(x, , w) y = f.Cap(p, w)", "Cap (a, low, high) => (c) { c = Clip(a, low, high) }", "3 0 1"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++)
        expect_training(arena_format(test_arena(), "g () => (y) <float x = {2}, float w = {3}> { %s }" FUNCTION "%s",
                                     rows[i][0], rows[i][1]),
                        rows[i][2]);
}

Test(calls, branches_and_loops_train) {
    static const char branches[] = "c = Cast<to = 9>(flag) y = If<then_branch = yes () => (p) { p = Mul(x, x) }, "
                                   "else_branch = no () => (q) <float k = {3}> { q = Mul(k, w) }>(c)";
    static const char loop[] = "y = Loop<body = step (i, go, v) => (go, k) { k = Mul(v, w) }>(n, , x)";
    static const char *const rows[][3] = {
        {"float x = {2}, float w = {5}, int64 flag = {1}", branches, "4 4 0"},
        {"float x = {2}, float w = {5}, int64 flag = {0}", branches, "15 0 3"},
        {"float x = {2}, float w = {5}, float flag = {1}", branches, "4 4 0"}, // a weight is known only at run time
        {"float x = {2}, float w = {5}, float flag = {0}", branches, "15 0 3"},
        {"float x = {5}, float w = {2}, int64 n = {3}", loop, "40 8 60"},
        {"float x = {5}, float w = {2}, int64 n = {0}", loop, "5 1 0"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++)
        expect_training(arena_format(test_arena(), "g () => (y) <%s> { %s }", rows[i][0], rows[i][1]), rows[i][2]);
}

static const char *stopping_loop(const char *weights, const char *outputs, const char *update) {
    return arena_format(test_arena(),
                        "g () => (y) <float x = {5}, float w = {2}, %s> { start = Less(x, stop) %s = Loop<body = "
                        "step (i, go, v) => (more, k, v) { k = %s top = ReduceMax(k) more = Less(top, stop) }>"
                        "(n, start, x) }",
                        weights, outputs, update);
}

Test(calls, a_loop_with_a_bound_may_stop_at_run_time) {
    static const char *const rows[][2] = {
        {"int64 n = {6}, float stop = {30}", "40 8 60"},
        {"int64 n = {2}, float stop = {30}", "20 4 20"},
        {"int64 n = {6}, float stop = {1}", "5 1 0"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) expect_training(stopping_loop(rows[i][0], "y", "Mul(v, w)"), rows[i][1]);
    expect_model_refusal(stopping_loop("int64 n = {9223372036854775807}, float stop", "y", "Mul(v, w)"),
                         "needs a trip count of at most 65536");
    expect_model_refusal(stopping_loop("int64 n = {2}, float stop", "y, all", "Mul(v, w)"), "cannot have scan outputs");
    expect_model_refusal(stopping_loop("int64 n = {2}, float stop, float[3] wide", "y", "Mul(v, wide)"),
                         "cannot go from [] to [3]");
}

BuilderTest(calls, captures_come_once_each_in_order_of_first_use) {
    Rig rig;
    Nodes sites = sites_before_inlining(
        b, &rig,
        "g (bool c) => (y) <float u, float v, float w, float x, int64 n = {1}> { "
        "y = Loop<body = step (i, go, h) => (go, k) <float own = {2}> { p = Mul(w, own) q = Clip(h, , w) "
        "r = If<then_branch = yes () => (t) { t = Mul(u, w) }, else_branch = no () => (v) {}>(c) "
        "k = Sum(p, q, r, u) }>(n, , x) }");
    const Node *site = sites.items[0];
    static const char *const names[] = {"x", "w", "c", "u", "v"};
    cr_assert_eq(site->input_count, 1 + COUNT_OF(names)); // the trip's number comes first
    for (int i = 0; i < COUNT_OF(names); i++) cr_expect_eq(site->inputs[i + 1], graph_find(b->graph, names[i]));
    rig_close(&rig);
}

static void call_with(Builder *b, void *arguments) {
    const Tensors *given = arguments;
    Graph *callee = callee_new(b, "f", false);
    LIST_PUSH(test_arena(), callee->outputs,
              callee_add_input(callee, graph_add_tensor(b->graph, TENSOR_VARIABLE, DTYPE_F32, SHAPE(2))));
    emit_call(b, callee, given->items, given->count, NULL);
}

BuilderTest(calls, arguments_must_match_the_callee) {
    Tensor *three = named_leaf(b, TENSOR_VARIABLE, "three", SHAPE(3)), *integers = emit_iota(b, 2, 0, 1);
    expect_refusal(builder_try(b, b->graph, call_with, &(Tensors){&three, 1}), "float32[2]", "float32[3]");
    expect_refusal(builder_try(b, b->graph, call_with, &(Tensors){&integers, 1}), "float32[2]", "int64[2]");
    expect_refusal(builder_try(b, b->graph, call_with, &(Tensors){0}), "takes 1 inputs, not 0");
}

Test(calls, faulty_functions_are_refused) {
    static const char *const rows[][2] = {
        {"F (a) => (b) { b = f.F(a) }", "calls itself"},
        {"F (a) => (b) { b = f.G(a) }" FUNCTION "G (a) => (b) { b = f.F(a) }", "calls itself"},
        {"F (a) => (b) { b = Neg(a) }" FUNCTION "F (a) => (b) { b = Abs(a) }", "two functions are named \"F\""},
        {"F (a) => (b) { b = Mul(a, x) }", "\"x\" is used, but"},
        {"F () => (b) { b = Constant<value_int = 1>() }", "0 inputs, and 1 are passed"},
        {"F (a) => () {}", "output 0"},
        {"G (a) => (a) {}", "f.F"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++)
        expect_model_refusal(
            arena_format(test_arena(), "g () => (y) <float x> { y = f.F(x) }" FUNCTION "%s", rows[i][0]), rows[i][1]);
}

static const char *in_nested_loops(const char *node) {
    for (int depth = 0; depth < 30; depth++)
        node = arena_format(test_arena(), "y = Loop<body = step (i, go, x) => (go, y) { %s }>(n, , x)", node);
    return arena_format(test_arena(), "g () => (y) <float[1,2] x = {1, 2}, int64 n = {1}> { %s }", node);
}

Test(calls, deeply_nested_loops_run_or_are_refused_in_good_time) {
    expect_output(in_nested_loops("y = Neg(x)"), "[1,2]", "-1 -2");
    expect_model_refusal(in_nested_loops("y = MatMul(x, x)"), "inner dimensions differ");
}

// Softmax keeps the additions from fusing. Of one element it gives 1.
#define INCREMENT FUNCTION "Increment (a) => (b) { one = Softmax(a) b = Add(a, one) }"

Test(calls, a_callee_overwrites_its_input_only_where_the_caller_is_done_with_it) {
    for (int kept = 0; kept < 2; kept++) {
        Rig rig;
        rig_run(&rig,
                arena_format(test_arena(),
                             "g () => (y) <float[1,1] w = {0}> { zero = MatMul(w, w) p = f.Increment(zero) "
                             "q = f.Increment(p) y = Concat<axis = 0>(%s) }" INCREMENT,
                             kept ? "zero, p, q" : "q, q"),
                (RigSetup){MODE_PREDICT, .options.in_place = true});
        const Graph *graph = rig.stages->graph;
        Tensor *last = node_named(graph, "make_q/make_b")->outputs[0];
        cr_expect_eq(tensor_storage(last, NULL) == node_named(graph, "make_zero")->outputs[0], !kept);
        expect_values(&rig, "y", kept ? "0 1 2" : "2 2");
        rig_close(&rig);
    }
}

Test(calls, an_output_that_views_an_input_shares_its_memory_and_protects_it) {
    Rig rig;
    rig_run(&rig,
            "g (float[2,2] x) => (y, z) { t = f.Turn(x) y = Relu(x) z = Concat<axis = 0>(t, t) }" FUNCTION
            "Turn (a) => (b) { b = Transpose(a) }",
            (RigSetup){MODE_PREDICT, .options.in_place = true});
    const Node *relu = node_named(rig.stages->graph, "make_y");
    cr_expect_eq(nodes_of(rig.stages->graph, "Transpose").items[0]->outputs[0]->base, relu->inputs[0]);
    cr_expect_null(relu->outputs[0]->base);
    expect_values(&rig, "z", "-1 -3 2 4 -1 -3 2 4");
    rig_close(&rig);
}

Test(calls, each_site_updates_the_running_statistics_that_it_passed) {
    Rig rig;
    rig_run(
        &rig,
        "g (float[2,1] x) => (y) <float[1] s, float[1] mean = {0}, float[1] variance = {1}> { d = Add(x, x) "
        "p = f.Norm(x, s, mean, variance) q = f.Norm(d, s, mean, variance) r = Add(p, q) y = ReduceSum(r) }" FUNCTION
        "Norm (a, s, m, v) => (b) { b, m2, v2 = BatchNormalization<training_mode = 1>(a, s, s, m, v) }",
        (RigSetup){MODE_TRAIN});
    Text means = {0};
    for (int i = 0; i < rig.compiled.results.count; i++) {
        const Result *result = &rig.compiled.results.items[i];
        if (result->kind == RESULT_STATISTIC && result->index == model_parameter(&rig.model, "mean"))
            text_add(&means, "%s;", rig_values(&rig, result));
    }
    cr_expect_str_eq(kept_text(&means), "0.5;1;");
    rig_close(&rig);
}

Test(calls, each_site_draws_what_a_node_of_its_name_would_draw_inline) {
    static const char head[] = "g () => (y) <float[64] w, bool on = {1}> {",
                      tail[] = "s = Add(p, q) y = ReduceSum(s) }";
    const RigSetup setup = {MODE_TRAIN, {"p", "q", "grad:w"}, {.outline = true, .recompute = true}};
    Rig called, flat;
    rig_run(&called,
            arena_format(test_arena(), "%s p = f.Drop(w, on) q = f.Drop(w, on) %s" FUNCTION "%s", head, tail,
                         "Drop (a, on) => (b) { b = Dropout(a, , on) }"),
            setup);
    rig_run(&flat,
            arena_format(test_arena(), "%s p/make_b = Dropout(w, , on) q/make_b = Dropout(w, , on) %s %s", head,
                         "p = Identity(p/make_b) q = Identity(q/make_b)", tail),
            setup);
    cr_expect_str_neq(rig_named(&called, "p"), rig_named(&called, "q"));
    cr_expect_str_eq(rig_named(&called, "grad:w"), rig_named(&flat, "grad:w"));
    rig_close(&called);
    rig_close(&flat);
}

static const char *staged(const char *inner) {
    return arena_format(test_arena(),
                        "g () => (y) <float x = {2}, float w = {3}> { h = f.Outer<__pipeline_stage = 0>(x, w) "
                        "y = f.Outer<__pipeline_stage = 1>(h, w) }" FUNCTION
                        "Outer (a, b) => (c) { c = f.Inner(a, b) }" FUNCTION "Inner (a, b) => (c) { c = Mul%s(a, b) }",
                        inner);
}

Test(calls, a_body_and_its_gradient_run_on_the_stage_of_each_site) {
    Rig rig;
    rig_run(&rig, staged(""), (RigSetup){MODE_TRAIN, {"y", "grad:x"}, .stages = 2});
    FOR_NODES (node, rig.compiled.graph) {
        if (node->origin.site && !node_is_everywhere(node))
            cr_expect_eq(node->origin.stage, !strcmp(node->origin.site, "make_y"), "%s", node->origin.name);
    }
    cr_expect_str_eq(rig_training_values(&rig), "18 12 9");
    rig_close(&rig);
}

// The inlined Mul and the model's own are both called "make_h/make_c".
Test(calls, nodes_of_one_name_keep_their_gradients_on_their_own_stages) {
    Onnx__ModelProto *proto = test_model_parse(
        "g () => (y) <float a = {2}, float v = {3}, float w = {5}> { h = f.Inner<__pipeline_stage = 0>(a, v) "
        "y = Mul<__pipeline_stage = 1>(h, w) }" FUNCTION "Inner (p, q) => (c) { c = Mul(p, q) }");
    proto->graph->node[1]->name = "make_h/make_c";
    Model model;
    Compiled compiled;
    assert_ok(model_open(test_message_file("named.onnx", &proto->base), &model));
    GraphRequest request = {.mode = MODE_TRAIN,
                            .samples = 1,
                            .losses = &(LossSpec){.kind = LOSS_OUTPUT, .weight = 1},
                            .loss_count = 1,
                            .trainable = (const bool[]){true, true, true}};
    assert_ok(compile_model(&model, &request, &compiled));
    assert_ok(compile_place(&compiled, &(Placement){.stages = 2}));
    cr_expect_eq(compiled.parameters[model_parameter(&model, "v")].gradient_stage[GRADIENT_DENSE], 0);
    cr_expect_eq(compiled.parameters[model_parameter(&model, "w")].gradient_stage[GRADIENT_DENSE], 1);
    compiled_free(&compiled);
    model_close(&model);
}

Test(calls, a_body_on_another_stage_than_its_call_is_refused_only_in_a_pipeline) {
    Rig rig;
    expect_refusal(rig_compile(&rig, staged("<__pipeline_stage = 0>"), (RigSetup){.stages = 2}),
                   "\"make_y/make_c/make_c\" asks for stage 0", "\"make_y\" on stage 1");
    rig_close(&rig);
    expect_training(staged("<__pipeline_stage = 0>"), "18 9 12");
}

Test(calls, branches_may_run_on_a_later_stage_than_their_condition) {
    Rig rig;
    rig_run(&rig,
            "g () => (y) <float x = {2}, float w = {3}> { c = Less<__pipeline_stage = 0>(x, w) "
            "h = Mul<__pipeline_stage = 1>(x, w) y = If<then_branch = yes () => (p) { p = Mul(h, h) }, "
            "else_branch = no () => (q) { q = Neg(h) }>(c) }",
            (RigSetup){MODE_TRAIN, .stages = 2});
    cr_expect_str_eq(rig_training_values(&rig), "36 24 36");
    rig_close(&rig);
}

Test(calls, a_nested_branch_may_lie_on_a_later_stage_than_its_conditions) {
    Rig rig;
    rig_run(
        &rig,
        "g () => (y) <float x = {3}, float flag = {1}> { c = Cast<to = 9, __pipeline_stage = 0>(flag) "
        "y = If<else_branch = no () => (x) {}, then_branch = outer () => (r) { r = If<else_branch = no () => (x) {}, "
        "then_branch = inner () => (p) { p = Mul<__pipeline_stage = 1>(x, x) }>(c) }>(c) }",
        (RigSetup){MODE_TRAIN, .stages = 2});
    cr_expect_str_eq(rig_training_values(&rig), "9 6");
    rig_close(&rig);
}
