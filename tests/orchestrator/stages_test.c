// Awkward graphs on several stages, and the ways of saying where a node goes.
#include "tests/support/onnx_text.h"
#include "tests/support/runs.h"

TestSuite(stages, .timeout = 600);

#define PLACE(rules) SET("parallel.placement=(" rules ")")
#define ON(stage, pattern) "{ nodes = \"" pattern "\"; stage = " #stage "; }"
#define REGRESSES "kind = \"mse\"; target = \"t\";"

// The weights' elements on a stage, as `tutti plan` has them.
static int parameters_on(int stage, const char *flags) {
    Outcome outcome = test_run(1, "tutti plan job.cfg --json %s", flags);
    assert_status(outcome, 0);
    json_t *plan = json_loads(outcome.out, 0, NULL);
    json_t *rank = json_array_get(json_object_get(plan, "ranks"), (size_t)stage);
    int parameters = rank ? (int)json_integer_value(json_object_get(rank, "parameters")) : -1;
    json_decref(plan);
    return parameters;
}

#define BY_DIGIT STAGES(4) PLACE(ON(0, "*0") "," ON(1, "*1") "," ON(2, "*2") "," ON(3, "*3"))

// Stage 1 has no weight, stage 2 uses the first one again, and stage 3 needs something from each of the others.
Test(stages, skip_connections_integers_booleans_and_a_stage_without_weights) {
    test_job_files(
        &(TestJob){"g (float[N,4] x, int64[N,4] mask) => (y3) <float[4,4] w, float[4,4] v, float[4,4] table> {"
                   "  h0 = MatMul(x, w)  positive0 = Greater(h0, x)"
                   "  best0 = ArgMax<axis = 1, keepdims = 0>(h0)"
                   "  a1 = Tanh(h0)  b1 = Mul(a1, a1)"
                   "  h2 = MatMul(b1, w)  s2 = Add(h2, h0)"
                   "  e3 = Gather(table, best0)  p3 = Where(positive0, s2, e3)  k3 = Cast<to = 1>(mask)"
                   "  m3 = Mul(p3, k3)  r3 = Sum(m3, h0, a1, x)  y3 = MatMul(r3, v) }",
                   {{"x", SHAPE(4)}, {"mask", SHAPE(4), 2}, {"t", SHAPE(4)}},
                   REGRESSES});
    EXPECT_SAME_ON(SET("optimizer.clip_norm=0.1"), {4, BY_DIGIT}, {4, BY_DIGIT SCHEDULE("zero_bubble") RECOMPUTE},
                   {8, BY_DIGIT SCHEDULE("gpipe")}, {3, STAGES(3)});
    cr_expect_eq(parameters_on(1, BY_DIGIT), 0);
    cr_expect_eq(parameters_on(2, BY_DIGIT), 16);
}

Test(stages, frozen_stages_send_no_gradient) {
    test_job_files(&PERCEPTRON);
    EXPECT_SAME_ON(SET("model.frozen=[\"?1\", \"?2\"]"),
                   {6, STAGES(3) PLACE(ON(0, "make_h1") "," ON(1, "make_h2") "," ON(2, "make_y"))},
                   {3, STAGES(3) SCHEDULE("zero_bubble")});
}

Test(stages, a_model_that_is_one_call_still_splits) {
    test_job_files(&(TestJob){"g (float[N,8] x) => (y) <float[8,8] a, float[8,8] b, float[8,8] c> {"
                              "  y = local.Network(x, a, b, c) }"
                              "<domain: \"local\"> Network (x, a, b, c) => (y) {"
                              "  h = local.Layer(x, a)  i = local.Layer(h, b)  y = local.Layer(i, c) }"
                              "<domain: \"local\"> Layer (x, w) => (y) { h = MatMul(x, w)  y = Tanh(h) }",
                              {{"x", SHAPE(8)}, {"t", SHAPE(8)}},
                              REGRESSES});
    EXPECT_SAME_ON("", {3, STAGES(3)}, {4, STAGES(2) SCHEDULE("zero_bubble") RECOMPUTE});
    cr_expect_lt(parameters_on(0, STAGES(3)), 3 * 64);
}

// Three layers of 6, 12 and 20 weights, each with the given attributes.
static void write_chain(const char *first, const char *second, const char *third) {
    test_job_files(&(TestJob){arena_format(test_arena(),
                                           "g (float[N,2] x) => (y) <float[2,3] a, float[3,4] b, float[4,5] c> {"
                                           "  h = MatMul%s(x, a)  i = MatMul%s(h, b)  y = MatMul%s(i, c) }",
                                           first, second, third),
                              {{"x", SHAPE(2)}, {"t", SHAPE(5)}},
                              REGRESSES});
}

Test(stages, rules_and_attributes_place_nodes_and_the_rest_inherit) {
    static const struct {
        const char *attributes[3], *flags;
        int on_first;
    } cases[] = {
        {{"", "", ""}, PLACE(ON(0, "make_h") "," ON(1, "make_i")), 6},
        {{"", "", ""}, PLACE(ON(0, "make_h") "," ON(1, "make_y")), 18},
        {{"", "", ""}, PLACE(ON(0, "make_*") "," ON(1, "make_[iy]")), 6},
        {{"<__ipu_number = 0>", "<__ipu_number = 1>", ""}, "", 6},
        {{"", "<__pipeline_stage = 0>", "<__pipeline_stage = 1>"}, "", 18},
        {{"<__ipu_number = 0>", "<__ipu_number = 1>", "<__ipu_number = 1>"}, PLACE(ON(0, "make_i")), 18},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_chain(cases[i].attributes[0], cases[i].attributes[1], cases[i].attributes[2]);
        cr_expect_eq(parameters_on(0, arena_format(test_arena(), STAGES(2) " %s", cases[i].flags)), cases[i].on_first,
                     "row %d", i);
    }
    EXPECT_SAME_ON("", {2, STAGES(2)});
}

Test(stages, placements_that_cannot_work_are_refused) {
    static const struct {
        const char *attributes[3], *flags, *words[4];
    } cases[] = {
        {{"", "", ""}, STAGES(2) PLACE(ON(1, "make_h") "," ON(0, "make_y")), {"backwards", "make_y", "stage 1"}},
        {{"<__ipu_number = 1>", "<__ipu_number = 0>", ""}, STAGES(2), {"backwards", "make_h", "make_i"}},
        {{"", "<__pipeline_stage = 2>", ""}, STAGES(2), {"make_i", "stage 2", "parallel.stages"}},
        {{"", "", ""}, STAGES(2) PLACE(ON(1, "nothing*")), {"parallel.placement", "nothing*"}},
        {{"", "", ""}, STAGES(3) PLACE(ON(0, "make_h") "," ON(2, "make_i")), {"stage 1", "without a node"}},
        {{"", "", ""}, STAGES(40), {"parallel.stages", "40"}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_chain(cases[i].attributes[0], cases[i].attributes[1], cases[i].attributes[2]);
        expect_one_error_with(test_run(1, "tutti plan job.cfg %s", cases[i].flags), 2, cases[i].words);
    }
}
