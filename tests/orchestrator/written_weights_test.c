// Predicting and writing weights in a run that trains, through tests/programs/library_script.c.
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "tests/support/runs.h"

TestSuite(written_weights, .timeout = 600);

// Returns the warnings.
static const char *script_on(int ranks, const char *environment, const char *folder, const char *words) {
    Outcome outcome = test_run(ranks, OWN_MPI "%s library_script output.dir=%s %s", environment, folder, words);
    assert_status(outcome, 0);
    return outcome.out;
}

static const char *script(int ranks, const char *folder, const char *words) {
    return script_on(ranks, "", folder, words);
}

static void expect_rows(const char *dump, const char *predictions) {
    size_t bytes;
    const char *rows = test_read(test_path(dump), &bytes);
    Floats expected = test_array(predictions);
    cr_expect(bytes == (size_t)expected.count * sizeof(float) && !memcmp(rows, expected.values, bytes), "%s", dump);
}

// Only the second output needs `extra`, so training puts it on no stage.
static const TestJob TWO_HEADS = {
    "g (float[N,6] x) => (y, z) <float[6,9] w1, float[9,9] w2, float[9,3] w3, float[9,2] extra> {"
    "  h1 = MatMul(x, w1)  a1 = Tanh(h1)  h2 = MatMul(a1, w2)  a2 = Tanh(h2)"
    "  y = MatMul(a2, w3)  z = MatMul(a1, extra) }",
    {{"x", {1, {6}}}, {"label", .classes = 3}},
    "kind = \"cross_entropy\"; target = \"label\";"};

#define DEFERRING "TUTTI_DEVICE=deferring"

Test(written_weights, predicting_gives_the_commands_rows_and_changes_no_bit_of_training) {
    test_job_files(&NORMALIZED_NETWORK);
    test_train(1, "plain", SET("optimizer.ema=0.5"));
    assert_status(test_run(1, "tutti predict plain"), 0);
    script_on(4, DEFERRING, "run",
              "optimizer.ema=0.5 parallel.stages=2 train output:y0 step predict step output:y2 step step output:y4 "
              "predict save");
    cr_expect(test_same_training("plain", "run"));
    cr_expect(test_same_files("plain/predictions/y.npy", "run/predictions/y.npy"));
    expect_rows("y4", "plain/predictions/y.npy");
    cr_expect(!test_same_files("y0", "y2") && !test_same_files("y2", "y4"));
}

// The wide layer's weights travel in several parcels, each of several messages.
Test(written_weights, a_call_between_steps_waits_for_the_weights_that_are_under_way) {
    test_job_files(&(TestJob){"g (float[N,6] x) => (y) <float[6,520] w1, float[520,520] w2, float[520,3] w3> {"
                              "  h1 = MatMul(x, w1)  a1 = Tanh(h1)  h2 = MatMul(a1, w2)  a2 = Tanh(h2)"
                              "  y = MatMul(a2, w3) }",
                              {{"x", {1, {6}}}, {"label", .classes = 3}},
                              "kind = \"cross_entropy\"; target = \"label\";"});
#define CALLS(file) "train.eval_every=4 train step output:" file " step scale:w2 step step save"
    script(1, "alone", CALLS("y-alone"));
    script_on(4, DEFERRING " TUTTI_SHARING_RANKS=1", "apart", CALLS("y-apart"));
    cr_expect(test_same_files("y-alone", "y-apart"));
    cr_expect(test_same_training("alone", "apart"));
}

static void save_scaled(const char *file, const char *name) {
    Floats weight = test_initializer(name);
    float *scaled = test_floats(weight.count);
    for (int64_t i = 0; i < weight.count; i++) scaled[i] = weight.values[i] / -2;
    test_save_weight(file, name, weight.shape, scaled);
}

// The embedding is tied, and lies on both stages.
Test(written_weights, a_write_before_step_1_is_like_starting_from_those_values) {
    test_job_files(&TRANSFORMER);
    save_scaled("start-1.safetensors", "embedding");
    save_scaled("start-2.safetensors", "wq");
    test_train(1, "plain",
               SET("model.weights=start-*.safetensors") SET("model.frozen=[\"wq\"]") SET("optimizer.ema=0.5"));
    script_on(4, DEFERRING, "run",
              "optimizer.ema=0.5 parallel.stages=2 'model.frozen=[\"wq\"]' train scale:embedding scale:wq step step "
              "step step save");
    cr_expect(test_same_training("plain", "run"));
    cr_expect(test_same_files("plain/ema.safetensors", "run/ema.safetensors"));
    assert_status(test_run(1, "tutti predict plain"), 0);
    script_on(4, DEFERRING " TUTTI_NARROWEST_CUT=1", "cut",
              "optimizer.ema=0.5 parallel.shards=2 parallel.shard_weights=true 'model.frozen=[\"wq\"]' train "
              "scale:embedding scale:wq step step output:y2 step step output:y4 save");
    cr_expect(test_same_training("plain", "cut"));
    expect_rows("y4", "plain/predictions/y.npy");
}

#define FROZEN "'model.frozen=[\"w2\"]' output.checkpoint_every=1 output.keep_checkpoints=9 "
#define WRITES "scale:w1 scale:w2 scale:extra "

// Each write comes while its step's checkpoint is under way.
Test(written_weights, survive_a_resume_on_another_layout_and_verify_blames_nobody) {
    test_job_files(&TWO_HEADS);
    script(1, "whole", FROZEN "train step step " WRITES "step step predict save");
    script_on(2, DEFERRING, "run", FROZEN "parallel.stages=2 train step step " WRITES "checkpoint");
    Outcome early = test_run(1, "tutti verify run");
    expect_one_error(early, 2, "a program wrote a weight");
    const char *warnings = script(3, "run", FROZEN "resume writes:3 step step save");
    cr_expect_null(strstr(warnings, "lost_write"), "%s", warnings);
    cr_expect(test_same_training("whole", "run"));
    Floats start = test_initializer("extra"), extra = test_weight("run/weights.safetensors", "extra");
    cr_expect_eq(extra.values[5], start.values[5] / -2);
    assert_status(test_run(1, "tutti predict job.cfg --set output.dir=run"), 0);
    cr_expect(test_same_files("whole/predictions/z.npy", "run/predictions/z.npy"));
    assert_status(test_run(1, "tutti verify run"), 0);
    assert_status(test_run(1, "tutti verify whole"), 0);
}

Test(written_weights, a_resume_tells_of_a_write_that_it_has_lost) {
    test_job_files(&TWO_HEADS);
    script(1, "plain", FROZEN "train step step step step save");
    script(1, "run", FROZEN "train step step " WRITES);
    const char *warnings = script(1, "run", FROZEN "resume writes:0 step");
    cr_expect(strstr(warnings, "lost_write: a program wrote the weight \"w1\" after step 2"), "%s", warnings);
    cr_expect_null(strstr(script(1, "run", FROZEN "resume step save"), "lost_write"));
    cr_expect(test_same_training("plain", "run"));
}

Test(written_weights, a_checkpoint_with_a_write_replaces_the_results_of_its_step) {
    test_job_files(&TWO_HEADS);
    script(1, "run", FROZEN "train step save scale:w2 output:written checkpoint");
    assert_status(test_run(1, "tutti predict job.cfg --set output.dir=run"), 0);
    expect_rows("written", "run/predictions/y.npy");

    // As if a crash had come between the two renamings.
    const char *replaced = test_path("run/checkpoints/.replaced-step-000000001");
    cr_assert(!file_exists(replaced) && !rename(test_path("run/checkpoints/step-000000001"), replaced));
    script(1, "run", FROZEN "resume writes:1 save");
    script(2, "run", "infer output:read scale:w3 output:changed");
    cr_expect(test_same_files("written", "read") && !test_same_files("read", "changed"));
}

#define GROUPED "'model.grouped=({name=\"w3\"; size=1; stride=1;})' "

Test(written_weights, each_copy_of_a_grouped_weight_gets_its_own_values) {
    test_job_files(&PERCEPTRON);
    Floats start = test_initializer("w3");
    float *copies = test_floats(2 * start.count);
    for (int64_t i = 0; i < 2 * start.count; i++)
        copies[i] = start.values[i % start.count] / (i < start.count ? -2.F : -1.F);
    test_save_weight("start.safetensors", "w3", shape_insert(start.shape, 0, 2), copies);
    test_train(2, "plain", " --set " GROUPED SET("model.weights=start.safetensors"));
    script(2, "run", GROUPED "train mistakes writes:0 'scale:w3*' step step step step output:y save");
    cr_expect(test_same_training("plain", "run"));
    assert_status(test_run(1, "tutti predict job.cfg --set " GROUPED), 0);
    expect_rows("y", "run/predictions/y.npy");
}
