// A graph's tensors: their names, scopes, listings, constants and sizes.
#include <math.h>

#include "tests/support/rig.h"

TestSuite(registry, .timeout = 60);

static Tensor *add_to(Graph *graph, TensorKind kind, const char *name) {
    return named(name, graph_add_tensor(graph, kind, DTYPE_F32, SHAPE(2)));
}

static const char *listed(Graph *graph, unsigned kinds) {
    Tensors tensors = graph_list(graph, kinds);
    Text names = {0};
    for (int i = 0; i < tensors.count; i++) text_add(&names, "%s%s", i ? " " : "", tensors.items[i]->name);
    return kept_text(&names);
}

Test(registry, names_resolve_outward_and_never_sideways) {
    Graph *root = graph_new(test_arena(), "root", NULL), *a = graph_new(test_arena(), "a", root);
    Graph *inner = graph_new(test_arena(), "inner", a), *sibling = graph_new(test_arena(), "sibling", a);
    Tensor *outermost = add_to(root, TENSOR_VARIABLE, "t"), *nearer = add_to(a, TENSOR_VARIABLE, "t");
    add_to(sibling, TENSOR_VARIABLE, "u");
    cr_expect_eq(graph_find(inner, "t"), nearer);
    cr_expect_eq(graph_find(graph_new(test_arena(), "z", root), "t"), outermost);
    cr_expect_null(graph_find(inner, "u"));
    cr_expect_null(graph_find(a, "u"));
    expect_refusal(graph_name_tensor(graph_add_tensor(a, TENSOR_VARIABLE, DTYPE_F32, SHAPE(2)), "t"),
                   "two tensors are named \"t\"");
    cr_expect_eq(graph_find(a, "t"), nearer);
}

Test(registry, a_model_cannot_use_a_hidden_name_or_repeat_one) {
    static const struct {
        const char *nodes, *words;
    } rows[] = {
        {"y = Neg(u)", "\"u\" is used, but"},
        {"y = Neg(x) y = Abs(x)", "two tensors are named \"y\""},
        {"z = If<then_branch = a () => (u) { u = Neg(x) }, else_branch = b () => (x) {}>(c) y = Neg(u)", "\"u\""},
        {"y = If<then_branch = a () => (u) { u = Neg(x) }, else_branch = b () => (v) { v = Neg(u) }>(c)", "\"u\""},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Rig rig;
        const char *text = arena_format(test_arena(), "g (float x, bool c) => (y) { %s }", rows[i].nodes);
        expect_refusal(rig_compile(&rig, text, (RigSetup){MODE_PREDICT}), rows[i].words);
        rig_close(&rig);
    }
}

Test(registry, listings_are_sorted_bytewise_whatever_the_order_of_adding) {
    static const char *const orders[][4] = {{"b", "a2", "a10", "Z"}, {"Z", "a10", "a2", "b"}, {"a2", "b", "Z", "a10"}};
    for (int i = 0; i < COUNT_OF(orders); i++) {
        Graph *graph = graph_new(test_arena(), "main", NULL);
        for (int j = 0; j < COUNT_OF(orders[i]); j++) add_to(graph, TENSOR_VARIABLE, orders[i][j]);
        cr_expect_str_eq(listed(graph, ~0U), "Z a10 a2 b");
    }
}

BuilderTest(registry, listings_go_kind_by_kind) {
    add_to(b->graph, TENSOR_VARIABLE, "a");
    add_to(b->graph, TENSOR_CONSTANT, "m");
    add_to(b->graph, TENSOR_STREAM, "z");
    add_to(b->graph, TENSOR_CONSTANT, "k");
    graph_add_tensor(b->graph, TENSOR_VARIABLE, DTYPE_F32, SHAPE(2));
    cr_expect_str_eq(listed(b->graph, ~0U), "z k m a");
    cr_expect_str_eq(listed(b->graph, 1U << TENSOR_CONSTANT), "k m");
    cr_expect_str_eq(listed(b->graph, 1U << TENSOR_ACTIVATION), "");
}

BuilderTest(registry, a_name_follows_its_value_and_is_listed_once) {
    Tensor *old = named("k", emit_float(b, 1)), *first = emit_float(b, 2), *second = emit_float(b, 3);
    Node *reader = MAP(b, WHERE, MAP(b, LESS, old, old), old, old)->producer;
    tensor_replace(old, first);
    tensor_replace(first, second);
    cr_expect_eq(graph_find(b->graph, "k"), second);
    cr_expect(!old->uses.count && second->uses.count == 4 && reader->inputs[1] == second);
    cr_expect_str_eq(listed(b->graph, 1U << TENSOR_CONSTANT), "k");
    assert_ok(graph_verify(b->graph));
}

Test(registry, only_what_is_read_or_anchored_takes_memory) {
    static const char text[] = "g (float[64] idle, float[2] fed) => (y) <int64[2] k = {7, 8}, int64[2] c = {5, 6}, "
                               "float[64] v> { y = Neg(fed) }";
    static const struct {
        const char *anchor, *values;
        bool reads_idle, reads_weight;
        int64_t constant_bytes;
    } rows[] = {{NULL}, {"k", "7 8", .constant_bytes = 16}, {"idle", .reads_idle = true}, {"v", .reads_weight = true}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Rig rig;
        rig_run(&rig, text, (RigSetup){MODE_PREDICT, {rows[i].anchor}});
        cr_expect_eq(rig.compiled.streams[0].used, rows[i].reads_idle, "row %d", i);
        cr_expect_eq(rig.stages->stream_offsets[0] >= 0, rows[i].reads_idle, "row %d", i);
        cr_expect_geq(rig.stages->stream_offsets[1], 0, "row %d", i);
        cr_expect_eq(rig.compiled.parameters->on_stage[0], rows[i].reads_weight, "row %d", i);
        cr_expect_eq(rig.stages->executable.constant_bytes, round_up(rows[i].constant_bytes, sizeof(max_align_t)),
                     "row %d", i);
        cr_expect_str_eq(listed(rig.compiled.graph, (1U << TENSOR_ACTIVATION) - 1), "fed idle c k v");
        if (rows[i].values) expect_values(&rig, rows[i].anchor, rows[i].values);
        rig_close(&rig);
    }
}

typedef struct Filling {
    DType dtype;
    double given, held;
} Filling;

static void fill_and_check(Builder *b, void *context) {
    const Filling *row = context;
    Tensor *filled = emit_filled(b, row->dtype, SHAPE(2, 3), row->given);
    double values[6];
    dtype_convert(values, DTYPE_F64, builder_value(b, filled, "it"), filled->dtype, COUNT_OF(values));
    cr_expect_eq(filled->declared, row->dtype);
    for (int i = 0; i < COUNT_OF(values); i++)
        cr_expect_eq(values[i], row->held, "%g as %s is %a", row->given, dtype_name(row->dtype), values[i]);
}

Test(registry, one_number_fills_any_shape_in_any_type) {
    Filling rows[] = {
        {DTYPE_F16, 0.1, 0x1.998p-4}, // 0x2E66
        {DTYPE_BF16, 0.1, 0x1.9Ap-4}, // 0x3DCD
        {DTYPE_F16, 2049, 2048},      // ties go to even
        {DTYPE_F16, 2051, 2052},      {DTYPE_I32, -2.7, -2}, {DTYPE_U8, 255.9, 255},
        {DTYPE_BOOL, -0.25, 1},       {DTYPE_BOOL, 0, 0},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) assert_ok(builder_run(test_graph(), fill_and_check, &rows[i]));
}

Test(registry, a_number_that_the_type_cannot_hold_is_refused) {
    Filling rows[] = {{DTYPE_U8, 300}, {DTYPE_U8, -1}, {DTYPE_I32, NAN}, {DTYPE_I64, 1e19}, {DTYPE_I8, INFINITY}};
    for (int i = 0; i < COUNT_OF(rows); i++)
        expect_refusal(builder_run(test_graph(), fill_and_check, &rows[i]), "does not fit in",
                       dtype_name(rows[i].dtype));
}

Test(registry, sizes_do_not_wrap_at_four_gibibytes) {
    Rig rig;
    assert_ok(
        rig_compile(&rig, "g (float[65536,32768] x) => (y, z) { y = Neg(x) z = Abs(x) }", (RigSetup){MODE_PREDICT}));
    const int64_t bytes = (int64_t)8 << 30;
    cr_expect_eq(rig.stages->stream_bytes, bytes);
    cr_expect_eq(rig.stages->frame_bytes, 2 * bytes);
    cr_expect_eq(compiled_result(&rig.compiled, RESULT_OUTPUT, 1)->offset, bytes);
    rig_close(&rig);
}

Test(registry, a_size_beyond_the_limit_is_refused) {
    Rig rig;
    expect_refusal(rig_compile(&rig, "g (float[4294967296,1] x, float[4294967296] z) => (y) { y = Add(x, z) }",
                               (RigSetup){MODE_PREDICT}),
                   "make_y", "[4294967296,4294967296]");
    rig_close(&rig);
}
