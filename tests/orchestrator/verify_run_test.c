// `tutti verify`: which steps it takes again, and that it notices each kind of difference.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "orchestrator/output/checkpoint_files.h"
#include "runtime/kernels/arithmetic.h"
#include "tests/support/runs.h"

TestSuite(verify_run, .timeout = 300);

#define KEEPS_4_AND_6 SET("train.steps=6") SET("output.checkpoint_every=2") SET("output.keep_checkpoints=2")

static void expect_agreement(int ranks, const char *command, const char *steps) {
    Outcome outcome = test_run(ranks, "%s", command);
    assert_status(outcome, 0);
    cr_expect(strstr(outcome.out, steps) && strstr(outcome.out, "agree in every bit"), "%s", outcome.out);
}

static const char *listing_of(const char *folder) {
    return test_run(1, "find '%s' -printf '%%p %%s %%T@ %%C@\\n'", folder).out;
}

Test(verify_run, repeats_a_moved_run_on_other_layouts_and_changes_no_file) {
    test_job_files(&NORMALIZED_NETWORK);
    test_train(4, "run",
               KEEPS_4_AND_6 STAGES(2) SET("parallel.replicas=2")
                   SET("anchors=({name=\"a1\"; kind=\"all\";}, {name=\"grad:w1\"; kind=\"sum\";})"));
    cr_assert_eq(rename(test_path("run"), test_path("a \"run\"")), 0);
    const char *before = listing_of("a \"run\"");
    expect_agreement(1, "TUTTI_INSTRUCTION_SET=baseline tutti verify 'a \"run\"'",
                     "steps 5 to 6: replicas 1 x stages 1");
    expect_agreement(2, "tutti verify 'a \"run\"'", "steps 5 to 6: replicas 1 x stages 2");
    expect_agreement(3, "tutti verify 'a \"run\"'", "steps 5 to 6: replicas 3 x stages 1");
    cr_expect(strstr(before, "tensors.bin"));
    cr_expect_str_eq(listing_of("a \"run\""), before);
}

Test(verify_run, starts_from_the_start_if_one_checkpoint_is_kept) {
    test_job_files(&TRANSFORMER);
    test_train(1, "run", SET("output.keep_checkpoints=1") SET("train.steps=2"));
    test_train(2, "run", " --resume" SET("output.keep_checkpoints=1"));
    expect_agreement(2, "tutti verify run", "steps 1 to 4");
}

// Moves the logged value of that step by one unit in the last place, or with NULL drops its line.
static void spoil_metrics(const char *whole, int step, const char *key) {
    const char *line = strstr(whole, arena_format(test_arena(), "{\"step\": %d, \"epoch\"", step));
    cr_assert_not_null(line);
    Text text = {0};
    if (key) {
        const char *number = strstr(line, key) + strlen(key) + strlen("\": ");
        char *rest = NULL;
        double value = strtod(number, &rest);
        text_add(&text, "%.*s%.17g%s", (int)(number - whole), whole, nextafter(value, 0), rest);
    } else {
        text_add(&text, "%.*s%s", (int)(line - whole), whole, strchr(line, '\n') + 1);
    }
    assert_ok(file_write_text(test_path("run/metrics.jsonl"), &text));
}

Test(verify_run, names_the_step_whose_last_bit_differs) {
    test_job_files(&PERCEPTRON);
    test_train(1, "run", KEEPS_4_AND_6);
    const char *whole = test_read(test_path("run/metrics.jsonl"), NULL);
    spoil_metrics(whole, 5, "loss");
    expect_one_error(test_run(2, "tutti verify run"), 1, "step 5 differs", "a loss of");
    spoil_metrics(whole, 6, "grad_norm");
    expect_one_error(test_run(1, "tutti verify run"), 1, "step 6 differs", "a gradient norm of");
    spoil_metrics(whole, 5, NULL);
    expect_one_error(test_run(1, "tutti verify run"), 1, "step 5", "no whole line");
}

// As a faulty host would leave it: one bit is wrong in the last tensor, and the checksum vouches for it.
static void flip_a_bit_of_checkpoint(int64_t step, bool mends_checksum) {
    const char *folder = test_path("run/checkpoints"), *path = checkpoint_path(test_arena(), folder, step, true);
    json_t *manifest = NULL;
    TensorFile tensors;
    assert_ok(checkpoint_read_manifest(path, step, &manifest, &tensors, &(bool){false}));
    const char *file = path_join(test_arena(), path, CHECKPOINT_TENSORS);
    char *bytes = test_read(file, NULL);
    bytes[tensors.bytes - CHECKPOINT_BLOCK] ^= 1;
    assert_ok(file_write_whole(file, bytes, tensors.bytes));
    if (mends_checksum) {
        json_object_del(manifest, "manifest_hash");
        json_object_set_new(manifest, "checksum",
                            json_sprintf("%016llx", (unsigned long long)checkpoint_checksum(bytes, tensors.bytes, 0)));
        cr_assert_eq(rename(path, checkpoint_path(test_arena(), folder, step, false)), 0);
        assert_ok(checkpoint_commit(folder, step, manifest, 2));
    }
    json_decref(manifest);
}

Test(verify_run, finds_a_wrong_bit_in_the_last_checkpoint) {
    test_job_files(&PERCEPTRON);
    test_train(1, "run", KEEPS_4_AND_6);
    flip_a_bit_of_checkpoint(6, true);
    expect_one_error(test_run(3, "tutti verify run"), 1, "step 6 differs", "\"state1/w3\"");
    flip_a_bit_of_checkpoint(6, false);
    expect_one_error(test_run(1, "tutti verify run"), 1, "step 6", "does not match its checksum");
}

Test(verify_run, takes_only_the_steps_that_had_the_last_settings) {
    test_job_files(&PERCEPTRON);
    test_train(1, "run", SET("output.checkpoint_every=2") SET("output.keep_checkpoints=9"));
    test_train(1, "run", " --resume" SET("train.steps=6") SET("optimizer.beta1=0.5") SET("output.keep_checkpoints=9"));
    test_train(1, "run", " --resume" SET("train.steps=7") SET("optimizer.beta1=0.5") SET("output.keep_checkpoints=9"));
    expect_agreement(1, "tutti verify run", "steps 5 to 7");
    expect_one_error(test_run(2, "tutti verify run --set optimizer.beta1=0.6"), 2, "optimizer.beta1", "another value");
    test_train(1, "run", " --resume" SET("train.steps=8") SET("output.keep_checkpoints=1"));
    expect_one_error(test_run(1, "tutti verify run"), 2, "changed after step 7");
}

Test(verify_run, refuses_what_it_cannot_repeat) {
    test_job_files(&PERCEPTRON);
    expect_one_error(test_run(2, "tutti verify nowhere"), 2, "nowhere/job.cfg");
    test_train(1, "run", "");
    cr_expect_eq(test_json_number("run/summary.json", "arithmetic"), ARITHMETIC_VERSION);
    test_job_files(&PERCEPTRON); // other weights and samples
    expect_one_error(test_run(2, "tutti verify run"), 2, "model.file");
    assert_status(test_run(1, "rm -r run/checkpoints"), 0);
    expect_one_error(test_run(2, "tutti verify run"), 2, "no checkpoint");
}
