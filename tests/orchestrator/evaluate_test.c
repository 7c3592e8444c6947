// `tutti eval` and `tutti predict`.
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/runs.h"

TestSuite(evaluate, .timeout = 600);

static void keep(const char *name, const char *as) { cr_assert_eq(rename(test_path(name), test_path(as)), 0); }

static double cross_entropy(Floats logits, Floats labels) {
    int64_t classes = logits.count / labels.count;
    double loss = 0;
    for (int64_t n = 0; n < labels.count; n++) {
        double total = 0;
        for (int64_t c = 0; c < classes; c++) total += exp((double)logits.values[n * classes + c]);
        loss += log(total) - logits.values[n * classes + (int64_t)labels.values[n]];
    }
    return loss / (double)labels.count;
}

// With 7 replicas, one has none of the 6 micro-batches.
static void expect_same_scores_and_predictions(const TestJob *job) {
    static const TestLayout layouts[] = {{7, ""}, {3, STAGES(3)}, {4, STAGES(2)}};
    test_job_files(job);
    test_train(1, "run", "");
    Outcome outcome = test_run(1, "tutti eval job.cfg");
    assert_status(outcome, 0);
    cr_expect(strstr(outcome.out, "weights.safetensors"), "%s", outcome.out);
    assert_status(test_run(1, "tutti predict job.cfg"), 0);
    double loss = test_json_number("run/eval.json", "eval_loss");
    Series in_training = test_metric("run", "eval_loss");
    cr_expect_eq(loss, in_training.items[in_training.count - 1]);
    cr_expect_eq(test_json_number("run/eval.json", "eval_samples"), TEST_EVAL_SAMPLES);
    cr_expect_float_eq(loss, cross_entropy(test_array("run/predictions/y.npy"), test_array("label-eval.npy")), 1e-5);
    keep("run/eval.json", "eval.json");
    keep("run/predictions/y.npy", "y.npy");
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        assert_status(test_run(layouts[i].ranks, "tutti eval job.cfg %s", layouts[i].flags), 0);
        assert_status(test_run(layouts[i].ranks, "tutti predict job.cfg %s", layouts[i].flags), 0);
        cr_expect(test_same_files("run/eval.json", "eval.json"), "row %d", i);
        cr_expect(test_same_files("run/predictions/y.npy", "y.npy"), "row %d", i);
        cr_assert(!unlink(test_path("run/eval.json")) && !unlink(test_path("run/predictions/y.npy")));
    }
}

Test(evaluate, batch_normalization_and_dropout) { expect_same_scores_and_predictions(&NORMALIZED_NETWORK); }
Test(evaluate, transformer) { expect_same_scores_and_predictions(&TRANSFORMER); }

Test(evaluate, every_output_is_written_in_file_order_from_its_own_stage) {
    test_job_files(&(TestJob){"g (float[2,3] x) => (late, \"early/twice\", int64[2] best) <float[3,3] w> {"
                              "  \"early/twice\" = Add(x, x)  late = MatMul(\"early/twice\", w)"
                              "  best = ArgMax<axis = 1, keepdims = 0>(late) }",
                              {{"x", SHAPE(3)}, {"t", SHAPE(3)}},
                              "kind = \"mse\"; target = \"t\";"});
    cr_assert_eq(unlink(test_path("t-eval.npy")), 0);
    Outcome outcome =
        test_run(4, "tutti predict job.cfg" STAGES(2) SET(
                        "parallel.placement=({ nodes = \"*twice\"; stage = 0; }, { nodes = \"*late\"; stage = 1; })"));
    assert_status(outcome, 0);
    cr_expect(strstr(outcome.out, "starting weights"), "%s", outcome.out);
    Floats x = test_array("x-eval.npy"), twice = test_array("run/predictions/early_twice.npy");
    Floats late = test_array("run/predictions/late.npy"), best = test_array("run/predictions/best.npy");
    cr_assert(shape_equal(twice.shape, x.shape) && shape_equal(late.shape, x.shape));
    cr_assert(shape_equal(best.shape, SHAPE(TEST_EVAL_SAMPLES)));
    for (int i = 0; i < x.count; i++) {
        cr_expect_eq(twice.values[i], 2 * x.values[i], "element %d", i);
        cr_expect_leq(late.values[i], late.values[i - i % 3 + (int)best.values[i / 3]], "element %d", i);
    }
}

Test(evaluate, a_folded_constant_has_the_bits_of_a_computed_one) {
    test_job_files(
        &(TestJob){"g (float[N,1] x) => (y) {"
                   "  from = Constant<value_float: float = -3>()  step = Constant<value_float: float = 0.01>()"
                   "  to = Neg(from)  c = Range(from, to, step)  folded = Erf(c)"
                   "  zero = Sub(x, x)  same = Add(zero, c)  computed = Erf(same)  y = Sub(computed, folded) }",
                   {{"x", SHAPE(1)}, {"t", SHAPE(1)}},
                   "kind = \"mse\"; target = \"t\";"});
    assert_status(test_run(1, "TUTTI_INSTRUCTION_SET=baseline tutti predict job.cfg"), 0);
    Floats y = test_array("run/predictions/y.npy");
    cr_assert_gt(y.count, 500);
    for (int i = 0; i < y.count; i++) cr_assert_eq(y.values[i], 0, "element %d", i);
    expect_one_error(test_run(2, "TUTTI_INSTRUCTION_SET=mmx tutti predict job.cfg"), 2, "mmx");
}

Test(evaluate, needs_something_to_score) {
    test_job_files(&PERCEPTRON);
    expect_one_error(test_run(2, "tutti eval job.cfg" SET("data.streams.x.eval=") SET("data.streams.label.eval=")), 2,
                     "data.streams.x.eval", "data.eval_fraction");
}

Test(evaluate, predict_holds_out_what_eval_does) {
    static const char flags[] = SET("data.eval_fraction=0.5") SET("data.streams.label.offset=5")
        SET("data.streams.x.eval=") SET("data.streams.label.eval=");
    test_job_files(&PERCEPTRON);
    assert_status(test_run(1, "tutti eval job.cfg %s", flags), 0);
    assert_status(test_run(2, "tutti predict job.cfg %s", flags), 0);
    cr_expect_eq(test_json_number("run/eval.json", "eval_samples"), 22); // half of the 43 that have a label, rounded
    cr_expect_eq(test_array("run/predictions/y.npy").shape.dims[0], 22);
}
