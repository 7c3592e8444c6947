// No layout changes a bit of the result.
#include <string.h>

#include "tests/support/onnx_text.h"
#include "tests/support/runs.h"

TestSuite(layouts, .timeout = 600);

#define CLIPPED SET("optimizer.clip_norm=0.5") SET("optimizer.weight_decay=0.1")
#define SHORT_LAST SET("data.drop_last=false")

static const TestLayout every_kind[] = {
    {1, SET("parallel.threads=3") SET("compiler.inplace=false") SET("compiler.outline=false")},
    {1, RECOMPUTE},
    {3},
    {3, UNSHARDED, .sharing_ranks = 1},
    {4, .sharing_ranks = 2},
    {4, UNSHARDED, .sharing_ranks = 2},
    {2, STAGES(2) SCHEDULE("sequential")},
    {2, STAGES(2) SCHEDULE("gpipe") RECOMPUTE},
    {3, STAGES(3) SCHEDULE("zero_bubble")},
    {4, STAGES(2) SCHEDULE("zero_bubble") RECOMPUTE UNSHARDED},
    {6, STAGES(3), .sharing_ranks = 1},
    {6, STAGES(2)},
};

static void expect_same_on_every_kind(const TestJob *job) {
    test_job_files(job);
    expect_same_on_layouts(CLIPPED, every_kind, COUNT_OF(every_kind));
}

Test(layouts, perceptron) { expect_same_on_every_kind(&PERCEPTRON); }
Test(layouts, batch_normalization_and_dropout) { expect_same_on_every_kind(&NORMALIZED_NETWORK); }
Test(layouts, transformer_with_tied_embeddings) { expect_same_on_every_kind(&TRANSFORMER); }

// Otherwise the comparison could not fail.
Test(layouts, lanes_and_seeds_do_change_the_bits) {
    test_job_files(&PERCEPTRON);
    test_train(1, "alone", "");
    test_train(1, "lanes", SET("batch.lanes=1"));
    test_train(1, "seed", SET("train.seed=1"));
    cr_expect_not(test_same_training("alone", "lanes"));
    cr_expect_not(test_same_training("alone", "seed"));
}

Test(layouts, lanes_of_several_micro_batches) {
    test_job_files(&TRANSFORMER);
    EXPECT_SAME_ON(SET("batch.global=22") SET("batch.lanes=5") SET("optimizer.kind=lamb"), {2, .sharing_ranks = 1}, {5},
                   {6, STAGES(2) SCHEDULE("zero_bubble")}, {4, STAGES(2) UNSHARDED});
}

Test(layouts, weights_in_several_buckets) {
    test_job_files(&(TestJob){"g (float[N,3] x) => (y) <float[3,1030] a, float[1030,1030] b, float[1030,2] c> {"
                              "  h = MatMul(x, a)  i = Tanh(h)  j = MatMul(i, b)  k = Softsign(j)  y = MatMul(k, c) }",
                              {{"x", SHAPE(3)}, {"t", SHAPE(2)}},
                              "kind = \"mse\"; target = \"t\";"});
    EXPECT_SAME_ON(CLIPPED SET("train.steps=2"), {3, SET("parallel.threads=2")}, {4, .sharing_ranks = 2});
}

Test(layouts, fewer_micro_batches_than_stages) {
    test_job_files(&TRANSFORMER);
    EXPECT_SAME_ON(SET("batch.global=4"), {4, STAGES(4)}, {4, STAGES(4) SCHEDULE("zero_bubble")}, {6, STAGES(3)});
}

// The epoch's last step has 5 samples: two micro-batches and a half, so that some replicas have none.
Test(layouts, a_short_last_step) {
    const TestJob *jobs[] = {&NORMALIZED_NETWORK, &TRANSFORMER};
    for (int i = 0; i < COUNT_OF(jobs); i++) {
        TestJob job = *jobs[i];
        job.samples = 21;
        test_job_files(&job);
        EXPECT_SAME_ON(SHORT_LAST SET("batch.lanes=6"), {3}, {5, .sharing_ranks = 1},
                       {4, STAGES(2) SCHEDULE("zero_bubble")}, {2, STAGES(2) RECOMPUTE});
    }
}

static void write_fixed_batch_job(const TestJob *original) {
    TestJob job = *original;
    char *model = arena_format(test_arena(), "%s", job.model);
    for (char *axis = model; (axis = strstr(axis, "[N,")); axis++) axis[1] = '2';
    job.model = model;
    job.samples = 21;
    test_job_files(&job);
}

Test(layouts, a_model_of_fixed_batch_size_is_padded) {
    write_fixed_batch_job(&PERCEPTRON);
    EXPECT_SAME_ON(SHORT_LAST SET("optimizer.kind=sgd"), {3}, {4, STAGES(2)});
    // A step of no length gives the starting weights to a model whose batch axis is open.
    test_train(1, "start", SET("optimizer.lr=0"));
    test_model("open.onnx", PERCEPTRON.model);
    test_train(1, "open",
               SHORT_LAST SET("optimizer.kind=sgd") SET("model.file=open.onnx")
                   SET("model.weights=start/weights.safetensors"));
    Floats padded = test_weight("alone/weights.safetensors", "w2"),
           open = test_weight("open/weights.safetensors", "w2");
    cr_expect_lt(test_difference(padded.values, open.values, open.count), 1e-6);
    cr_expect_float_eq(test_metric("alone", "loss").items[1], test_metric("open", "loss").items[1], 1e-5);
    cr_expect_float_eq(test_metric("alone", "eval_loss").items[0], test_metric("open", "eval_loss").items[0], 1e-5);
}

Test(layouts, padding_is_refused_where_samples_affect_each_other) {
    write_fixed_batch_job(&NORMALIZED_NETWORK);
    expect_one_error(test_run(2, "tutti train job.cfg" SHORT_LAST), 2, "data.drop_last", "fixed at 2", "dynamic batch");
}
