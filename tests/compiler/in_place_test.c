// Where an elementwise result is written, and what broadcasting and layouts make of it.
#include "tests/support/graphs.h"
#include "tests/support/rig.h"

TestSuite(in_place, .timeout = 60);

enum { FRESH = -1, LEFT, RIGHT };

typedef struct Row {
    const char *weights, *nodes; // the nodes make y, and z is read after it
    int target;
    const char *y, *z;
} Row;

static int target_of(const Node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->outputs[0]->base == node->inputs[i]) return i;
    return FRESH;
}

// `Held` gives a copy in the program's own memory that no fusion looks through.
static void check(const Row *row) {
    const char *text = arena_format(test_arena(),
                                    "g () => (y, z) <%s, int64[1] first = {0}> { %s } <domain: \"f\"> Held (a) => (b) "
                                    "{ u = Constant<value_ints = [0]>() s = Unsqueeze(a, u) "
                                    "g = Gather(s, u) b = Squeeze(g, u) }",
                                    row->weights, row->nodes);
    for (int in_place = 0; in_place < 2; in_place++) {
        Rig rig;
        rig_run(&rig, text, (RigSetup){MODE_PREDICT, .options.in_place = in_place});
        cr_expect_eq(target_of(node_named(rig.stages->graph, "make_y")), in_place ? row->target : FRESH, "%s",
                     row->nodes);
        cr_expect_str_eq(rig_named(&rig, "y"), row->y, "%s gives %s", row->nodes, rig_named(&rig, "y"));
        if (row->z) cr_expect_str_eq(rig_named(&rig, "z"), row->z, "%s leaves %s", row->nodes, rig_named(&rig, "z"));
        rig_close(&rig);
    }
}

#define PAIR "float[2] u = {10, 20}, float[2] v = {1, 2}", "a = f.Held(u) b = f.Held(v) "
#define NO_LATER_READ " z = f.Held(first)"

Test(in_place, a_binary_op_takes_the_left_then_the_right_then_neither) {
    static const Row rows[] = {
        {PAIR "y = Sub(a, b)" NO_LATER_READ, LEFT, "9 18"},
        {PAIR "y = Sub(a, b) z = f.Held(a)", RIGHT, "9 18", "10 20"},
        {PAIR "y = Sub(a, b) z = Concat<axis = 0>(a, b)", FRESH, "9 18", "10 20 1 2"},
        {PAIR "y = Mul(a, a)" NO_LATER_READ, LEFT, "100 400"},
        {"float[3] u = {1, 2, 3}, float[2,3] v = {0, 0, 0, 10, 10, 10}",
         "a = f.Held(u) b = f.Held(v) y = Sub(a, b)" NO_LATER_READ, RIGHT, "1 2 3 -9 -8 -7"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) check(&rows[i]);
}

Test(in_place, weights_constants_and_other_types_are_never_overwritten) {
    static const Row rows[] = {
        {PAIR "y = Sub(u, b)" NO_LATER_READ, RIGHT, "9 18"},
        {PAIR "y = Sub(u, v)" NO_LATER_READ, FRESH, "9 18"},
        {PAIR "k = Constant<value_floats = [5.0, 5]>() y = Sub(k, v)" NO_LATER_READ, FRESH, "4 3"},
        {PAIR "y = Less(b, a)" NO_LATER_READ, FRESH, "1 1"},
        {PAIR "y = Cast<to = 7>(a)" NO_LATER_READ, FRESH, "10 20"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) check(&rows[i]);
}

Test(in_place, a_target_that_cannot_be_written_in_parallel_gets_fresh_memory) {
    static const Row rows[] = {
        {"float[3] u = {1, 2, 3}, float[2,1] v = {10, 20}, int64[2] s = {2, 3}",
         "a = f.Held(u) e = Expand(a, s) y = Add(e, v)" NO_LATER_READ, FRESH, "11 12 13 21 22 23"},
        {"float[3] u = {1, 2, 3}, float[2,1] v = {10, 20}, int64[2] s = {2, 3}",
         "a = f.Held(u) e = Expand(a, s) y = Add(e, v) z = f.Held(a)", FRESH, "11 12 13 21 22 23", "1 2 3"},
        {"float[2,2] u = {1, 2, 3, 4}", "a = f.Held(u) t = Transpose(a) y = Add(a, t)" NO_LATER_READ, FRESH, "2 5 5 8"},
        {"float[2,2] u = {1, 2, 3, 4}, int64[1] one = {1}",
         "a = f.Held(u) row = Slice(a, first, one) y = Add(a, row)" NO_LATER_READ, FRESH, "2 4 4 6"},
        {"float[3] u = {1, 2, 3}, int64[1] back = {-1}, int64[1] end = {-9}",
         "a = f.Held(u) r = Slice(a, back, end, first, back) y = Sub(a, r)" NO_LATER_READ, FRESH, "-2 0 2"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) check(&rows[i]);
}

Test(in_place, a_value_that_is_read_later_through_any_alias_stays) {
    static const Row rows[] = {
        {"float[2] u = {-1, 2}", "a = f.Held(u) y = Relu(a) z = Concat<axis = 0>(a, y)", FRESH, "0 2", "-1 2 0 2"},
        {"float[1,2] u = {-1, 2}", "a = f.Held(u) t = Transpose(a) y = Relu(a) z = f.Held(t)", FRESH, "0 2", "-1 2"},
        {"float[2] u = {-1, 2}", "z = f.Held(u) y = Relu(z)", LEFT, "0 2", "-1 2"}, // z is stored first
    };
    for (int i = 0; i < COUNT_OF(rows); i++) check(&rows[i]);
}

BuilderTest(in_place, a_write_is_declined_where_a_reader_needs_its_result) {
    Tensor *x = MAP(b, NEG, named_leaf(b, TENSOR_VARIABLE, "w", SHAPE(4)));
    Tensor *y = MAP(b, RELU, x), *z = MAP(b, ADD, x, y);
    write_in_place(b, &(StageWork){.options.in_place = true});
    cr_expect(!x->base && !y->base && z->base == x);
    assert_ok(graph_verify(b->graph));
}

BuilderTest(in_place, each_earlier_reader_becomes_a_constraint) {
    Tensor *x = MAP(b, NEG, named_leaf(b, TENSOR_VARIABLE, "w", SHAPE(4)));
    Tensor *reader = MAP(b, EXP, x), *y = MAP(b, RELU, x);
    write_in_place(b, &(StageWork){.options.in_place = true});
    cr_assert(y->base == x && y->producer->after.count == 1);
    cr_expect_eq(y->producer->after.items[0], reader->producer);
}

BuilderTest(in_place, a_layout_passes_through_all_but_a_broadcast_operand) {
    Tensor *turned = emit_swap_axes(b, named_leaf(b, TENSOR_VARIABLE, "w", SHAPE(2, 3)), 0, 1);
    Tensor *row = named_leaf(b, TENSOR_VARIABLE, "row", SHAPE(2)), *spread = emit_expand(b, row, SHAPE(3, 2));
    Tensor *results[] = {MAP(b, EXP, turned), MAP(b, ADD, turned, row), MAP(b, ADD, row, turned),
                         MAP(b, ADD, spread, turned)};
    Tensor *unled = MAP(b, EXP, spread);
    settle_layouts(b, NULL);
    for (int i = 0; i < COUNT_OF(results); i++) cr_expect(view_equal(&results[i]->view, &turned->view), "row %d", i);
    cr_expect(view_has_order(&unled->view, order_row_major()));
}

Test(in_place, a_broadcast_operands_gradient_is_summed_to_its_shape) {
    Rig rig;
    rig_run(&rig, "g () => (y) <float[2,1] a = {1, 2}, float[3] b = {10, 20, 30}> { p = Mul(a, b) y = ReduceSum(p) }",
            (RigSetup){MODE_TRAIN, {"grad:a", "grad:b"}, {.in_place = true}});
    expect_values(&rig, "grad:a", "60 60");
    expect_values(&rig, "grad:b", "3 3 3");
    cr_expect(shape_equal(compiled_result(&rig.compiled, RESULT_ANCHOR, 0)->shape, SHAPE(2, 1)));
    rig_close(&rig);
    expect_output("g () => (y) <float[2,1] a, float[0] b> { y = Mul(a, b) }", "[2,0]", "");
    expect_model_refusal("g () => (y) <float[2,3] a, float[2] b> { y = Mul(a, b) }", "cannot broadcast [2,3] with [2]");
}

Test(in_place, comparisons_are_false_for_nan_and_pass_no_gradient) {
    Rig rig;
    rig_run(&rig,
            "g () => (y) <float[3] x = {1, nan, 3}, float two = {2}> { less = Less(x, two) equal = Equal(x, x) "
            "f = Cast<to = 1>(less) y = ReduceSum(f) }",
            (RigSetup){MODE_TRAIN, {"less", "equal", "grad:x"}, {.in_place = true}});
    expect_values(&rig, "less", "1 0 0");
    expect_values(&rig, "equal", "1 0 1");
    expect_values(&rig, "grad:x", "0 0 0");
    cr_expect_eq(compiled_result(&rig.compiled, RESULT_ANCHOR, 0)->dtype, DTYPE_BOOL);
    rig_close(&rig);
}

// Buffers are padded to cache lines and loops to vectors; the rig fills both with NaN.
Test(in_place, padding_never_reaches_a_sum) {
    Rig rig;
    rig_run(&rig, "g () => (y, e) <float[10] x = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0}> { e = Exp(x) y = ReduceSum(e) }",
            (RigSetup){MODE_PREDICT, .options.in_place = true});
    expect_values(&rig, "y", "10");
    expect_values(&rig, "e", "1 1 1 1 1 1 1 1 1 1");
    rig_close(&rig);
}
