// Folding, dead nodes, fusion and the schedule.
#include <string.h>

#include "compiler/ops/elementwise.h"
#include "compiler/ops/transfer.h"
#include "runtime/kernels/accumulate.h"
#include "tests/support/rig.h"

TestSuite(passes, .timeout = 60);

static const char *names_in_order(const Graph *graph) {
    Text text = {0};
    FOR_NODES (node, graph) text_add(&text, "%s%s", node->previous ? " " : "", node->origin.name);
    return kept_text(&text);
}

Test(passes, what_depends_on_constants_alone_is_folded) {
    Rig rig;
    rig_run(&rig,
            "g () => (y) <int64[2,2] k = {1, 2, 3, 4}, float[2,2] w = {1, 1, 2, 2}> { f = Cast<to = 1>(k) "
            "t = Transpose(f) square = MatMul(f, t) y = Mul(square, w) }",
            (RigSetup){MODE_PREDICT});
    cr_expect_str_eq(ops_in_order(rig.stages->graph), "Map HostStore");
    const Tensor *folded = graph_find(rig.compiled.graph, "square");
    cr_expect(folded->kind == TENSOR_CONSTANT && !folded->producer);
    expect_values(&rig, "y", "5 11 22 50");
    rig_close(&rig);
}

Test(passes, a_folded_broadcast_stays_small_and_equal_constants_are_kept_once) {
    Rig rig;
    assert_ok(rig_compile(&rig,
                          "g (float[512,512] x) => (y) <int64[2] s = {512, 512}, int64 k = {3}> { f = Cast<to = 1>(k) "
                          "e = Expand(f, s) three = Constant<value_float = 3.0>() h = Mul(x, e) y = Add(h, three) }",
                          (RigSetup){MODE_PREDICT}));
    cr_expect_eq(rig.stages->executable.constant_bytes, sizeof(max_align_t));
    rig_close(&rig);
}

Test(passes, random_numbers_are_never_folded) {
    Rig rig;
    assert_ok(rig_compile(&rig,
                          "g () => (y) <int64[4] k = {1, 2, 3, 4}, bool on = {1}, float w> { f = Cast<to = 1>(k) "
                          "d = Dropout(f, , on) h = Mul(d, w) y = ReduceSum(h) }",
                          (RigSetup){MODE_TRAIN}));
    cr_expect_eq(nodes_of(rig.stages->graph, "Keep").count, 1);
    rig_close(&rig);
}

BuilderTest(passes, only_nodes_that_an_effect_depends_on_survive) {
    Tensor *x = named_leaf(b, TENSOR_VARIABLE, "x", SHAPE(2)), *shared = named("shared", MAP(b, NEG, x));
    named("dead_end", MAP(b, EXP, named("dead", MAP(b, SIN, shared))));
    Tensor *guard = named("guard", MAP(b, IS_NAN, emit_pick(b, x, 0, 0)));
    b->guard = guard;
    b->origin.name = "store";
    emit_host_store(b, shared, RESULT_OUTPUT, 0);
    remove_dead_nodes(b, NULL);
    cr_expect_str_eq(ops_in_order(b->graph), "Map Slice Reshape Map HostStore");
    cr_expect(shared->uses.count == 1 && guard->producer);
    assert_ok(graph_verify(b->graph));
}

// The number of operations in each elementwise node.
static const char *fused_operations(const Graph *graph) {
    Nodes maps = nodes_of(graph, "Map");
    Text text = {0};
    for (int i = 0; i < maps.count; i++)
        text_add(&text, "%s%d", i ? " " : "", ((const MapParams *)maps.items[i]->params)->operation_count);
    return kept_text(&text);
}

Test(passes, elementwise_nodes_fuse_where_they_may) {
    static const char *const rows[][3] = {
        {"a = Neg(x) b = Relu(a) y = Mul(b, x)", "3", "-1 0 -9 0"},
        {"a = Neg(x) b = Abs(x) y = Sub(a, b)", "3", "0 -4 0 -8"},
        {"a = Neg(x) b = Neg(x) y = Mul(a, b)", "2", "1 4 9 16"}, // the same operation twice
        {"a = Neg(x) c = Less(a, x) y = Where(c, a, x)", "3", "-1 -2 -3 -4"},
        {"a = Neg(x) b = Abs(a) y = MatMul(a, b)", "2", "-5 -6 -9 -10"},              // with two outputs
        {"a = Neg(x) m = MatMul(a, a) y = Add(m, a)", "1 1", "-4 4 -6 6"},            // read in between
        {"a = Neg(row) y = Add(x, a)", "1 1", "-11 -18 -13 -16"},                     // it would be repeated
        {"a = Neg(x) t = Transpose(a) y = Add(t, x)", "1 1", "0 5 -5 0"},             // other elements
        {"i = Cast<to = 7>(x) j = Neg(i) y = Cast<to = 1>(j)", "1 1 1", "1 -2 3 -4"}, // integers
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Rig rig;
        rig_run(&rig,
                arena_format(test_arena(), "g (float[2,2] x) => (y) <float[2] row = {10, 20}> { %s }", rows[i][0]),
                (RigSetup){MODE_PREDICT});
        const char *operations = fused_operations(rig.stages->graph), *y = rig_named(&rig, "y");
        cr_expect(!strcmp(operations, rows[i][1]) && !strcmp(y, rows[i][2]), "%s: operations %s give %s", rows[i][0],
                  operations, y);
        rig_close(&rig);
    }
}

BuilderTest(passes, fusion_never_crosses_a_phase_or_a_guard) {
    Tensor *forward = MAP(b, NEG, named_leaf(b, TENSOR_VARIABLE, "x", SHAPE(2)));
    b->origin.phase = PHASE_BACKWARD;
    Tensor *backward = MAP(b, EXP, MAP(b, ABS, forward));
    b->guard = graph_add_tensor(b->graph, TENSOR_STREAM, DTYPE_BOOL, (Shape){0});
    emit_host_store(b, MAP(b, SIN, MAP(b, COS, MAP(b, TAN, backward))), RESULT_OUTPUT, 0);
    fuse_elementwise(b, NULL);
    cr_expect_str_eq(fused_operations(b->graph), "1 2 3");
    assert_ok(graph_verify(b->graph));
}

Test(passes, a_chain_too_long_for_one_node_is_cut) {
    Text nodes = {0};
    for (int i = 0; i <= MAP_MAX_OPERATIONS; i++) text_add(&nodes, "h%d = Add(h%d, one) ", i + 1, i);
    Rig rig;
    rig_run(&rig,
            arena_format(test_arena(), "g (float h0) => (h%d) <float one = {1}> { %s }", MAP_MAX_OPERATIONS + 1,
                         kept_text(&nodes)),
            (RigSetup){MODE_PREDICT});
    cr_expect_str_eq(fused_operations(rig.stages->graph), arena_format(test_arena(), "%d 1", MAP_MAX_OPERATIONS));
    cr_expect_str_eq(rig_values(&rig, compiled_result(&rig.compiled, RESULT_OUTPUT, 0)),
                     arena_format(test_arena(), "%d", MAP_MAX_OPERATIONS));
    rig_close(&rig);
}

Test(passes, a_shallow_product_accumulates_its_own_result) {
    static const struct {
        int samples;
        const char *product;
        bool fused;
    } rows[] = {
        {DEEPEST_ACCUMULATED_PRODUCT, "h = MatMul(x, w)", true},
        {DEEPEST_ACCUMULATED_PRODUCT + 1, "h = MatMul(x, w)", false},
        {3, "h = Gemm<transB = 1>(x, w)", true},
        {3, "i = MatMul(x, w) h = MatMul(i, w)", false}, // the gradient is a sum of two
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        const char *model = arena_format(
            test_arena(), "g (float[%d,2] x) => (y) <float[2,2] w = {1, 2, 3, 4}> { %s r = Relu(h) y = ReduceSum(r) }",
            rows[i].samples, rows[i].product);
        Rig rig;
        assert_ok(rig_compile(&rig, model, (RigSetup){.options.shortcuts = true}));
        cr_expect_eq(strstr(ops_in_order(rig.stages->graph), "MatMulAccumulate") != NULL, rows[i].fused, "row %d", i);
        rig_close(&rig);
    }
}

Test(passes, loads_wait_for_their_readers_and_stores_follow_their_producers) {
    Rig rig;
    assert_ok(rig_compile(&rig,
                          "g (float[2,2] u, float[2,2] v) => (y, a) { a = Softmax(v) b = Softmax(a) y = MatMul(b, u) }",
                          (RigSetup){MODE_PREDICT}));
    cr_expect_str_eq(ops_in_order(rig.stages->graph),
                     "Init HostLoad Softmax HostStore Softmax Init HostLoad MatMul HostStore");
    rig_close(&rig);
}

static Tensor *with_priority(Builder *b, Priority priority, const char *name, Tensor *x) {
    b->origin.priority = priority;
    return named(name, MAP(b, NEG, x));
}

BuilderTest(passes, priority_never_overrides_data_a_constraint_or_a_phase) {
    Tensor *x = named_leaf(b, TENSOR_VARIABLE, "x", SHAPE(2));
    Tensor *late = with_priority(b, PRIORITY_LATE, "late", x), *a = with_priority(b, PRIORITY_NORMAL, "a", x);
    Tensor *awaited = with_priority(b, PRIORITY_LATE, "awaited", x),
           *between = with_priority(b, PRIORITY_LATE, "between", a);
    Tensor *second = with_priority(b, PRIORITY_NORMAL, "b", a);
    LIST_PUSH(test_arena(), second->producer->after, awaited->producer);
    with_priority(b, PRIORITY_NORMAL, "c", late);
    with_priority(b, PRIORITY_EARLY, "early", between);
    with_priority(b, PRIORITY_EARLY, "first", x);
    Node *held_back = with_priority(b, PRIORITY_EARLY, "held_back", x)->producer;
    LIST_PUSH(test_arena(), held_back->after, second->producer);
    b->origin.phase = PHASE_BACKWARD;
    with_priority(b, PRIORITY_NORMAL, "gradient", x);
    with_priority(b, PRIORITY_EARLY, "backward", x);
    schedule_nodes(b, NULL);
    cr_expect_str_eq(names_in_order(b->graph), "first a between early awaited b held_back late c backward gradient");
    assert_ok(graph_verify(b->graph));
}
