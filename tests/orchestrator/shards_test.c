// parallel.shards, parallel.shard_weights and logits in blocks, none of which may change a bit.
#include <string.h>

#include "tests/support/random_graphs.h"
#include "tests/support/runs.h"

TestSuite(sharding, .timeout = 600);

#define CUTTING_ALL "TUTTI_NARROWEST_CUT=1 "

Test(sharding, combines_with_stages_recomputation_and_separate_hosts) {
    test_job_files(&TRANSFORMER);
    cr_expect(strstr(test_run(1, CUTTING_ALL "tutti plan job.cfg --program" SHARDS(2)).out, "send to shard 1"));
    EXPECT_SAME_ON(SET("optimizer.clip_norm=0.5") SET("optimizer.kind=lamb"), {2, SHARDS(2) SET("parallel.threads=2")},
                   {4, SHARDS(2) STAGES(2) SCHEDULE("zero_bubble")},
                   {8, SHARDS(2) STAGES(2) SLICED RECOMPUTE, .sharing_ranks = 1});
}

Test(sharding, random_graphs) {
    for (int round = 0; round < 4; round++) {
        const char *model = random_model("(float[1,8,8] x) => (y)", "t0 = Reshape(x, square)",
                                         "first = Constant<value = int64[1] {0}>()  y = Unsqueeze(all, first)");
        test_job_files(&(TestJob){model, {{"x", SHAPE(8, 8)}, {"t", SHAPE(8, 8)}}, "kind = \"mse\"; target = \"t\";"});
        EXPECT_SAME_ON(SET("batch.global=3") SET("batch.micro=1") SET("train.steps=2"),
                       round % 2 ? (TestLayout){3, SHARDS(3)} : (TestLayout){4, SHARDS(2) SLICED RECOMPUTE});
    }
}

#define LONG_RUN SET("train.eval_every=2") SET("optimizer.ema=0.5") SET("train.steps=6")

Test(sharding, a_run_resumes_and_predicts_on_any_other_layout) {
    static const char train[] = CUTTING_ALL "tutti train job.cfg --resume" LONG_RUN;
    test_job_files(&TRANSFORMER);
    test_train(1, "alone", LONG_RUN);
    assert_status(test_run(3, "%s" SHARDS(3) SET("train.steps=2"), train), 0);
    assert_status(test_run(4, "%s" SHARDS(2) SLICED SET("train.steps=4"), train), 0);
    assert_status(test_run(2, "%s" SLICED, train), 0);
    cr_expect(test_same_training("alone", "run"));
    cr_expect(test_same_files("alone/ema.safetensors", "run/ema.safetensors"));
    cr_expect(test_same_files("alone/model.onnx", "run/model.onnx"));
    assert_status(test_run(1, "tutti predict alone"), 0);
    assert_status(test_run(4, CUTTING_ALL "tutti predict run" SHARDS(2) SLICED), 0);
    cr_expect(test_same_files("alone/predictions/y.npy", "run/predictions/y.npy"));
}

Test(sharding, a_stored_run_is_verified_and_scored_on_any_ranks) {
    test_job_files(&TRANSFORMER);
    Outcome trained = test_run(2, CUTTING_ALL "tutti train job.cfg" SHARDS(2) SLICED);
    cr_assert(strstr(trained.out, "replicas 1 x stages 1 x shards 2"), "%s", trained.err);
    cr_expect(strstr(test_run(3, "tutti verify run").out, "agree in every bit"));
    cr_expect(strstr(test_run(4, CUTTING_ALL "tutti verify run").out, "agree in every bit"));
    assert_status(test_run(4, CUTTING_ALL "tutti eval run"), 0);
    cr_expect_eq(test_json_number("run/eval.json", "eval_loss"), test_metric("run", "eval_loss").items[1]);
}

Test(sharding, drawn_weights_are_the_same) {
    test_job_files(&PERCEPTRON);
    EXPECT_SAME_ON(SET("model.init=({weights=[\"w*\"]; kind=\"normal\"; scale=0.3;})"), {4, SHARDS(2) SLICED});
}

Test(sharding, refusals) {
    test_job_files(&PERCEPTRON);
    expect_one_error(test_run(3, "tutti train job.cfg" SHARDS(2)), 2, "parallel.shards", "there are 3");
    expect_one_error(test_run(2, "tutti train job.cfg" SLICED SET("model.grouped=({name=\"w1\"; size=1;})")), 2,
                     "parallel.shard_weights", "model.grouped");
}

// 600 rows of 8,200 logits make three blocks. With a third of the labels ignored, the last one has none.
static void expect_blocks_change_nothing(const char *model) {
    static const char flags[] = SET("batch.global=4") SET("train.steps=2");
    test_job_files(&(TestJob){model,
                              {{"x", SHAPE(300), .classes = 8200}, {"label", SHAPE(300), .classes = 3}},
                              "kind = \"cross_entropy\"; target = \"label\"; ignore_index = 0;"});
    cr_expect(strstr(test_run(1, "tutti plan job.cfg --program").out, "MatMulOnward"));
    cr_expect_not(
        strstr(test_run(1, "tutti plan job.cfg --program" SET("compiler.inplace=false")).out, "MatMulOnward"));
    EXPECT_SAME_ON(flags, {1, SET("compiler.inplace=false")}, {4, SHARDS(2) STAGES(2) SCHEDULE("zero_bubble")});
}

Test(sharding, logits_in_blocks_from_a_tied_table) {
    expect_blocks_change_nothing("g (int64[N,300] x) => (y) <float[8200,4] table> {"
                                 "  e = Gather(table, x)  h = Tanh(e)  t = Transpose(table)  y = MatMul(h, t) }");
}

Test(sharding, logits_in_blocks_with_a_bias) {
    expect_blocks_change_nothing("g (int64[N,300] x) => (y) <float[8200,4] table, float[4,8200] w, float[8200] b> {"
                                 "  e = Gather(table, x)  h = Tanh(e)  p = MatMul(h, w)  y = Add(p, b) }");
}
