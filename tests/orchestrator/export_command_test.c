// The commands that take a run folder, `tutti export` among them, and model.outputs.
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "orchestrator/cli/export_weights.h"
#include "tests/support/runs.h"

TestSuite(export_command, .timeout = 300);

static Outcome succeed(int ranks, const char *command) {
    Outcome outcome = test_run(ranks, "%s", command);
    assert_status(outcome, 0);
    return outcome;
}

static void remove_files(const char *names) { assert_status(test_run(1, "rm -r %s", names), 0); }

Test(export_command, a_moved_run_is_scored_on_any_ranks) {
    test_job_files(&PERCEPTRON);
    test_train(2, "run",
               STAGES(2) SET("parallel.replicas=1")
                   SET("parallel.placement=({nodes=\"make_h1\"; stage=0;}, {nodes=\"make_y\"; stage=1;})"));
    double loss = test_metric("run", "eval_loss").items[1];
    succeed(1, "tutti predict job.cfg");
    cr_assert_eq(rename(test_path("run/predictions/y.npy"), test_path("y.expected")), 0);
    succeed(1, "mkdir project");
    succeed(1, "mv run model.onnx x.npy x-eval.npy label.npy label-eval.npy project");
    succeed(3, "tutti eval project/run");
    cr_expect_eq(test_json_number("project/run/eval.json", "eval_loss"), loss);
    succeed(1, "tutti predict project/run/");
    cr_expect(test_same_files("project/run/predictions/y.npy", "y.expected"));
    cr_expect_not(file_exists(test_path("run")));
    expect_one_error(test_run(1, "tutti eval ."), 2, "holds no run");
}

static const TestJob OWN_LOSS = {
    "m (float[N,4] x, float[N,3] t) => (float e, float[N,3] y) <float[4,3] w, float[3] v> { e, y = local.Net(x, t, w, "
    "v) }"
    "<domain: \"local\"> Net (x, t, w, v) => (e, y) {"
    "  y = MatMul(x, w)  z = Add(y, v)  d = Sub(z, t)  s = Mul(d, d)  e = ReduceMean<keepdims = 0>(s) }",
    {{"x", {1, {4}}}, {"t", {1, {3}}}},
    "kind = \"output\";"};

Test(export_command, unneeded_inputs_are_neither_asked_for_nor_kept) {
    test_job_files(&OWN_LOSS);
    expect_one_error(test_run(1, "tutti train job.cfg --set model.outputs=Y"), 2, "model.outputs", "nearest is \"y\"");
    test_train(1, "run", SET("model.outputs=y"));
    succeed(1, "tutti predict job.cfg");
    cr_assert_eq(rename(test_path("run/predictions/y.npy"), test_path("y.expected")), 0);
    remove_files("t.npy t-eval.npy");
    succeed(2, "tutti predict run");
    cr_expect(test_same_files("run/predictions/y.npy", "y.expected"));
    succeed(1, "tutti predict run --set 'data.streams=({name=\"x\"; eval=\"x-eval.npy\";})'");
    expect_one_error(test_run(1, "tutti predict run --set data.streams.x.eval="), 2, "nothing to predict");

    succeed(1, "tutti run run/model.onnx --input x=x-eval.npy --output ran");
    cr_expect(test_same_files("ran/y.npy", "y.expected"));
    cr_expect_not(file_exists(test_path("ran/e.npy")));
    succeed(1, "tutti export run --output out");
    cr_expect(test_same_files("out/model.onnx", "run/model.onnx"));
    cr_expect_eq(test_weight("out/weights.safetensors", "v").count, 3);
}

Test(export_command, an_unneeded_input_still_decides_which_samples_are_held_out) {
    test_job_files(&OWN_LOSS);
    test_train(1, "run",
               SET("data.streams=({name=\"x\"; train=\"x.npy\";}, {name=\"t\"; train=\"t.npy\"; offset=8;})")
                   SET("data.eval_fraction=0.2"));
    succeed(1, "tutti predict run");
    cr_assert_eq(rename(test_path("run/predictions/y.npy"), test_path("y.expected")), 0);
    succeed(1, "tutti predict run --set model.outputs=y");
    cr_expect(test_same_files("run/predictions/y.npy", "y.expected"));
}

static void expect_export_of_checkpoint(int ranks, const char *flags) {
    test_train(ranks, "run", flags);
    remove_files("x.npy x-eval.npy");
    succeed(1, "mkdir saved");
    succeed(1, "mv run/weights.safetensors run/model.onnx run/summary.json saved");
    cr_expect(strstr(succeed(1, "tutti export run --output out").out, "checkpoints/step-000000004"));
    cr_expect(test_same_files("out/weights.safetensors", "saved/weights.safetensors"));
    cr_expect(test_same_files("out/model.onnx", "saved/model.onnx"));
}

Test(export_command, a_checkpoint_gives_the_files_of_a_finished_run) {
    test_job_files(&NORMALIZED_NETWORK);
    expect_export_of_checkpoint(1, "");
    succeed(1, "tutti export run --best --output best");
    cr_expect(test_same_files("best/weights.safetensors", "run/best.safetensors"));
    succeed(1, "mv run/best.safetensors run/.best-new"); // as in the middle of its replacement
    succeed(1, "tutti export run --best --output midway");
    cr_expect(test_same_files("midway/model.onnx", "best/model.onnx"));

    size_t bytes;
    const char *name = "run/checkpoints/step-000000004/tensors.bin";
    char *tensors = test_read(test_path(name), &bytes);
    tensors[0] ^= 1;
    test_file(name, tensors, bytes);
    expect_one_error(test_run(1, "tutti export run --output out"), 2, "checksum");
    remove_files("run/checkpoints run/.best-new");
    expect_one_error(test_run(1, "tutti export run --output out"), 2, "neither weights nor a checkpoint");
    expect_one_error(test_run(1, "tutti export run --best --output out"), 2, "no best.safetensors");
}

Test(export_command, grouped_frozen_and_drawn_weights_are_exported_too) {
    test_job_files(&PERCEPTRON);
    expect_export_of_checkpoint(2, SET("model.grouped=({name=\"w2\"; size=1;})") SET("model.frozen=[w1, b1]")
                                       SET("model.init=({weights=[\"w1\"]; kind=\"normal\"; scale=0.5;})"));
}

Test(export_command, weights_outlast_their_removal_by_a_live_run) {
    test_job_files(&PERCEPTRON);
    test_train(1, "run", "");
    cr_assert_eq(rename(test_path("run/weights.safetensors"), test_path("expected.safetensors")), 0);
    const Job *job;
    Blueprint blueprint;
    Warnings warnings = {0};
    InputFile source;
    assert_ok(job_read(test_path("run/job.cfg"), NULL, 0, PURPOSE_EXPORT, &job));
    assert_ok(blueprint_open_model(&blueprint, job, &warnings));
    assert_ok(export_weights_open(&blueprint, CHOOSE_NEWEST, &source));
    remove_files("run/checkpoints");
    assert_ok(export_weights_write(&blueprint, test_path("out.safetensors")));
    cr_expect(test_same_files("out.safetensors", "expected.safetensors"));
    input_close(&source);
    blueprint_close(&blueprint);
    warnings_free(&warnings);
    job_free(job);
}

Test(export_command, nothing_of_the_run_is_written_over) {
    test_job_files(&PERCEPTRON);
    succeed(1, "mkdir start");
    test_save_weight("start/weights.safetensors", "b3", SHAPE(3), (float[]){1, 2, 3});
    test_train(1, "run", SET("model.weights=start/weights.safetensors"));
    cr_assert_eq(symlink("run", test_path("link")), 0);
    expect_one_error(test_run(1, "tutti export run --output link"), 2, "--output", "holds a run");
    expect_one_error(test_run(1, "tutti export run --output ."), 2, "write over model.onnx");
    expect_one_error(test_run(1, "tutti export run --output start"), 2, "write over start/weights.safetensors");
    expect_one_error(test_run(1, "tutti export run"), 2, "--output DIR");
    expect_one_error(test_run(1, "tutti export job.cfg --output out"), 2, "job.cfg is a file");
    succeed(1, "tutti export run --output run/export");
}

// The output's shape is not declared, and another output reads it.
Test(export_command, scaling_is_built_in_along_the_first_axis_of_a_sample) {
    test_job_files(&(TestJob){"m (float[N,2,2] x) => (y, z) <float[2,2] w> { y = MatMul(x, w)  z = Neg(y) }",
                              {{"x", {2, {2, 2}}}, {"t", {2, {2, 2}}}},
                              "kind = \"mse\"; target = \"t\";"});
    test_train(1, "run",
               SET("data.streams.x.scale=[2, 3]") SET("data.streams.x.shift=0.5") SET("data.streams.t.scale=0.25")
                   SET("data.streams.t.shift=[1, -2]") SET("data.streams.t.transpose=[1, 0]"));
    succeed(1, "tutti predict run");
    cr_expect(strstr(succeed(1, "tutti export run --with-scaling --output out").out, "transpose [1,0]"));
    succeed(1, "tutti run out/model.onnx --input x=x-eval.npy --output ran");
    Floats scaled = test_array("run/predictions/y.npy"), y = test_array("ran/y.npy"), z = test_array("ran/z.npy");
    cr_assert(shape_equal(y.shape, scaled.shape));
    const double shifts[] = {1, 1, -2, -2};
    for (int64_t i = 0; i < y.count; i++) {
        cr_expect_float_eq(y.values[i], (scaled.values[i] - shifts[i % 4]) / 0.25, 1e-5);
        cr_expect_float_eq(z.values[i], -scaled.values[i], 1e-5);
    }
    expect_one_error(test_run(1, "tutti export run --with-scaling --output out --set data.streams.t.scale=0"), 2,
                     "data.streams.t", "cannot be undone");
}

Test(export_command, the_shift_of_classes_is_not_undone) {
    test_job_files(&PERCEPTRON);
    test_train(1, "run", "");
    succeed(1, "tutti export run --with-scaling --output out --set data.streams.label.shift=-1");
    cr_expect(test_same_files("out/model.onnx", "run/model.onnx"));
}

Test(export_command, the_averages_come_before_the_weights) {
    test_job_files(&NORMALIZED_NETWORK);
    test_train(2, "run", SET("optimizer.ema=0.5"));
    double loss = test_metric("run", "eval_loss").items[1];
    succeed(1, "tutti export run --output of_file");
    succeed(1, "tutti predict run");
    succeed(1, "mkdir saved");
    succeed(1, "mv run/weights.safetensors run/ema.safetensors run/model.onnx run/summary.json run/predictions saved");
    succeed(1, "tutti export run --output of_checkpoint");
    succeed(1, "tutti eval run");
    succeed(1, "tutti predict run");
    cr_expect_not(test_same_files("saved/ema.safetensors", "saved/weights.safetensors"));
    cr_expect(test_same_files("of_file/weights.safetensors", "saved/ema.safetensors"));
    cr_expect(test_same_files("of_checkpoint/weights.safetensors", "saved/ema.safetensors"));
    cr_expect(test_same_files("of_checkpoint/model.onnx", "saved/model.onnx"));
    cr_expect(test_same_files("run/predictions/y.npy", "saved/predictions/y.npy"));
    cr_expect_eq(test_json_number("run/eval.json", "eval_loss"), loss);
}

Test(export_command, each_output_takes_the_units_of_its_first_term) {
    test_job_files(
        &(TestJob){"m (float[N,4] x) => (float[N,3] y, float[N,3] z) <float[4,3] w> { y = MatMul(x, w)  z = Neg(y) }",
                   {{"x", {1, {4}}}, {"t", {1, {3}}}, {"u", {1, {3}}}},
                   "terms = ({ name = \"a\"; kind = \"huber\"; output = \"y\"; target = \"t\"; },"
                   "         { name = \"b\"; kind = \"mse\"; output = \"y\"; target = \"u\"; },"
                   "         { name = \"c\"; kind = \"l1\"; output = \"z\"; target = \"u\"; });"});
    test_train(1, "run", SET("data.streams.t.scale=0.5") SET("data.streams.u.shift=3"));
    succeed(1, "tutti predict run --set model.outputs=y");
    cr_expect_not(file_exists(test_path("run/predictions/z.npy")));
    succeed(1, "tutti export run --with-scaling --output out");
    succeed(1, "tutti run out/model.onnx --input x=x-eval.npy --output ran");
    Floats scaled = test_array("run/predictions/y.npy"), y = test_array("ran/y.npy"), z = test_array("ran/z.npy");
    cr_assert(shape_equal(y.shape, scaled.shape));
    for (int64_t i = 0; i < y.count; i++) {
        cr_expect_float_eq(y.values[i], scaled.values[i] * 2, 1e-5);
        cr_expect_float_eq(z.values[i], -scaled.values[i] - 3, 1e-5);
    }
}
