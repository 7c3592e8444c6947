// No failing disk, stop or resume may lose finished work, or leave a file that disagrees with the run's metrics.
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/folder.h"
#include "base/npy.h"
#include "tests/support/runs.h"

static void write_job(void) { test_job_files(&PERCEPTRON); }

TestSuite(lost_work, .init = write_job, .timeout = 600);

static bool exists(const char *name) { return file_exists(test_path(name)); }
static void shell(const char *command) { assert_status(test_run(1, "sh -c '%s'", command), 0); }

static const TestJob ONE_LAYER = {
    "g (float[N,6] x) => (y) <float[6,3] w, float[3] b1, float[3] b2> { h = Gemm(x, w, b1)  y = Add(h, b2) }",
    {{"x", {1, {6}}}, {"label", .classes = 3}},
    "kind = \"cross_entropy\"; target = \"label\";"};

// Each of some thousand launches would otherwise verify its graphs, and look at the host's cores.
static void fail_each_call(int ranks, const char *arguments, int stride) {
#ifdef __SANITIZE_ADDRESS__
    stride = 4 * stride + 1; // a launch takes several times as long
#endif
    test_job_files(&ONE_LAYER);
    shell("sed -i \"/x.npy/s/train =/normalize = true; &/\" job.cfg && grep -q normalize job.cfg");
    assert_status(
        test_run(ranks, "-u TUTTI_VERIFY HWLOC_SYNTHETIC=pu:2 " OWN_MPI "file_faults_check %s %d", arguments, stride),
        0);
}

Test(lost_work, each_file_call_fails_in_turn) { fail_each_call(1, "0 once 1", 1); }
Test(lost_work, the_file_server_goes_away_at_any_moment) { fail_each_call(1, "0 lasting 1", 5); }
Test(lost_work, the_file_calls_of_another_rank_fail) { fail_each_call(2, "1 once 1", 4); }

Test(lost_work, checkpoints_out_of_reach_are_not_taken_for_none) {
    test_train(1, "run", "");
    shell("cp -r run whole && mv run/checkpoints away && ln -s not-mounted run/checkpoints");
    expect_one_error(test_run(2, "tutti train job.cfg --resume"), 1, "run/checkpoints", "link");
    expect_one_error(test_run(1, "tutti train job.cfg --overwrite"), 1, "run/checkpoints", "link");
    shell("rm run/checkpoints && mkdir run/checkpoints"); // an empty mount point
    expect_one_error(test_run(2, "tutti train job.cfg --resume"), 2, "no checkpoint", "--overwrite");
    cr_expect(test_same_training("run", "whole"));
}

Test(lost_work, a_place_that_takes_no_checkpoint_is_refused_before_the_first_step) {
    shell("mkdir run && ln -s /proc run/checkpoints");
    expect_one_error(test_run(2, "tutti train job.cfg"), 2, "checkpoints could not be saved");
    cr_expect_not(exists("run/metrics.jsonl"));
}

#define EVERY_STEP SET("train.eval_every=1")

Test(lost_work, a_lengthened_run_keeps_no_older_result_and_eval_takes_its_checkpoint) {
    static const char *const results[] = {"run/weights.safetensors", "run/model.onnx", "run/summary.json",
                                          "run/eval.json"};
    static const char flags[] = EVERY_STEP SET("model.frozen=w2") SET("model.weights=start.safetensors");
    test_save_weight("start.safetensors", "w2", SHAPE(37, 131), test_floats(37 * 131));
    test_train(1, "run", flags);
    assert_status(test_run(1, "tutti eval job.cfg %s", flags), 0);
    test_text_file("run/STOP", "");
    assert_status(test_run(1, "tutti train job.cfg --resume %s" SET("train.steps=9"), flags), 75);
    for (int i = 0; i < COUNT_OF(results); i++) cr_expect_not(exists(results[i]), "%s", results[i]);
    Outcome scored = test_run(2, "tutti eval job.cfg %s" STAGES(2), flags);
    assert_status(scored, 0);
    cr_expect_not_null(strstr(scored.out, "checkpoints/step-000000005"), "%s", scored.out);
    Series losses = test_metric("run", "eval_loss");
    cr_assert_eq(losses.count, 5);
    cr_expect_eq(test_json_number("run/eval.json", "eval_loss"), losses.items[4]);
    shell("printf x | dd of=run/checkpoints/step-000000005/tensors.bin conv=notrunc status=none");
    expect_one_error(test_run(2, "tutti predict job.cfg %s", flags), 2, "step-000000005", "checksum");
}

// The run is killed well after its checkpoint, and goes on from step 2 at a rate that never does as well.
Test(lost_work, the_best_weights_are_never_of_a_discarded_step) {
    test_train(1, "short",
               EVERY_STEP SET("train.steps=2") SET("data.streams.x.eval=x.npy")
                   SET("data.streams.label.eval=label.npy"));
    shell("cp -r short run && sed -i s/-eval//g job.cfg");
    Started doomed = test_start(1, NULL, "tutti train job.cfg --resume" EVERY_STEP SET("train.steps=1e9"));
    test_await("run/metrics.jsonl", "\"step\": 40,");
    kill(test_rank_process(doomed, 0), SIGKILL);
    test_finish(doomed);
    cr_assert_not(test_same_files("run/best.safetensors", "short/best.safetensors"));
    test_train(1, "run", "--resume" EVERY_STEP SET("train.steps=4") SET("optimizer.lr=0"));
    cr_expect(test_same_files("run/best.safetensors", "short/best.safetensors"));
    Strings names;
    assert_ok(folder_list(test_arena(), test_path("run"), &names));
    for (int i = 0; i < names.count; i++) cr_expect_null(strstr(names.items[i], ".best"), "%s", names.items[i]);
}

Test(lost_work, an_evaluation_that_failed_is_repeated) {
    test_train(1, "whole", SET("train.steps=3"));
    shell("cp label-eval.npy good.npy");
    int64_t labels[TEST_EVAL_SAMPLES] = {7};
    assert_ok(npy_save(test_path("label-eval.npy"), DTYPE_I64, SHAPE(TEST_EVAL_SAMPLES), labels));
    assert_status(test_run(1, "tutti train job.cfg" SET("train.steps=3")), 2);
    shell("cp good.npy label-eval.npy");
    test_train(2, "run", "--resume" SET("train.steps=3"));
    cr_expect(test_same_training("run", "whole") && test_same_files("run/best.safetensors", "whole/best.safetensors"));
}

Test(lost_work, a_run_that_failed_at_its_first_step_needs_no_overwrite) {
    assert_status(test_run(1, "tutti train job.cfg" SET("data.streams.x.scale=1e38") SET("data.streams.x.shift=3e38")),
                  2);
    cr_assert(exists("run/job.cfg"));
    test_train(1, "run", "");
}

// Root may write anywhere, unless it gives up that right.
Test(lost_work, eval_scores_a_run_that_it_may_not_write) {
    test_train(1, "run", "");
    shell("chmod a-w run");
    Outcome outcome = test_run(1, "%s tutti eval job.cfg", geteuid() ? "" : "setpriv --bounding-set=-dac_override");
    shell("chmod u+w run");
    assert_status(outcome, 0);
    cr_expect(strstr(outcome.out, "loss") && strstr(outcome.err, "read_only_folder"), "%s%s", outcome.out, outcome.err);
}

// This process stands in for a dead host whose lock the file server still holds.
Test(lost_work, a_lock_names_its_holder_and_yields_to_the_same_slurm_job) {
    test_train(1, "run", "");
    int lock = open(test_text_file("run/.lock", "process 12 on node3, Slurm job 77, restart 0\n"), O_RDWR | O_CLOEXEC);
    cr_assert_eq(flock(lock, LOCK_EX), 0);
    expect_one_error(test_run(1, "SLURM_JOB_ID=78 SLURM_RESTART_COUNT=1 tutti train job.cfg --resume"), 2, "node3",
                     "Slurm job 77", "remove run/.lock");
    assert_status(test_run(1, "SLURM_JOB_ID=77 SLURM_RESTART_COUNT=1 tutti train job.cfg --resume"), 0);
    cr_expect_not_null(strstr(test_read(test_path("run/.lock"), NULL), "Slurm job 77, restart 1"));
    close(lock);
}
