// The run folder: what it holds, and what may not happen to it.
#include <signal.h>
#include <string.h>

#include "tests/support/runs.h"

static void write_job(void) { test_job_files(&PERCEPTRON); }

TestSuite(run_folder, .init = write_job, .timeout = 600);

static bool exists(const char *name) { return file_exists(test_path(name)); }

static void expect_words(const char *text, const char *words) {
    cr_expect(strstr(text, words), "\"%s\" is not in: %.600s", words, text);
}

Test(run_folder, holds_the_summary_the_logs_and_a_job_that_repeats_the_run) {
    Outcome outcome = test_train(6, "run", STAGES(2) SET("optimizer.lr=0.003"));
    static const struct {
        const char *key;
        int value;
    } facts[] = {{"steps", 4}, {"ranks", 6}, {"replicas", 3}, {"stages", 2}, {"threads", 1}};
    for (int i = 0; i < COUNT_OF(facts); i++)
        cr_expect_eq(test_json_number("run/summary.json", facts[i].key), facts[i].value, "%s", facts[i].key);
    json_t *summary = json_load_file(test_path("run/summary.json"), 0, NULL);
    cr_expect_eq(json_array_size(json_object_get(summary, "peak_mb")), 6);
    expect_words(outcome.out, json_string_value(json_object_get(summary, "fingerprint")));
    json_decref(summary);
    const char *log = test_read(test_path("run/logs/rank-5.log"), NULL);
    expect_words(log, "replica 2 of 3, stage 1 of 2");
    expect_words(log, "steps 1-4: compute");
    cr_expect_eq(test_metric("run", "samples_per_s").count, 4);
    cr_expect_eq(test_metric("run", "eval_samples").count, 2, "at the end of the epoch, and of the run");
    assert_status(test_run(2, "tutti train run/job.cfg" SET("output.dir=again")), 0);
    cr_expect(test_same_runs("run", "again"));
}

Test(run_folder, the_log_names_only_a_true_straggler) { assert_status(test_run(6, "straggler_check"), 0); }

Test(run_folder, the_saved_model_gives_the_predictions) {
    test_job_files(&NORMALIZED_NETWORK);
    test_train(2, "run", STAGES(2));
    assert_status(test_run(1, "tutti predict job.cfg"), 0);
    assert_status(test_run(1, "tutti run run/model.onnx --input x=x-eval.npy --output saved"), 0);
    Floats predicted = test_array("run/predictions/y.npy");
    cr_expect_lt(test_difference(test_array("saved/y.npy").values, predicted.values, predicted.count), 1e-5);
}

#define UNSTEADY SET("optimizer.lr=0.3") SET("train.eval_every=1")

Test(run_folder, the_best_weights_are_those_of_the_lowest_eval_loss_across_a_resume) {
    enum { STEPS = 12 };
    test_train(2, "run", UNSTEADY SET("train.steps=11"));
    test_train(1, "run", UNSTEADY SET("train.steps=12") " --resume");
    Series losses = test_metric("run", "eval_loss");
    cr_assert_eq(losses.count, STEPS);
    int best = 0;
    for (int i = 0; i < STEPS; i++) best = losses.items[i] < losses.items[best] ? i : best;
    cr_assert_lt(best, STEPS - 1, "the last weights must not be the best, or this shows nothing");
    test_train(1, "short", arena_format(test_arena(), UNSTEADY SET("train.steps=%d"), best + 1));
    cr_expect(test_same_files("run/best.safetensors", "short/weights.safetensors"));
}

Test(run_folder, overwrite_removes_only_what_tutti_wrote) {
    static const char *const theirs[] = {"run/notes.txt", "run/anchors/mine.npy", "run/logs/slurm.out",
                                         "run/predictions/plot.png", "run/checkpoints/readme"};
    static const char *const stale[] = {"run/anchors/a1.npy", "run/logs/rank-1.log", "run/predictions/y.npy",
                                        "run/eval.json", "run/checkpoints/step-000000004"};
    test_train(2, "run", SET("anchors=({ name = \"a1\"; kind = \"all\"; })"));
    assert_status(test_run(1, "tutti predict job.cfg"), 0);
    assert_status(test_run(1, "tutti eval job.cfg"), 0);
    for (int i = 0; i < COUNT_OF(theirs); i++) test_text_file(theirs[i], "mine");
    expect_one_error(test_run(2, "tutti train job.cfg"), 2, "output.dir", "--resume", "--overwrite");
    for (int i = 0; i < COUNT_OF(stale); i++) cr_expect(exists(stale[i]), "%s", stale[i]);
    test_train(1, "run", "--overwrite" SET("train.steps=2"));
    for (int i = 0; i < COUNT_OF(stale); i++) cr_expect_not(exists(stale[i]), "%s", stale[i]);
    for (int i = 0; i < COUNT_OF(theirs); i++) cr_expect(exists(theirs[i]), "%s", theirs[i]);
    cr_expect_eq(test_metric("run", "loss").count, 2);
}

Test(run_folder, a_run_never_writes_over_its_own_start_or_a_users_file) {
    expect_one_error(test_run(1, "tutti train job.cfg --overwrite" SET("output.dir=.")), 2, "write over", "job.cfg");
    test_train(1, "run", "");
    expect_one_error(test_run(1, "tutti train job.cfg --overwrite" SET("model.weights=run/best.safetensors")), 2,
                     "best.safetensors", "starts from");
    expect_one_error(test_run(1, "tutti train job.cfg --overwrite" SET("model.file=run/model.onnx")), 2, "model.onnx",
                     "starts from");
    expect_one_error(test_run(2, "tutti train job.cfg" SET("output.dir=x.npy/run")), 2, "output.dir", "x.npy");
    cr_expect(exists("run/best.safetensors") && exists("run/model.onnx"));
}

Test(run_folder, a_second_job_is_refused_while_the_first_runs) {
    Started first = test_start(1, NULL, "tutti train job.cfg" SET("train.steps=1e9"));
    test_await("run/metrics.jsonl", "\"step\": 2,");
    pid_t process = test_rank_process(first, 0);
    kill(process, SIGSTOP); // so that it leaves the cores to other tests
    Outcome second = test_run(2, "tutti train job.cfg --overwrite");
    test_text_file("run/STOP", "");
    kill(process, SIGCONT);
    assert_status(test_finish(first), 75);
    expect_one_error(second, 2, "in use");
    cr_expect_eq(test_metric("run", "step").items[0], 1);
}
