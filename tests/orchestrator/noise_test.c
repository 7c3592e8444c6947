// Where in a run the random operators draw what.
#include "tests/support/runs.h"

TestSuite(noise, .timeout = 600);

// `across` lists the samples along its second axis. `shared` has none, although two samples divide its size.
static const TestJob NOISY = {"g (float[N,4] x) => (y, each, across, shared) <float[4,4] w1, float[4,4] w2> {"
                              "  h = MatMul(x, w1)  a = local.Shake(h)  c = local.Shake(h)  each = Sub(a, c)"
                              "  t = Transpose(x)  u = RandomUniformLike(t)  across = Transpose(u)"
                              "  r = RandomUniform<shape = [4]>()  zeros = Sub(x, x)  shared = Add(zeros, r)"
                              "  s = Sum(a, across, shared)  q = Tanh(s)  y = MatMul(q, w2) }"
                              "<domain: \"local\"> Shake (x) => (y) { e = RandomNormalLike(x)  y = Add(x, e) }",
                              {{"x", SHAPE(4)}, {"t", SHAPE(4)}},
                              "kind = \"mse\"; target = \"t\";"};

#define ANCHORS SET("anchors=({name=\"across\"; kind=\"all\";}, {name=\"shared\"; kind=\"all\";})")

static int count_distinct_rows(Floats rows) {
    int distinct = 0;
    for (int64_t i = 0; i < rows.count; i += 4) {
        bool is_new = true;
        for (int64_t j = 0; j < i; j += 4) is_new &= test_difference(rows.values + i, rows.values + j, 4) != 0;
        distinct += is_new;
    }
    return distinct;
}

static void expect_same_values(Floats a, Floats b) {
    cr_assert_eq(a.count, b.count);
    cr_expect_eq(test_difference(a.values, b.values, a.count), 0);
}

Test(noise, is_the_same_on_every_layout) {
    test_job_files(&NOISY);
    EXPECT_SAME_ON(ANCHORS, {4, STAGES(2) RECOMPUTE});
}

Test(noise, belongs_to_a_sample_or_to_a_step_whatever_the_micro_batch) {
    test_job_files(&NOISY);
    test_train(1, "two", ANCHORS);
    test_train(1, "eight", ANCHORS SET("batch.micro=8"));
    expect_same_values(test_array("two/anchors/across.npy"), test_array("eight/anchors/across.npy"));
    expect_same_values(test_array("two/anchors/shared.npy"), test_array("eight/anchors/shared.npy"));
    cr_expect_eq(count_distinct_rows(test_array("two/anchors/across.npy")), 4 * 16);
    cr_expect_eq(count_distinct_rows(test_array("two/anchors/shared.npy")), 4);
}

static Floats predicted(const char *folder, const char *flags) {
    assert_status(test_run(1, "tutti predict job.cfg --set output.dir=%s%s", folder, flags), 0);
    return test_array(arena_format(test_arena(), "%s/predictions/each.npy", folder));
}

Test(noise, of_a_prediction_follows_the_seed_and_the_place_in_the_file) {
    test_job_files(&NOISY);
    Floats first = predicted("first", "");
    cr_expect_eq(count_distinct_rows(first), TEST_EVAL_SAMPLES); // so the two calls draw apart, too
    expect_same_values(predicted("larger", SET("batch.micro=4")), first);
    cr_expect_gt(test_difference(predicted("seeded", SET("train.seed=1")).values, first.values, first.count), 0.5);
}

Test(noise, of_an_evaluation_depends_on_no_step) {
    test_job_files(&NOISY);
    test_train(1, "run", SET("optimizer.lr=0") SET("train.eval_every=1"));
    Series losses = test_metric("run", "eval_loss");
    cr_assert_eq(losses.count, 4);
    for (int i = 1; i < losses.count; i++) cr_expect_eq(losses.items[i], losses.items[0]);
}
