// What keeps the compiler's work in proportion to the graph, and that it changes no value.
#include "compiler/ops/assemble.h"
#include "tests/support/graphs.h"
#include "tests/support/rig.h"

TestSuite(large_graphs, .timeout = 120);

// Cuts a weight into single entries, and joins their squares.
static int64_t graph_bytes_for_slices(int count) {
    Text text = {0};
    text_add(&text, "g () => (y) <float[%d] w> { s0", count);
    for (int i = 1; i < count; i++) text_add(&text, ", s%d", i);
    text_add(&text, " = Split(w) ");
    for (int i = 0; i < count; i++) text_add(&text, "q%d = Mul(s%d, s%d) ", i, i, i);
    text_add(&text, "all = Concat<axis = 0>(q0");
    for (int i = 1; i < count; i++) text_add(&text, ", q%d", i);
    text_add(&text, ") y = ReduceSum(all) }");
    Rig rig;
    assert_ok(rig_compile(&rig, kept_text(&text), (RigSetup){.mode = MODE_TRAIN}));
    int64_t bytes = rig.compiled.graph_bytes;
    rig_close(&rig);
    return bytes;
}

Test(large_graphs, the_gradient_of_many_slices_takes_memory_in_proportion) {
    int64_t few = graph_bytes_for_slices(64), many = graph_bytes_for_slices(512);
    cr_expect(many > 4 * few && many < 10 * few, "%g times as much", (double)many / (double)few);
}

// Add hands one gradient, itself made of pieces, to both a and b. Each of those then gains pieces of its own.
Test(large_graphs, slices_in_any_order_and_overlapping_have_the_right_gradient) {
    expect_gradients("g () => (y) <float[6] a, float[6] b, int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2},"
                     " int64[1] i3 = {3}, int64[1] i4 = {4}, int64[1] i6 = {6}> {"
                     "  p = Slice(a, i1, i4)  q = Slice(a, i2, i3)  r = Slice(a, i4, i6)  s = Slice(b, i3, i4)"
                     "  sum = Add(a, b)  t = Slice(sum, i0, i1)  u = Slice(sum, i1, i2)"
                     "  y = Concat<axis = 0>(p, q, r, s, t, u) }");
}

BuilderTest(large_graphs, pieces_that_lie_apart_join_one_node) {
    static const int starts[] = {4, 0, 2, 6};
    Tensor *piece = named_leaf(b, TENSOR_VARIABLE, "piece", SHAPE(2));
    RunningSum sum = {0};
    for (int i = 0; i < COUNT_OF(starts); i++) running_sum_add(b, &sum, emit_place(b, piece, 0, 8, starts[i], 1));
    cr_expect_eq(sum.total->producer->input_count, COUNT_OF(starts));
    cr_expect_eq(nodes_of(b->graph, "Map").count, 0);
    running_sum_add(b, &sum, emit_place(b, piece, 0, 8, 3, 1));
    cr_expect_eq(nodes_of(b->graph, "Map").count, 1);
    assert_ok(graph_verify(b->graph));
}

BuilderTest(large_graphs, a_counter_is_not_computed_from_its_start_for_every_trip) {
    Tensor *one = emit_integer(b, 1), *first = MAP(b, ADD, one, one), *second = MAP(b, ADD, first, one);
    Tensor *square_of_first = MAP(b, MUL, first, first), *square_of_second = MAP(b, MUL, second, second);
    cr_expect_eq(builder_number(b, square_of_first, "a number"), 4);
    cr_assert_not_null(first->data);
    cr_expect_eq(*(const int64_t *)first->data, 2);
    cr_expect_eq(builder_number(b, square_of_second, "a number"), 9);
}

BuilderTest(large_graphs, a_chain_of_views_follows_a_change_of_its_input) {
    Tensor *x = named_leaf(b, TENSOR_VARIABLE, "x", SHAPE(2, 2)), *z = named_leaf(b, TENSOR_VARIABLE, "z", SHAPE(2, 2));
    Tensor *last = emit_flip(b, emit_flip(b, emit_flip(b, x)));
    cr_expect_eq(tensor_viewed(last), x);
    tensor_replace(x, z);
    cr_expect_eq(tensor_viewed(last), z);
}

Test(large_graphs, programs_run_without_their_graphs) {
    Rig rig;
    assert_ok(rig_open(&rig, "g () => (y) <float x = {2}, float w = {3}> { h = Mul(x, w)  y = Mul(h, w) }",
                       (RigSetup){.mode = MODE_TRAIN, .options.outline = true}));
    stage_free_graph(rig.stages);
    compiled_free_graph(&rig.compiled);
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) assert_ok(rig_run_phase(&rig, phase));
    cr_expect_str_eq(rig_training_values(&rig), "18 12 9");
    cr_expect_str_eq(rig.stages->programs[PHASE_FORWARD].instructions.items[0].labels[0], "make_y");
    rig_close(&rig);
}
