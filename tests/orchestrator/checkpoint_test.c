// Checkpoints: however a run is interrupted, resuming gives the bits of an unbroken one.
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "orchestrator/output/checkpoint_files.h"
#include "tests/support/onnx_text.h"
#include "tests/support/runs.h"

static Steps kept_checkpoints(void) {
    Steps steps;
    assert_ok(checkpoint_steps(test_arena(), test_path("run/checkpoints"), &steps));
    return steps;
}

static void write_job(void) { test_job_files(&PERCEPTRON); }

TestSuite(checkpoint, .init = write_job, .timeout = 600);

#define ENDLESS SET("train.steps=1e9")
#define OFTEN SET("output.checkpoint_every=1")
#define RARE_EVAL SET("train.eval_every=1000000")

static int newest_checkpoint(void) {
    Steps steps = kept_checkpoints();
    return steps.count ? (int)steps.items[0] : 0;
}

// Resumes "run" for a few more steps.
static Outcome expect_it_to_resume(int ranks, const char *flags) {
    const char *longer = arena_format(test_arena(), "%s" SET("train.steps=%d"), flags, newest_checkpoint() + 3);
    Outcome outcome = test_train(ranks, "run", arena_format(test_arena(), "--resume %s", longer));
    test_train(1, "unbroken", arena_format(test_arena(), "--overwrite %s", longer));
    cr_expect(test_same_runs("unbroken", "run"), "%s", outcome.command);
    return outcome;
}

#define EVERYTHING                                                                                                     \
    SET("train.eval_every=2")                                                                                          \
    SET("data.drop_last=false")                                                                                        \
    SET("batch.global=14")                                                                                             \
    SET("optimizer.schedule={ kind = \"cosine\"; warmup = 3; steps = 9; }")                                            \
    SET("anchors=({ name = \"y\"; kind = \"sum\"; }, { name = \"grad:y\"; kind = \"every\"; every = 3; },"             \
        " { name = \"label\"; kind = \"all\"; }, { name = \"grad:%s\"; kind = \"final\"; })")

Test(checkpoint, resumes_in_the_middle_of_an_epoch_on_other_layouts) {
    static const struct {
        const TestJob *job;
        const char *weight;
    } cases[] = {{&NORMALIZED_NETWORK, "w1"}, {&TRANSFORMER, "embedding"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        test_job_files(cases[i].job);
        const char *flags = arena_format(test_arena(), EVERYTHING, cases[i].weight);
        test_train(3, "run", arena_format(test_arena(), "--overwrite %s" SET("train.steps=2"), flags));
        test_train(4, "run", arena_format(test_arena(), "--resume %s" SET("train.steps=6") STAGES(2) UNSHARDED, flags));
        cr_expect(strstr(expect_it_to_resume(2, flags).out, "resuming after step 6"));
    }
}

Test(checkpoint, resume_starts_afresh_with_nothing_and_repeats_nothing_when_done) {
    test_train(1, "unbroken", "");
    for (int i = 0; i < 2; i++) {
        test_train(2, "run", "--resume" OFTEN SET("output.keep_checkpoints=3"));
        cr_expect(test_same_runs("unbroken", "run"));
        cr_expect_eq(kept_checkpoints().count, 3);
    }
}

typedef enum Damage { FLIP_A_BIT, CUT_SHORT, REMOVE } Damage;

static void damage(int step, const char *file, Damage kind) {
    const char *name = path_join(test_arena(), checkpoint_path(test_arena(), "run/checkpoints", step, true), file);
    size_t bytes;
    char *data = test_read(test_path(name), &bytes);
    data[bytes / 2] ^= (char)(kind == FLIP_A_BIT);
    test_file(name, data, kind == CUT_SHORT ? bytes / 2 : bytes);
    if (kind == REMOVE) unlink(test_path(name));
}

Test(checkpoint, a_damaged_one_is_named_and_the_one_before_is_used) {
    test_train(1, "unbroken", "");
    test_train(1, "run", OFTEN);
    for (int i = 0; i < 6; i++) {
        damage(4, i % 2 ? "manifest.json" : CHECKPOINT_TENSORS, i / 2);
        Outcome outcome = test_train(1 + i % 3, "run", "--resume" OFTEN);
        cr_expect(strstr(outcome.err, "step-000000004 is damaged"), "row %d: %s", i, outcome.err);
        cr_expect(strstr(outcome.out, "resuming after step 3") && test_same_runs("unbroken", "run"), "row %d", i);
    }
    damage(4, CHECKPOINT_TENSORS, FLIP_A_BIT);
    damage(3, "manifest.json", CUT_SHORT);
    expect_one_error(test_run(2, "tutti train job.cfg --resume"), 2, "no checkpoint", "--overwrite");
    cr_expect(test_same_runs("unbroken", "run"), "a refusal leaves the folder alone");
}

Test(checkpoint, another_job_is_refused_but_another_rate_is_not) {
    static const struct {
        const char *flags, *words[4];
    } cases[] = {
        {SET("model.file=other.onnx"), {"model.file"}},
        {SET("model.frozen=[\"b1\"]"), {"model.frozen"}},
        {SET("data.streams.x.scale=2"), {"data.streams"}},
        {SET("data.shuffle=false"), {"data.shuffle", "true", "false"}},
        {SET("batch.global=8"), {"batch.global", "8", "16"}},
        {SET("batch.lanes=4"), {"batch.lanes", "4", "8"}},
        {SET("train.seed=5"), {"train.seed"}},
        {SET("optimizer.kind=lamb"), {"optimizer.kind", "lamb", "adamw"}},
        {SET("train.steps=3"), {"train.steps", "step-000000004"}},
    };
    test_model("other.onnx", PERCEPTRON.model);
    test_train(1, "run", "");
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_one_error_with(test_run(i ? 1 : 2, "tutti train job.cfg --resume %s", cases[i].flags), 2,
                              cases[i].words);
    Outcome outcome = test_train(
        1, "run", "--resume" SET("optimizer.lr=0.5") SET("train.steps=5") SET("optimizer.no_decay=[\"b1\"]"));
    cr_expect(strstr(outcome.err, "optimizer.no_decay was 0 weights"), "%s", outcome.err);
    cr_expect(strstr(outcome.err, "optimizer.lr was 0.01"), "%s", outcome.err);
    cr_expect_eq(test_metric("run", "lr").items[4], 0.5);
}

// Returns a job on two ranks that is past its first steps.
static Started start_endless(const char *flags) {
    Started job = test_start(2, NULL, "tutti train job.cfg" ENDLESS RARE_EVAL " %s", flags);
    test_await("run/metrics.jsonl", "\"step\": 4,");
    return job;
}

static void expect_it_stopped(Started job) {
    Outcome outcome = test_finish(job);
    assert_status(outcome, 75);
    cr_expect(strstr(outcome.out, "--resume") && !strstr(outcome.err, "tutti: error"), "%s", outcome.err);
    cr_expect_eq(newest_checkpoint(), test_metric("run", "loss").count);
    cr_expect_not(file_exists(test_path("run/STOP")));
    expect_it_to_resume(1, RARE_EVAL);
}

Test(checkpoint, a_stop_file_ends_the_run) {
    Started job = start_endless(STAGES(2));
    test_text_file("run/STOP", "");
    expect_it_stopped(job);
}

Test(checkpoint, a_signal_to_any_rank_ends_the_run) {
    Started job = start_endless("");
    kill(test_rank_process(job, 1), SIGUSR1);
    expect_it_stopped(job);
}

// With a checkpoint at every step, the kill is likely to fall in the middle of one.
Test(checkpoint, a_killed_rank_ends_the_job_and_spoils_nothing) {
#define ANCHORED RARE_EVAL SET("anchors=({ name = \"y\"; kind = \"all\"; }, { name = \"b3\"; kind = \"sum\"; })")
    Started job = start_endless(OFTEN ANCHORED);
    kill(test_rank_process(job, 1), SIGKILL);
    assert_status(test_finish(job), 128 + SIGKILL);
    cr_expect_gt(newest_checkpoint(), 0);
    cr_expect_not(strstr(expect_it_to_resume(3, ANCHORED).err, "damaged"));
}

// A checkpoint of this job has about 120 kB.
Test(checkpoint, a_file_size_limit_ends_the_run_and_keeps_the_one_before) {
    test_train(1, "run", SET("train.steps=3"));
    expect_one_error(test_run(1, "prlimit --fsize=50000 tutti train job.cfg --resume" OFTEN SET("train.steps=9")), 1,
                     "cannot write", "checkpoints");
    cr_expect_eq(newest_checkpoint(), 3);
    expect_it_to_resume(2, "");
}

// Puts "run" on a disk that only this test sees, with room for two checkpoints and part of a third.
static const char *small_disk(void) {
    const char *disk = test_path("run");
    assert_ok(folder_create(disk));
    if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
        mount("none", disk, "tmpfs", 0, "size=340k"))
        cr_skip_test("a small file system cannot be mounted here: %s", strerror(errno));
    return disk;
}

// The next one must not begin before the last has its name and the oldest is gone, however slow rank 0 is.
Test(checkpoint, they_take_the_room_of_those_kept_and_one_more) {
    const char *disk = small_disk();
    test_train(3, "run", OFTEN RARE_EVAL SET("output.keep_checkpoints=1") SET("train.steps=60"));
    cr_expect_eq(umount(disk), 0);
}

Test(checkpoint, a_disk_that_fills_during_one_gets_its_space_back) {
    const char *disk = small_disk();
    expect_one_error(test_run(3, "tutti train job.cfg" OFTEN ENDLESS RARE_EVAL), 1, "tensors.bin", "No space left");
    cr_expect_eq(newest_checkpoint(), 2);
    cr_expect_not(file_exists(checkpoint_path(test_arena(), test_path("run/checkpoints"), 3, false)));
    cr_assert_eq(mount(NULL, disk, NULL, MS_REMOUNT, "size=4m"), 0);
    expect_it_to_resume(2, RARE_EVAL);
    cr_expect_eq(umount(disk), 0);
}

// A checkpoint past the end of an anchor's file could not be resumed from. The 13th entry, of step 39, does not fit.
Test(checkpoint, none_is_written_once_an_anchor_has_lost_a_step) {
#define GROWING                                                                                                        \
    RARE_EVAL SET("anchors=({ name = \"w2\"; kind = \"every\"; every = 3; })") SET("output.checkpoint_every=7")
    expect_one_error(test_run(1, "prlimit --fsize=250000 tutti train job.cfg" ENDLESS GROWING), 1, "cannot write",
                     "w2.npy");
    cr_expect_eq(newest_checkpoint(), 35);
    expect_it_to_resume(1, GROWING);
}

// The fixture's release had another arithmetic, so the weights that it reached are a guide only.
Test(checkpoint, one_of_format_1_still_resumes) {
    static const char *const weights[] = {"w1", "scale", "shift", "mean", "var", "w2"};
    assert_status(test_run(1, "cp -R '%s/tests/fixtures/checkpoint-1' old", TUTTI_SOURCE_DIR), 0);
    assert_status(test_run(1, "cp old/job.cfg old/model.onnx old/x.npy old/label.npy old/run"), 0);
    expect_one_error(test_run(1, "tutti verify old/run"), 2, "version 0 of tutti's arithmetic");
    Outcome outcome = test_run(2, "tutti train old/job.cfg --resume");
    assert_status(outcome, 0);
    cr_expect(strstr(outcome.out, "resuming after step 4"), "%s", outcome.out);
    cr_expect(strstr(outcome.err, "other_arithmetic"), "%s", outcome.err);
    cr_expect(strstr(test_run(1, "tutti verify old/run").out, "agree in every bit"));
    for (int i = 0; i < COUNT_OF(weights); i++) {
        Floats found = test_weight("old/run/weights.safetensors", weights[i]);
        cr_expect_lt(
            test_difference(found.values, test_weight("old/expected.safetensors", weights[i]).values, found.count),
            1e-5, "%s", weights[i]);
    }
}

// The hash is the one that the first release stored for this job. Its runs resume only while that stays the same.
Test(checkpoint, scaled_samples_keep_their_hash) {
    assert_status(test_run(1, "cp -R '%s/tests/fixtures/checkpoint-1' old", TUTTI_SOURCE_DIR), 0);
    assert_status(test_run(1, "tutti train old/job.cfg --overwrite" SET("data.streams.x.scale=0.3")
                                  SET("data.streams.x.shift=-0.7")),
                  0);
    const char *manifest = test_read(test_path("old/run/checkpoints/step-000000008/manifest.json"), NULL);
    cr_expect(strstr(manifest, "48 samples (1bec3ea811c5d90e)"), "%s", manifest);
}
