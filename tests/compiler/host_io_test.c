// Streams become loads, and anchors become stores.
#include "compiler/ops/transfer.h"
#include "tests/support/rig.h"

TestSuite(host_io, .timeout = 60);

Test(host_io, one_load_serves_every_slot) {
    static const struct {
        const char *node, *values;
        int slots;
    } rows[] = {{"Add(x, x)", "-2 4", 2}, {"Concat<axis = 0>(x, x, x)", "-1 2 -1 2 -1 2", 3}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Rig rig;
        rig_run(&rig, arena_format(test_arena(), "g (float[2] x) => (y) { y = %s }", rows[i].node),
                (RigSetup){MODE_PREDICT});
        const Graph *graph = rig.compiled.graph;
        Nodes inits = nodes_of(graph, "Init"), loads = nodes_of(graph, "HostLoad");
        cr_assert(inits.count == 1 && loads.count == 1, "%s", ops_in_order(graph));
        const Tensor *stream = graph_find(graph, "x"), *loaded = loads.items[0]->outputs[0];
        cr_expect(stream->uses.count == 1 && stream->uses.items[0].node == loads.items[0]);
        cr_expect_eq(loaded->base, inits.items[0]->outputs[0]);
        cr_expect_eq(loaded->uses.count, rows[i].slots);
        expect_values(&rig, "y", rows[i].values);
        rig_close(&rig);
    }
}

Test(host_io, an_anchored_stream_is_stored_before_it_is_overwritten) {
    Rig rig;
    rig_run(&rig, "g (float[4] x) => (y) { y = Relu(x) }", (RigSetup){MODE_PREDICT, {"x"}, {.in_place = true}});
    cr_expect_not_null(node_named(rig.stages->graph, "make_y")->outputs[0]->base);
    expect_values(&rig, "x", "-1 2 -3 4");
    expect_values(&rig, "y", "0 2 0 4");
    rig_close(&rig);
}

Test(host_io, anchors_survive_each_rewrite_and_change_no_bit) {
    static const char text[] =
        "g (float[2] x) => (y) <float[2] w = {3, 5}, int64[2] k = {1, 2}> { folded = Cast<to = 1>(k) "
        "fused = Mul(x, w) sum = Add(fused, folded) inlined = f.Twice(sum) t = Sin(inlined) y = ReduceSum(t) } "
        "<domain: \"f\"> Twice (a) => (b) { b = Add(a, a) }";
    Rig plain, anchored;
    rig_run(&plain, text, (RigSetup){.options.in_place = true});
    rig_run(&anchored, text,
            (RigSetup){MODE_TRAIN, {"folded", "fused", "inlined", "w", "grad:fused"}, {.in_place = true}});
    expect_values(&anchored, "folded", "1 2");
    expect_values(&anchored, "fused", "-3 10");
    expect_values(&anchored, "inlined", "-4 24");
    expect_values(&anchored, "w", "3 5");
    cr_expect_eq(nodes_of(anchored.stages->graph, "HostStore").count,
                 nodes_of(plain.stages->graph, "HostStore").count + 5);
    cr_expect_str_eq(rig_training_values(&anchored), rig_training_values(&plain));
    rig_close(&plain);
    rig_close(&anchored);
}

Test(host_io, an_anchor_that_cannot_exist_is_refused) {
    static const char *const rows[][2] = {{"hiden", "the nearest is \"hidden\""}, {"grad:i", "has no gradient"}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Rig rig;
        expect_refusal(rig_compile(&rig, "g (int64 i) => (y) <float w> { hidden = Cast<to = 1>(i) y = Mul(hidden, w) }",
                                   (RigSetup){MODE_TRAIN, {rows[i][0]}}),
                       rows[i][1]);
        rig_close(&rig);
    }
}

Test(host_io, each_stage_loads_what_it_reads_and_stores_what_it_makes) {
    Rig rig;
    rig_run(&rig,
            "g (float[2] x) => (y) <float[2] w = {3, 5}> { a = Neg<__pipeline_stage = 0>(w) "
            "b = Mul<__pipeline_stage = 1>(a, x) c = Mul<__pipeline_stage = 2>(b, x) y = ReduceSum(c) }",
            (RigSetup){MODE_TRAIN, {"a", "b", "c", "grad:a"}, .stages = 3});
    for (int stage = 0; stage < 3; stage++) {
        cr_expect_eq(nodes_of(rig.stages[stage].graph, "HostLoad").count, stage > 0, "stage %d", stage);
        cr_expect_eq(nodes_of(rig.stages[stage].graph, "Init").count, stage > 0, "stage %d", stage);
        cr_expect_eq(compiled_result(&rig.compiled, RESULT_ANCHOR, stage)->stage, stage);
    }
    expect_values(&rig, "b", "3 -10");
    expect_values(&rig, "c", "-3 -20");
    expect_values(&rig, "grad:a", "1 4");
    rig_close(&rig);
}

Test(host_io, settings_are_read_where_they_lie) {
    Rig rig;
    rig_run(&rig, "g () => (y) <float[8] w, bool on = {1}> { d = Dropout(w, , on) y = ReduceSum(d) }", (RigSetup){0});
    cr_assert_eq(node_named(rig.stages->graph, "make_d")->inputs[0]->address.slot, SLOT_SETTINGS);
    cr_expect_eq(nodes_of(rig.stages->graph, "HostLoad").count, 0);
    cr_expect_eq(rig.stages->stream_bytes, 0);
    rig_close(&rig);
}

BuilderTest(host_io, running_the_passes_again_adds_nothing) {
    named("y", MAP(b, NEG, named_leaf(b, TENSOR_STREAM, "x", SHAPE(2))));
    Compiled compiled = {.request = {.anchors = (const char *const[]){"y", "y"}, .anchor_count = 2}};
    for (int round = 0; round < 2; round++) {
        b->before = NULL;
        add_anchors(b, &(ModelWork){&compiled});
        load_streams(b, NULL);
        cr_expect_str_eq(ops_in_order(b->graph), "Init HostLoad Map HostStore HostStore");
    }
}

// With x = {-1, 2}: y = v . x, z = w (v . x) and the loss is y + z / 4. So its gradient is (1 + w / 4) x by v, and
// (v . x) / 4 by w.
Test(host_io, each_term_of_the_loss_has_its_own_result_and_weight) {
    for (int stages = 1; stages <= 2; stages++) {
        Rig rig;
        rig_run(&rig,
                "g (float[2] x) => (y, z) <float[2] v = {3, 5}, float w = {8}> { p = Mul(x, v) "
                "y = ReduceSum<keepdims = 0>(p) z = Mul(y, w) }",
                (RigSetup){.mode = MODE_TRAIN, .stages = stages, .second_loss = "z"});
        cr_expect_str_eq(rig_training_values(&rig), "7 -3 6 1.75");
        cr_expect_str_eq(rig_values(&rig, compiled_result(&rig.compiled, RESULT_LOSS, 1)), "56");
        rig_close(&rig);
    }
}

typedef struct EventWatch {
    const Rig *rig;
    Text seen; // each gradient's value at its event
} EventWatch;

static void note_event(void *context, const Event *event, const Address *operands) {
    EventWatch *watch = context;
    cr_expect_eq(event->kind, EVENT_GRADIENT_DONE);
    text_add(&watch->seen, "%s=%g ", watch->rig->model.parameters.items[parameter_of_slot((int)operands[0].slot)].name,
             *(const float *)watch->rig->slots[0][operands[0].slot]);
}

// y = v^2 w x with x = -1, and v is used twice.
Test(host_io, each_gradient_has_one_event_and_is_whole_by_then) {
    Rig rig;
    assert_ok(rig_open(
        &rig,
        "g (float[1] x) => (y) <float[1] v = {3}, float[1] w = {5}> { a = Mul(x, v) b = Mul(a, v) y = Mul(b, w) }",
        (RigSetup){.mode = MODE_TRAIN}));
    EventWatch watch = {.rig = &rig};
    rig.executors[0].listener = (Listener){.on_event = note_event, .context = &watch};
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) assert_ok(rig_run_phase(&rig, phase));
    cr_expect_str_eq(kept_text(&watch.seen), "w=-9 v=-30 ");
    rig_close(&rig);
}
