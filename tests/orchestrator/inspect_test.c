// `tutti inspect`, and what `tutti train` makes of a damaged export.
#include <jansson.h>
#include <string.h>

#include "compiler/onnx/model.h"
#include "tests/support/launch.h"
#include "tests/support/onnx_text.h"

TestSuite(inspect, .timeout = 2 * LAUNCH_SECONDS);

static const TestJob DAMAGED = {
    "m (float[N,3] x) => (float[N,3] y)"
    "<float[3] a.weight = {1, 1, 1}, float[3] a.bias = {0, 0, 0}, float val_0 = {0.5}, float[2] spare> {"
    "  b.weight = Identity(a.weight)  b.running_mean = Identity(a.bias)  b.running_var = Identity(a.weight)"
    "  h = LayerNormalization(x, a.weight, a.bias)  t = Tanh(h)"
    "  n, mean, var = BatchNormalization<training_mode = 1>(t, b.weight, a.bias, b.running_mean, b.running_var)"
    "  y = Mul(n, val_0) }",
    {{"x", {1, {3}}}, {"target", {0}, 3}},
    "kind = \"cross_entropy\"; target = \"target\";"};

static const char *field_of_each(const json_t *report, const char *list, const char *key) {
    const char *joined = "";
    for (size_t i = 0; i < json_array_size(json_object_get(report, list)); i++)
        joined =
            arena_format(test_arena(), "%s%s ", joined,
                         json_string_value(json_object_get(json_array_get(json_object_get(report, list), i), key)));
    return joined;
}

Test(inspect, json_lists_weights_and_warnings) {
    test_job_files(&DAMAGED);
    Outcome outcome = test_run(1, "tutti inspect model.onnx --json");
    assert_status(outcome, 0);
    json_t *report = json_loads(outcome.out, 0, NULL);
    cr_expect_str_eq(json_string_value(json_object_get(report, "exporter")), "unknown");
    cr_expect_str_eq(field_of_each(report, "inputs", "type"), "float32[N,3] ");
    cr_expect_str_eq(field_of_each(report, "weights", "name"),
                     "a.bias a.weight b.running_mean b.running_var b.weight spare val_0 ");
    cr_expect_str_eq(field_of_each(report, "weights", "status"),
                     "trained trained statistic statistic trained unused constant ");
    cr_expect_str_eq(field_of_each(report, "warnings", "kind"), "merged_weights baked_constant ");
    json_decref(report);
}

Test(inspect, an_initializer_is_no_input_but_may_be_an_output) {
    test_model("model.onnx", "m (float[N,3] x, float[3] w) => (y, w) <float[3] w> { y = Mul(x, w) }");
    json_t *report = json_loads(test_run(1, "tutti inspect model.onnx --json").out, 0, NULL);
    cr_expect_str_eq(field_of_each(report, "inputs", "name"), "x ");
    cr_expect_str_eq(field_of_each(report, "outputs", "name"), "y w ");
    json_decref(report);
}

// In the trained model.onnx.
static float first_value(const char *name) {
    Model model;
    float value;
    assert_ok(model_open(test_path("run/model.onnx"), &model));
    cr_expect_eq(model.copies.count, 0);
    const Initializer *initializer = table_get(&model.clues.initializers, name);
    cr_assert(initializer, "%s", name);
    assert_ok(tensor_ref_read(&initializer->value, 0, 1, DTYPE_F32, &value));
    model_close(&model);
    return value;
}

Test(inspect, training_holds_merged_weights_apart_and_constants_still) {
    test_job_files(&DAMAGED);
    Outcome outcome = test_run(1, "tutti train job.cfg");
    assert_status(outcome, 0);
    cr_expect(strstr(outcome.err, "merged_weights") && !strstr(outcome.err, "baked_constant"), "%s", outcome.err);
    cr_expect_neq(first_value("a.weight"), first_value("b.weight"));
    cr_expect_neq(first_value("a.weight"), first_value("b.running_var"));
    cr_expect_neq(first_value("a.bias"), first_value("b.running_mean"));
    cr_expect_eq(first_value("val_0"), 0.5F);
    cr_expect_null(strstr(test_read(test_path("run/weights.safetensors"), NULL) + sizeof(uint64_t), "val_0"));

    assert_status(test_run(1, "tutti train job.cfg --overwrite --set 'model.trainable=[\"val_0\"]'"), 0);
    cr_expect_neq(first_value("val_0"), 0.5F);
    cr_expect_eq(first_value("a.weight"), 1);
}

Test(inspect, the_starter_job_trains) {
    test_job_files(&DAMAGED);
    Outcome outcome = test_run(1, "tutti inspect model.onnx --cfg");
    assert_status(outcome, 0);
    cr_expect(strstr(outcome.out, "columns = ["), "it should show how to read a table:\n%s", outcome.out);
    test_text_file("starter.cfg", outcome.out);
    assert_status(
        test_run(1,
                 "tutti train starter.cfg --set data.streams.x.train=x.npy --set data.streams.target.train=target.npy"),
        0);
}

Test(inspect, the_starter_job_suggests_keys_by_the_shapes_of_inputs) {
    static const struct {
        const char *input, *suggested, *absent;
    } cases[] = {{"float[N,3,8,8] x", "image = \"pixels\"", "transpose"},
                 {"float[N,8,8,3] x", "transpose = [1, 2, 0]", "lengths"},
                 {"float[N,T,4] x", "lengths = ", "image"},
                 {"float[N,4] x", "normalize = true", "lengths"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *model = arena_format(test_arena(), "m (%s) => (y) <float[1] w> { y = Mul(x, w) }", cases[i].input);
        test_job_files(&(TestJob){model, {{"x", {1, {4}}}}, "kind = \"output\";"});
        Outcome outcome = test_run(1, "tutti inspect model.onnx --cfg");
        assert_status(outcome, 0);
        cr_expect(strstr(outcome.out, cases[i].suggested) && !strstr(outcome.out, cases[i].absent), "%s", outcome.out);
    }
}

Test(inspect, an_unshifted_target_is_named) {
    test_job_files(&(TestJob){"m (int64[N,5] x) => (y) <float[7,7] table> { y = Gather(table, x) }",
                              {{"x", {1, {5}}, 7}, {"next", {1, {5}}, 7}},
                              "kind = \"cross_entropy\"; target = \"next\";"});
    cr_expect_str_empty(test_run(1, "tutti plan job.cfg").err);
    cr_expect(strstr(test_run(1, "tutti plan job.cfg --set data.streams.next.train=x.npy").err, "unshifted"));
}

Test(inspect, a_cache_is_refused_by_train_and_reported_by_inspect) {
    test_job_files(&PERCEPTRON);
    test_model("model.onnx",
               "m (float[N,6] x, float[N,6] past_key_values.0.key) => (y) { y = Add(x, past_key_values.0.key) }");
    expect_one_error(test_run(1, "tutti train job.cfg"), 2, "past_key_values.0.key", "use_cache = False");
    Outcome outcome = test_run(1, "tutti inspect model.onnx");
    assert_status(outcome, 0);
    cr_expect(strstr(outcome.out, "use_cache = False"));
    expect_one_error(test_run(1, "tutti inspect job.cfg"), 2, "job.cfg");
}
