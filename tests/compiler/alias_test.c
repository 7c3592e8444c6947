// Which tensors share elements, and whether each write is ordered against each read.
#include "compiler/graph/alias.h"

#include <string.h>

#include "tests/support/nodes.h"

TestSuite(alias, .timeout = 60);

static void run_after(Tensor *later, Tensor *earlier) {
    LIST_PUSH(test_arena(), later->producer->after, earlier->producer);
}

static void expect_race(Graph *graph, const char *words) {
    Error *error = graph_verify(graph);
    cr_assert_not_null(error, "no race: %s", words);
    cr_expect(strstr(error->message, words) && strstr(error->message, "out of place") &&
                  strstr(error->message, "constrain"),
              "%s", error->message);
    error_free(error);
}

BuilderTest(alias, sharing_is_by_element_and_not_transitive) {
    Tensor *x = named_leaf(b, TENSOR_VARIABLE, "x", SHAPE(8));
    Tensor *low = emit_slice(b, x, 0, 0, 4, 1), *high = emit_slice(b, x, 0, 4, 4, 1);
    Tensor *middle = emit_slice(b, x, 0, 2, 4, 1), *empty = emit_slice(b, x, 0, 0, 0, 1);
    Tensor *even = emit_slice(b, x, 0, 0, 4, 2), *odd_reversed = emit_slice(b, x, 0, 7, 4, -2);
    named("write", MAP(b, RELU, low))->base = low;
    MAP(b, EXP, high);
    settle_layouts(b, NULL);
    cr_expect(tensors_overlap(low, x) && tensors_overlap(x, high));
    cr_expect(tensors_overlap(low, middle) && tensors_overlap(middle, high));
    cr_expect(!tensors_overlap(low, high) && !tensors_overlap(even, odd_reversed) && !tensors_overlap(x, empty));
    assert_ok(graph_verify(b->graph));
    b->before = NULL;
    named("read", MAP(b, EXP, middle));
    expect_race(b->graph, "node \"read\" reads");
}

BuilderTest(alias, a_write_races_with_a_read_through_a_view_until_constrained) {
    for (int relu_first = 0; relu_first < 2; relu_first++) {
        start_over(b);
        Tensor *x = named_leaf(b, TENSOR_VARIABLE, "x", SHAPE(2, 3));
        Tensor *exp = named("Exp", MAP(b, EXP, named("flat", emit_reshape(b, x, SHAPE(6)))));
        Tensor *relu = named("Relu", MAP(b, RELU, x));
        settle_layouts(b, NULL);
        relu->base = x;
        if (relu_first) graph_move_node(b->graph, exp->producer, NULL);
        expect_race(b->graph, "node \"Relu\" overwrites x while node \"Exp\" reads flat");
        run_after(relu_first ? exp : relu, relu_first ? relu : exp);
        assert_ok(graph_verify(b->graph));
    }
}

BuilderTest(alias, two_writes_race_but_a_view_reads_nothing) {
    Tensor *x = named_leaf(b, TENSOR_VARIABLE, "x", SHAPE(2, 3)), *flat = emit_reshape(b, x, SHAPE(6));
    settle_layouts(b, NULL);
    b->before = NULL;
    named("first", MAP(b, RELU, x))->base = x;
    assert_ok(graph_verify(b->graph));
    named("second", MAP(b, NEG, flat))->base = flat;
    expect_race(b->graph, "node \"first\" overwrites x while node \"second\"");
}

BuilderTest(alias, order_is_transitive_over_data_and_constraints) {
    Tensor *x = named_leaf(b, TENSOR_VARIABLE, "x", SHAPE(2)), *z = named_leaf(b, TENSOR_VARIABLE, "z", SHAPE(2));
    Tensor *read = MAP(b, EXP, x), *next = MAP(b, NEG, read), *bystander = MAP(b, ABS, z), *between = MAP(b, SIN, z);
    Tensor *write = MAP(b, ADD, x, between);
    write->base = x;
    run_after(between, next);
    assert_ok(graph_verify(b->graph));
    cr_expect(node_precedes(read->producer, write->producer));
    cr_expect(!node_precedes(write->producer, read->producer) && !node_precedes(bystander->producer, write->producer));
}

BuilderTest(alias, phases_order_their_nodes_without_any_edge) {
    for (Phase reading = 0; reading < PHASE_COUNT; reading++) {
        for (Phase writing = 0; writing < PHASE_COUNT; writing++) {
            start_over(b);
            Tensor *w = named_leaf(b, TENSOR_VARIABLE, "w", SHAPE(2));
            b->origin.phase = reading;
            named("read", MAP(b, EXP, w));
            b->origin.phase = writing;
            named("update", MAP(b, NEG, w))->base = w;
            schedule_nodes(b, NULL);
            if (reading == writing)
                expect_race(b->graph, "node \"update\" overwrites w while node \"read\" reads w");
            else
                assert_ok(graph_verify(b->graph));
            cr_expect_eq(b->graph->first->after.count + b->graph->last->after.count, 0);
        }
    }
}

// A bit for each element of the storage that the tensor covers, found by visiting them all.
static uint64_t elements_of(Tensor *tensor) {
    uint64_t bits = 0;
    for (int64_t i = 0; i < tensor_count(tensor); i++) {
        int64_t at, rest = i;
        tensor_storage(tensor, &at);
        for (int axis = 0; axis < tensor->shape.rank; rest /= tensor->shape.dims[axis++])
            at += rest % tensor->shape.dims[axis] * tensor->strides[axis];
        bits |= (uint64_t)1 << at;
    }
    return bits;
}

static Tensor *random_slice(Builder *b, Tensor *x, int64_t step) {
    int64_t axis = test_below(x->shape.rank), size = tensor_dim(x, axis), start = test_below(size);
    int64_t room = step > 0 ? (size - 1 - start) / step : start / -step;
    return emit_slice(b, x, axis, start, 1 + test_below(room + 1), step);
}

static Tensor *random_relative(Builder *b, Tensor *x) {
    static const int64_t steps[] = {1, 2, 3, -1, -2};
    switch (test_below(7)) {
    case 0: return emit_swap_axes(b, x, 0, -1);
    case 1: return emit_reshape(b, x, SHAPE(tensor_count(x)));
    case 2: return tensor_count(x) <= 32 ? emit_expand(b, x, shape_insert(x->shape, 0, 2)) : x;
    case 3: return MAP(b, ADD, x, x);
    default: return random_slice(b, x, steps[test_below(COUNT_OF(steps))]);
    }
}

static void grow_random_views(Builder *b) {
    start_over(b);
    named_leaf(b, TENSOR_VARIABLE, "x", SHAPE(3, 4, 5));
    named_leaf(b, TENSOR_VARIABLE, "z", SHAPE(8, 8));
    for (int i = 0; i < 30; i++) random_relative(b, b->graph->tensors.items[test_below(b->graph->tensors.count)]);
    named_leaf(b, TENSOR_VARIABLE, "lone", SHAPE(2));
    settle_layouts(b, NULL);
    write_in_place(b, &(StageWork){.options.in_place = true});
}

BuilderTest(alias, a_class_grown_from_one_tensor_misses_no_alias_in_the_graph) {
    for (int round = 0; round < 100; round++) {
        grow_random_views(b);
        Tensors all = b->graph->tensors;
        for (int i = 0; i < all.count; i++) {
            Tensor *x = all.items[i];
            Tensors members = alias_class_of(test_arena(), x).tensors;
            int *times = BUILDER_NEW(b, int, all.count);
            for (int j = 0; j < members.count; j++) times[members.items[j]->id]++;
            for (int j = 0; j < all.count; j++) {
                bool together = tensor_storage(x, NULL) == tensor_storage(all.items[j], NULL);
                bool shares = together && elements_of(x) & elements_of(all.items[j]);
                if (times[j] != together || (shares && !tensors_overlap(x, all.items[j])))
                    cr_assert_fail("round %d, tensors %d and %d", round, i, j);
            }
        }
        assert_ok(graph_verify(b->graph));
    }
}

BuilderTest(alias, overlap_is_exact_for_unbroken_slices) {
    Tensor *x = named_leaf(b, TENSOR_VARIABLE, "x", SHAPE(3, 4, 5)), *boxes[60];
    for (int i = 0; i < COUNT_OF(boxes); i++) boxes[i] = random_slice(b, random_slice(b, random_slice(b, x, 1), 1), 1);
    settle_layouts(b, NULL);
    for (int i = 0; i < COUNT_OF(boxes); i++)
        for (int j = 0; j < COUNT_OF(boxes); j++)
            if (tensors_overlap(boxes[i], boxes[j]) != ((elements_of(boxes[i]) & elements_of(boxes[j])) != 0))
                cr_assert_fail("boxes %d and %d", i, j);
}
