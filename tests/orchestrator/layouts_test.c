// No layout changes a bit of the result.
#include <math.h>
#include <string.h>

#include "tests/support/graphs.h"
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
    {3, SHARDS(3)},
    {3, SLICED},
};

static void expect_same_on_every_kind(const TestJob *job) {
    test_job_files(job);
    expect_same_on_layouts(CLIPPED, every_kind, COUNT_OF(every_kind));
}

Test(layouts, fast_transforms_and_determinants) {
    test_job_files(
        &(TestJob){"<opset: 20> g (float[N,6] x) => (y) <float[6,9] w1, float[9,3] w2, int64[3] signal = {0, 9, 1}, "
                   "int64 prime = {263}, int64[3] square = {0, 3, 3}, int64[1] from = {0}, int64[1] to = {9}, int64[1] "
                   "one = {1}> {"
                   "  h = MatMul(x, w1)  s = Reshape(h, signal)  f = DFT(s, prime)  cut = Slice(f, from, to, one)"
                   "  m = Reshape(h, square)  d = Det(m)  column = Unsqueeze(d, one)  two = Add(one, one)"
                   "  parts = ReduceSum<keepdims = 0>(cut, two)  both = Add(parts, column)  y = MatMul(both, w2) }",
                   {{"x", SHAPE(6)}, {"t", SHAPE(3)}},
                   "kind = \"mse\"; target = \"t\";"});
    cr_expect_str_empty(test_train(1, "quiet", "").err); // neither is taken to mix the samples
    EXPECT_SAME_ON("", {4, STAGES(2) RECOMPUTE});
}

Test(layouts, perceptron) { expect_same_on_every_kind(&PERCEPTRON); }
Test(layouts, batch_normalization_and_dropout) { expect_same_on_every_kind(&NORMALIZED_NETWORK); }
Test(layouts, transformer_with_tied_embeddings) { expect_same_on_every_kind(&TRANSFORMER); }

#define BF16 SET("train.precision=bf16")
#define PLAIN_SGD SET("optimizer.kind=sgd")

// The length of the difference between what two runs did to a weight, as a share of what the second did.
static double relative_update_difference(const char *a, const char *b, const char *weight) {
    Floats start = test_initializer(weight), first = test_weight(a, weight), second = test_weight(b, weight);
    double apart = 0, moved = 0;
    for (int64_t i = 0; i < start.count; i++) {
        apart = hypot(apart, first.values[i] - second.values[i]);
        moved = hypot(moved, second.values[i] - start.values[i]);
    }
    return apart / moved;
}

// bfloat16 keeps 8 bits, so a product is off by some thousandths: far more than float32's own rounding.
static void expect_bf16_is_near_float32(const char *weight) {
    test_train(1, "float32", PLAIN_SGD);
    double apart = relative_update_difference("alone/weights.safetensors", "float32/weights.safetensors", weight);
    cr_expect(apart > 1e-4 && apart < 0.05, "the updates differ by %g", apart);
    static const char *const losses[] = {"loss", "eval_loss"};
    for (int i = 0; i < COUNT_OF(losses); i++) {
        double ratio = test_metric("alone", losses[i]).items[0] / test_metric("float32", losses[i]).items[0];
        cr_expect(ratio != 1 && fabs(ratio - 1) < 0.02, "%s is %g times as large", losses[i], ratio);
    }
}

static const TestLayout a_few_kinds[] = {
    {1, SET("parallel.threads=3") SET("compiler.inplace=false") RECOMPUTE},
    {3},
    {4, STAGES(2) SCHEDULE("zero_bubble") RECOMPUTE},
};

static void expect_same_on_a_few_kinds_and_resumed(const char *flags) {
    expect_same_on_layouts(flags, a_few_kinds, COUNT_OF(a_few_kinds));
    const char *with_evaluation = arena_format(test_arena(), "%s" SET("train.eval_every=2"), flags);
    test_train(1, "unbroken", with_evaluation);
    test_train(2, "resumed", arena_format(test_arena(), "%s" SET("train.steps=2"), with_evaluation));
    test_train(1, "resumed", arena_format(test_arena(), "%s --resume", with_evaluation));
    cr_expect(test_same_training("unbroken", "resumed"));
}

Test(layouts, bf16_perceptron) {
    test_job_files(&PERCEPTRON);
    expect_same_on_a_few_kinds_and_resumed(BF16 PLAIN_SGD);
    expect_bf16_is_near_float32("w2");
}

Test(layouts, bf16_transformer) {
    test_job_files(&TRANSFORMER);
    expect_same_on_a_few_kinds_and_resumed(BF16 PLAIN_SGD);
    expect_bf16_is_near_float32("up");
}

static const char *replaced(const char *text, const char *old, const char *new) {
    const char *at = strstr(text, old);
    cr_assert_not_null(at, "%s", old);
    return arena_format(test_arena(), "%.*s%s%s", (int)(at - text), text, new, at + strlen(old));
}

Test(layouts, attention_with_dropout) {
    TestJob job = TRANSFORMER;
    job.model =
        replaced(job.model, "mixed = MatMul(shares, v)",
                 "on = Constant<value = bool {1}>()  kept = Dropout(shares, half, on)  mixed = MatMul(kept, v)");
    cr_assert(strstr(test_training_listing(replaced(job.model, "int64[N,5]", "int64[1,5]")), "dropout>"),
              "the attention kernel is to do the dropping");
    test_job_files(&job);
    expect_same_on_a_few_kinds_and_resumed(IN_ORDER);
    // With the samples in order, only the dropout masks follow the seed.
    test_train(1, "seed", IN_ORDER SET("train.seed=1"));
    cr_expect_neq(test_metric("seed", "loss").items[0], test_metric("alone", "loss").items[0]);
}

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

Test(layouts, weights_in_several_parcels) {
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
                       {4, STAGES(2) SCHEDULE("zero_bubble")}, {2, STAGES(2) RECOMPUTE},
                       {4, SHARDS(2) SLICED RECOMPUTE});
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
