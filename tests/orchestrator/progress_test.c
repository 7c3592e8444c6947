// train.metrics against naive formulas over the predictions, and what the evaluations steer.
#include <math.h>
#include <string.h>

#include "base/npy.h"
#include "tests/support/runs.h"

TestSuite(progress, .timeout = 300);

enum { ITEMS = 3 * TEST_EVAL_SAMPLES };

typedef struct Scored {
    const float *y, *t, *mask;
} Scored;

// Each sample has three items. The inputs are few small integers, so that many outputs tie.
static Scored train_and_predict(int outputs, TestStream target, const char *loss, const char *flags) {
    const char *model = arena_format(
        test_arena(),
        "g (float[N,3,2] x) => (y) <float[2,9] v, float[9,%d] w> { h = MatMul(x, v)  a = Tanh(h)  y = MatMul(a, w) }",
        outputs);
    test_job_files(&(TestJob){model,
                              {{"x", SHAPE(3, 2), 2},
                               target,
                               {"mask", target.classes > 0 && target.sample.rank == 1 ? SHAPE(3) : SHAPE(3, 1), 4}},
                              arena_format(test_arena(), "kind = \"%s\"; target = \"t\"; weights = \"mask\";", loss)});
    test_train(4, "run", arena_format(test_arena(), "%s" STAGES(2), flags));
    assert_status(test_run(1, "tutti predict job.cfg"), 0);
    return (Scored){test_array("run/predictions/y.npy").values, test_array("t-eval.npy").values,
                    test_array("mask-eval.npy").values};
}

static void expect_last(const char *field, double expected) {
    Series series = test_metric("run", field);
    cr_assert_gt(series.count, 0, "%s", field);
    cr_expect_float_eq(series.items[series.count - 1], expected, 1e-6, "%s is %g, not %g", field,
                       series.items[series.count - 1], expected);
}

static double macro_f1(Scored s, const int *predicted, int classes) {
    double sum = 0, present = 0;
    for (int c = 0; c < classes; c++) {
        double right = 0, wrong = 0;
        for (int i = 0; i < ITEMS; i++) {
            if (s.mask[i] == 0) continue;
            right += predicted[i] == c && (int)s.t[i] == c;
            wrong += (predicted[i] == c) != ((int)s.t[i] == c);
        }
        if (right + wrong == 0) continue;
        sum += 2 * right / (2 * right + wrong);
        present++;
    }
    return sum / present;
}

static double share_of_pairs_in_order(Scored s, const float *margins) {
    double wins = 0, pairs = 0;
    for (int i = 0; i < ITEMS; i++) {
        for (int j = 0; j < ITEMS; j++) {
            if (s.mask[i] == 0 || s.mask[j] == 0 || s.t[i] != 1 || s.t[j] != 0) continue;
            wins += margins[i] == margins[j] ? 0.5 : margins[i] > margins[j];
            pairs++;
        }
    }
    return wins / pairs;
}

Test(progress, accuracy_top5_and_f1_leave_out_masked_items) {
    enum { CLASSES = 9 };
    Scored s = train_and_predict(CLASSES, (TestStream){"t", SHAPE(3), CLASSES}, "cross_entropy",
                                 SET("train.metrics=[top5, f1]"));
    double counted = 0, first = 0, among_five = 0;
    int predicted[ITEMS] = {0};
    for (int i = 0; i < ITEMS; i++) {
        const float *y = s.y + i * CLASSES;
        int label = (int)s.t[i], ahead = 0;
        for (int c = 0; c < CLASSES; c++) {
            if (y[c] > y[predicted[i]]) predicted[i] = c;
            ahead += y[c] > y[label] || (y[c] == y[label] && c < label);
        }
        if (s.mask[i] == 0) continue;
        counted++;
        first += ahead == 0;
        among_five += ahead < 5;
    }
    expect_last("eval_accuracy", first / counted);
    expect_last("eval_top5", among_five / counted);
    expect_last("eval_f1", macro_f1(s, predicted, CLASSES));
}

Test(progress, auc_and_f1_of_one_logit) {
    Scored s =
        train_and_predict(1, (TestStream){"t", SHAPE(3, 1), 2}, "binary_cross_entropy", SET("train.metrics=[auc, f1]"));
    int predicted[ITEMS];
    for (int i = 0; i < ITEMS; i++) predicted[i] = s.y[i] > 0;
    expect_last("eval_auc", share_of_pairs_in_order(s, s.y));
    expect_last("eval_f1", macro_f1(s, predicted, 2));
    const char *said = test_run(1, "tutti eval run").out;
    cr_expect(strstr(said, arena_format(test_arena(), "  f1 %.4g", macro_f1(s, predicted, 2))), "%s", said);
}

Test(progress, auc_of_two_logits) {
    Scored s = train_and_predict(2, (TestStream){"t", SHAPE(3), 2}, "cross_entropy", SET("train.metrics=auc"));
    float margins[ITEMS];
    for (int i = 0; i < ITEMS; i++) margins[i] = s.y[2 * i + 1] - s.y[2 * i];
    expect_last("eval_auc", share_of_pairs_in_order(s, margins));
}

Test(progress, mae_and_rmse_are_weighted) {
    Scored s = train_and_predict(2, (TestStream){"t", SHAPE(3, 2)}, "huber", SET("train.metrics=[mae, rmse]"));
    double weights = 0, sizes = 0, squares = 0;
    for (int i = 0; i < 2 * ITEMS; i++) {
        double weight = s.mask[i / 2], miss = s.y[i] - s.t[i];
        weights += weight;
        sizes += weight * fabs(miss);
        squares += weight * miss * miss;
    }
    expect_last("eval_mae", sizes / weights);
    expect_last("eval_rmse", sqrt(squares / weights));
}

// Each step takes w from 0 toward 1, and the evaluation wants 0.3. At a rate of 0.1, w is 0.2, 0.36, 0.488, ..., so the
// second evaluation is the best.
static void write_overshooting_job(void) {
    test_job_files(&(TestJob){"g (float[N,1] x) => (y) <float[1,1] w = {0}> { y = MatMul(x, w) }",
                              {{"x", SHAPE(1), 1}, {"t", SHAPE(1), 1}},
                              "kind = \"mse\"; target = \"t\";"});
    float wanted[TEST_EVAL_SAMPLES];
    for (int i = 0; i < TEST_EVAL_SAMPLES; i++) wanted[i] = -0.7F;
    assert_ok(npy_save(test_path("t-eval.npy"), DTYPE_F32, SHAPE(TEST_EVAL_SAMPLES, 1), wanted));
}
#define OVERSHOOTS                                                                                                     \
    SET("data.streams.x.shift=1")                                                                                      \
    SET("data.streams.t.shift=1")                                                                                      \
    SET("optimizer={kind=\"sgd\"; lr=0.1;}") SET("train.eval_every=1") SET("train.steps=9")

Test(progress, patience_ends_a_run_with_its_files_until_it_is_raised) {
    write_overshooting_job();
    test_train(2, "run", OVERSHOOTS SET("train.patience=2") SET("train.metrics=mae") SET("train.best=eval_mae"));
    cr_expect_eq(test_metric("run", "loss").count, 4);
    cr_expect_float_eq(test_weight("run/best.safetensors", "w").values[0], 0.36, 1e-6);
    json_t *summary = json_load_file(test_path("run/summary.json"), 0, NULL);
    int steps = 0, best = 0, last = 0;
    double error = 0;
    cr_assert_eq(json_unpack(summary, "{s:i, s:{s:i, s:f}, s:{s:i}}", "steps", &steps, "best", "step", &best,
                             "eval_mae", &error, "last", "step", &last),
                 0);
    json_decref(summary);
    cr_expect(steps == 4 && best == 2 && last == 4 && error == test_metric("run", "eval_mae").items[1]);
    assert_status(test_run(1, "tutti train run/job.cfg --resume"), 0);
    cr_expect_eq(test_metric("run", "loss").count, 4);
    assert_status(test_run(3, "tutti train run/job.cfg --resume --set train.patience=3"), 0);
    cr_expect_eq(test_metric("run", "loss").count, 5);
    expect_one_error(test_run(1, "tutti train run/job.cfg --resume --set train.best=eval_loss"), 2, "train.best",
                     "eval_mae");
}

#define PLATEAU OVERSHOOTS SET("optimizer.schedule={kind=\"plateau\"; factor=0.5; patience=2; min_lr=0.02;}")

Test(progress, a_plateau_lowers_the_rate_and_the_checkpoint_remembers) {
    static const double rates[] = {0.1, 0.1, 0.1, 0.1, 0.05, 0.05, 0.025, 0.025, 0.02};
    write_overshooting_job();
    test_train(1, "whole", PLATEAU SET("output.keep_checkpoints=1"));
    Series logged = test_metric("whole", "lr");
    cr_assert_eq(logged.count, COUNT_OF(rates));
    cr_expect_arr_eq(logged.items, rates, sizeof rates);
    assert_status(test_run(2, "tutti verify whole"), 0);
    test_train(2, "run", PLATEAU SET("train.steps=5"));
    assert_status(test_run(1, "rm run/metrics.jsonl"), 0);
    test_train(3, "run", PLATEAU " --resume");
    cr_expect(test_same_files("run/weights.safetensors", "whole/weights.safetensors"));
}

Test(progress, the_evaluation_that_only_ends_a_run_steers_nothing) {
    write_overshooting_job();
    test_train(1, "whole", PLATEAU SET("train.eval_every=2"));
    test_train(1, "run", PLATEAU SET("train.eval_every=2") SET("train.steps=3"));
    test_train(1, "run", PLATEAU SET("train.eval_every=2") " --resume");
    cr_expect_eq(test_metric("whole", "lr").items[8], 0.05);
    cr_expect(test_same_files("run/weights.safetensors", "whole/weights.safetensors"));
}

Test(progress, the_best_of_a_score_is_its_highest) {
    test_job_files(&PERCEPTRON);
    test_train(1, "run", SET("train.best=eval_accuracy") SET("train.eval_every=1") SET("train.steps=8"));
    Series accuracy = test_metric("run", "eval_accuracy");
    int highest = 0, lowest = 0;
    for (int i = 0; i < accuracy.count; i++) {
        if (accuracy.items[i] > accuracy.items[highest]) highest = i;
        if (accuracy.items[i] < accuracy.items[lowest]) lowest = i;
    }
    cr_assert_neq(highest, lowest);
    test_train(1, "short", arena_format(test_arena(), " --set train.steps=%d", highest + 1));
    cr_expect(test_same_files("run/best.safetensors", "short/weights.safetensors"));
}

Test(progress, keys_that_cannot_work_are_refused) {
    static const struct {
        const char *flags, *words[3];
    } rows[] = {
        {SET("train.metrics=mae"), {"\"mae\"", "loss.kind is \"cross_entropy\""}},
        {SET("train.metrics=auc"), {"two classes", "has 3"}},
        {SET("train.metrics=top1"), {"no metric", "top5"}},
        {SET("train.best=eval_f1"), {"train.best", "train.metrics"}},
        {SET("train.patience=2") SET("data.streams.x.eval=") SET("data.streams.label.eval="),
         {"train.patience", "eval"}},
        {SET("train.patience=2") SET("anchors=({name=\"a1\"; kind=\"final\";})"), {"anchors.0.kind", "train.patience"}},
        {SET("optimizer.schedule={kind=\"wsd\"; warmup=2; decay=3;}"), {"schedule.decay", "schedule.warmup"}},
        {SET("optimizer.schedule.kind=exponential"), {"min_lr", "exponential"}},
    };
    test_job_files(&PERCEPTRON);
    for (int i = 0; i < COUNT_OF(rows); i++)
        expect_one_error_with(test_run(1, "tutti train job.cfg%s", rows[i].flags), 2, rows[i].words);
}
