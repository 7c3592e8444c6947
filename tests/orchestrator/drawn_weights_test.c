// model.init, and models whose external data is absent.
#include <math.h>

#include "tests/support/onnx_text.h"
#include "tests/support/runs.h"

TestSuite(drawn_weights, .timeout = 600);

#define ENTRY(pattern, kind, scale) "{weights=[\"" pattern "\"]; kind=\"" kind "\"; scale=" #scale ";}"
#define INIT(entries) SET("model.init=(" entries ")")
#define DRAW_ALL INIT(ENTRY("b*", "constant", 0.25) "," ENTRY("w1", "uniform", 0.5) "," ENTRY("*", "normal", 0.3))
#define STILL SET("optimizer.lr=0")

static Floats weight_of(const char *folder, const char *name) {
    return test_weight(arena_format(test_arena(), "%s/weights.safetensors", folder), name);
}

static double difference(Floats a, Floats b) { return test_difference(a.values, b.values, a.count); }

// Writes bare.onnx, whose initializers are all in a file that does not exist.
static void write_bare_model(const char *text) {
    Onnx__ModelProto *model = test_model_parse(text);
    Onnx__StringStringEntryProto location = ONNX__STRING_STRING_ENTRY_PROTO__INIT, *entries[] = {&location};
    location.key = "location";
    location.value = "absent.data";
    for (size_t i = 0; i < model->graph->n_initializer; i++) {
        Onnx__TensorProto *proto = model->graph->initializer[i];
        proto->has_raw_data = false;
        proto->has_data_location = proto->data_location = 1;
        proto->external_data = entries;
        proto->n_external_data = 1;
    }
    test_message_file("bare.onnx", &model->base);
    for (size_t i = 0; i < model->graph->n_initializer; i++) model->graph->initializer[i]->external_data = NULL;
}
#define BARE SET("model.file=bare.onnx")

Test(drawn_weights, follow_the_first_match_the_name_and_the_seed) {
    test_job_files(&PERCEPTRON);
    test_train(1, "all", STILL DRAW_ALL);
    test_train(1, "one", STILL INIT(ENTRY("w2", "normal", 0.3)));
    test_train(1, "seeded", STILL DRAW_ALL SET("train.seed=1"));
    Floats uniform = weight_of("all", "w1"), constant = weight_of("all", "b2"), normal = weight_of("all", "w2");
    for (int64_t i = 0; i < uniform.count; i++) cr_expect_leq(fabsf(uniform.values[i]), 0.5F);
    for (int64_t i = 0; i < constant.count; i++) cr_expect_eq(constant.values[i], 0.25F);
    cr_expect_eq(difference(weight_of("one", "w2"), normal), 0);
    cr_expect_eq(difference(weight_of("one", "w1"), test_initializer("w1")), 0);
    cr_expect_gt(difference(weight_of("seeded", "w2"), normal), 0.3);
    cr_expect_neq(weight_of("all", "w3").values[0], normal.values[0]);
}

Test(drawn_weights, give_way_to_model_weights) {
    test_job_files(&PERCEPTRON);
    Floats given = test_initializer("w2");
    test_save_weight("given.safetensors", "w2", given.shape, given.values);
    test_train(1, "run", STILL DRAW_ALL SET("model.weights=given.safetensors"));
    cr_expect_eq(difference(weight_of("run", "w2"), given), 0);
    cr_expect_eq(weight_of("run", "b1").values[0], 0.25F);
}

Test(drawn_weights, leave_statistics_to_patterns_of_their_own) {
    test_job_files(&(TestJob){"g (float[N,2] x) => (y) <float[2] scale, float[2] shift, float[2] mean, "
                              "float[2] var = {3, 4}> { y = BatchNormalization(x, scale, shift, mean, var) }",
                              {{"x", SHAPE(2)}, {"t", SHAPE(2)}},
                              "kind = \"mse\"; target = \"t\";"});
    test_train(1, "run", STILL INIT(ENTRY("*", "constant", -1) "," ENTRY("mean", "constant", 2)));
    cr_expect_eq(weight_of("run", "scale").values[0], -1);
    cr_expect_eq(weight_of("run", "mean").values[0], 2);
    cr_expect_eq(weight_of("run", "var").values[0], 3);
}

#define PARTLY_FROZEN DRAW_ALL SET("model.frozen=[\"w2\"]")

Test(drawn_weights, need_no_data_file_to_train_resume_save_or_evaluate) {
    test_job_files(&PERCEPTRON);
    write_bare_model(PERCEPTRON.model);
    test_train(1, "whole", PARTLY_FROZEN);
    test_train(1, "run", BARE PARTLY_FROZEN SET("train.steps=2"));
    test_train(4, "run", " --resume" BARE PARTLY_FROZEN STAGES(2));
    cr_expect(test_same_files("run/weights.safetensors", "whole/weights.safetensors"));
    cr_expect(test_same_files("run/model.onnx", "whole/model.onnx"));
    assert_status(test_run(1, "tutti eval job.cfg" BARE PARTLY_FROZEN), 0);
    const char *resume = "tutti train job.cfg --resume" BARE PARTLY_FROZEN;
    expect_one_error(test_run(1, "%s%s", resume, INIT(ENTRY("*", "normal", 0.3))), 2,
                     "model.init: this job has 1 entr");
    expect_one_error(test_run(1, "%s%s", resume, SET("train.seed=1")), 2, "train.seed: this job has 1");
}

Test(drawn_weights, only_a_plan_goes_without_values) {
    TestJob job = {
        "g (float[N,4] x) => (y) <float[4,4] w, float[4] inv_freq> { h = MatMul(x, w) y = Mul(h, inv_freq) }",
        {{"x", SHAPE(4)}, {"t", SHAPE(4)}},
        "kind = \"mse\"; target = \"t\";"};
    test_job_files(&job);
    write_bare_model(job.model);
    Outcome planned = test_run(1, "tutti plan job.cfg" BARE);
    assert_status(planned, 0);
    cr_expect(strstr(planned.err, "absent_data"), "%s", planned.err);
    expect_one_error(test_run(1, "tutti train job.cfg" BARE), 2, "\"w\"", "absent.data", "model.init");
    expect_one_error(test_run(1, "tutti train job.cfg" BARE INIT(ENTRY("*", "normal", 1))), 2, "inv_freq",
                     "absent.data");
}

Test(drawn_weights, mistakes_are_refused) {
    test_job_files(&PERCEPTRON);
    expect_one_error(test_run(1, "tutti train job.cfg" INIT(ENTRY("w11", "normal", 1))), 2, "model.init",
                     "\"w11\" matches no weight");
    expect_one_error(test_run(1, "tutti train job.cfg" INIT(ENTRY("w1", "uniform", -1))), 2, "model.init", "negative");
}
