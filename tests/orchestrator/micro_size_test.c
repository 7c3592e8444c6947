// The batch.micro that tutti chooses for a job that gives none.
#include <string.h>

#include "tests/support/runs.h"

TestSuite(micro_size, .timeout = 300);

#define CHOSEN SET("batch.micro=") SET("batch.global=320")

static void write_job(TestJob job) {
    job.samples = 700;
    test_job_files(&job);
}

static void expect_micro(Outcome outcome, int micro) {
    const char *words = arena_format(test_arena(), "(micro-batches of %d)", micro);
    cr_expect(strstr(outcome.out, words), "no %s in %s", words, outcome.out);
}

Test(micro_size, grows_for_a_light_model_as_far_as_the_keys_allow) {
    write_job(PERCEPTRON);
    expect_micro(test_train(1, "chosen", CHOSEN), 80);
    test_train(1, "given", CHOSEN SET("batch.micro=80"));
    cr_expect(test_same_training("chosen", "given"));
    expect_micro(test_train(1, "lanes", CHOSEN SET("batch.lanes=5")), 64);
    expect_micro(test_train(1, "small", CHOSEN SET("batch.global=100")), 25);
}

Test(micro_size, stays_for_a_model_whose_samples_are_much_work) {
    write_job((TestJob){"g (float[N,1,32,32] x) => (y) <float[3,1,3,3] w> {"
                        "  c = Conv(x, w)  a = Tanh(c)  p = GlobalAveragePool(a)  y = Flatten(p) }",
                        {{"x", SHAPE(1, 32, 32)}, {"t", SHAPE(3)}},
                        "kind = \"mse\"; target = \"t\";"});
    expect_micro(test_train(1, "run", CHOSEN), 32);
}

Test(micro_size, stays_where_the_samples_are_large) {
    test_job_files(&(TestJob){"g (float[N,17000] x) => (y) <float[17000,1] w> { y = MatMul(x, w) }",
                              {{"x", SHAPE(17000)}, {"t", SHAPE(1)}},
                              "kind = \"mse\"; target = \"t\";",
                              .samples = 256});
    expect_micro(test_train(1, "run", CHOSEN SET("batch.global=256") SET("train.steps=1")), 32);
}

Test(micro_size, grows_for_a_models_own_mean_but_not_for_its_sum) {
#define OWN_LOSS(reduce)                                                                                               \
    (TestJob){"g (float[N,6] x) => (y) <float[6,3] w> { h = MatMul(x, w)  s = Mul(h, h)  y = " reduce                  \
              "<keepdims = 0>(s) }",                                                                                   \
              {{"x", SHAPE(6)}},                                                                                       \
              "kind = \"output\";"}
    write_job(OWN_LOSS("ReduceMean"));
    expect_micro(test_train(1, "mean", CHOSEN), 80);
    write_job(OWN_LOSS("ReduceSum"));
    expect_micro(test_train(1, "sum", CHOSEN), 32);
}

Test(micro_size, stays_where_it_would_change_what_is_trained) {
    write_job(NORMALIZED_NETWORK);
    expect_micro(test_train(1, "normalized", CHOSEN), 32);
    write_job((TestJob){"g (float[N,6] x) => (y) <float[6,3] w> {"
                        "  h = MatMul(x, w)  mean = ReduceMean<axes = [0]>(h)  y = Sub(h, mean) }",
                        {{"x", SHAPE(6)}, {"t", SHAPE(3)}},
                        "kind = \"mse\"; target = \"t\";"});
    expect_micro(test_train(1, "mixed", CHOSEN), 32);
}

Test(micro_size, stays_for_a_model_that_takes_no_other) {
    write_job((TestJob){"g (float[N,6] x) => (y) <float[6,3] w, int64[2] shape = {32, 3}> {"
                        "  h = MatMul(x, w)  y = Reshape(h, shape) }",
                        {{"x", SHAPE(6)}, {"t", SHAPE(3)}},
                        "kind = \"mse\"; target = \"t\";"});
    expect_micro(test_train(1, "run", CHOSEN SET("data.streams.x.eval=") SET("data.streams.t.eval=")), 32);
}

#define ALL_THAT_IS_KEPT                                                                                               \
    SET("data.drop_last=false")                                                                                        \
    SET("anchors=({name=\"h1\"; kind=\"all\";}, {name=\"grad:w1\"; kind=\"sum\";})")                                   \
    SET("output.checkpoint_every=2") SET("optimizer.ema=0.5")

Test(micro_size, leaves_surplus_replicas_idle_with_the_same_bits) {
    write_job(PERCEPTRON);
    EXPECT_SAME_ON(CHOSEN ALL_THAT_IS_KEPT, {5}, {6, UNSHARDED, .sharing_ranks = 1}, {8, .sharing_ranks = 2},
                   {5, SLICED}, {10, STAGES(2)});
    Outcome outcome = test_train(5, "warned", CHOSEN);
    cr_expect(strstr(outcome.err, "idle_replicas") && strstr(outcome.err, "batch.micro = 64"), "%s", outcome.err);
    cr_expect_str_empty(test_train(4, "quiet", CHOSEN).err);
    assert_status(test_run(5, "tutti verify warned"), 0);
    expect_one_error(test_run(5, "tutti train job.cfg" CHOSEN SET("batch.micro=40") SET("batch.lanes=4")), 2,
                     "lanes for 4");
}

Test(micro_size, of_a_resumed_run_is_the_one_that_it_began_with) {
    write_job(PERCEPTRON);
    test_train(1, "unbroken", CHOSEN SET("batch.micro=32") SET("train.eval_every=2"));
    test_train(1, "resumed", CHOSEN SET("batch.micro=32") SET("train.eval_every=2") SET("train.steps=2"));
    expect_micro(test_train(2, "resumed", CHOSEN SET("train.eval_every=2") " --resume"), 32);
    cr_expect(test_same_training("unbroken", "resumed"));
}

Test(micro_size, of_a_later_evaluation_is_the_runs) {
    write_job((TestJob){"g (float[N,6] x) => (y) <float[6,3] w> {"
                        "  h = MatMul(x, w)  mean = ReduceMean<axes = [0]>(h)  y = Sub(h, mean) }",
                        {{"x", SHAPE(6)}, {"t", SHAPE(3)}},
                        "kind = \"mse\"; target = \"t\";"});
    test_train(1, "run", CHOSEN SET("batch.micro=2")); // this model's loss shows the size
    Series losses = test_metric("run", "eval_loss");
    assert_status(test_run(3, "tutti eval job.cfg" CHOSEN SET("output.dir=run")), 0);
    cr_expect_eq(test_json_number("run/eval.json", "eval_loss"), losses.items[losses.count - 1]);
}
