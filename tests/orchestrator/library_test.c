// libtutti, called by tests/programs/library_check.c, beside the command on the same job's files.
#include <string.h>
#include <sys/socket.h>

#include "orchestrator/plan/blueprint.h"
#include "tests/support/runs.h"

static void write_job_and_locale(void) {
    test_job_files(&PERCEPTRON);
    test_text_file("commas.def", "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \"\"\ngrouping -1\nEND LC_NUMERIC\n");
    test_text_file("commas.map", "<code_set_name> COMMAS\nCHARMAP\n<U002C> \\x2c\nEND CHARMAP\n");
    test_run(1, "localedef --force -f ./commas.map -i ./commas.def ./commas"); // it complains of all that is left out
}

TestSuite(library, .init = write_job_and_locale, .timeout = 600);

// One more rank is launched, and stays out of the communicator.
static void call_library(int ranks, const char *scenario, const char *folder, const char *settings) {
    Outcome outcome =
        test_run(ranks + 1, OWN_MPI "LOCPATH=. library_check %s output.dir=%s %s", scenario, folder, settings);
    assert_status(outcome, 0);
    cr_expect(!*outcome.out && !*outcome.err, "it printed: %s%s", outcome.out, outcome.err);
}

#define ANCHORS "'anchors=({name=\"a2\"; kind=\"every\"; every=3;}, {name=\"grad:w3\"; kind=\"sum\";})'"
#define NO_FILES "data.streams.x.train=absent data.streams.label.eval=absent "

Test(library, fed_samples_give_the_bits_of_files_on_any_layout) {
    test_train(1, "files", " --set " ANCHORS SET("batch.global=20") SET("data.drop_last=false"));
    static const struct {
        int ranks;
        const char *scenario, *settings;
    } cases[] = {{1, "memory", NO_FILES},
                 {3, "memory", NO_FILES},
                 {4, "memory", "parallel.stages=2"},
                 {3, "callback", ""},
                 {4, "memory", "parallel.shards=2 parallel.shard_weights=true"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *folder = arena_format(test_arena(), "fed-%d", i);
        call_library(cases[i].ranks, cases[i].scenario, folder,
                     arena_format(test_arena(), ANCHORS " batch.global=20 data.drop_last=false %s", cases[i].settings));
        cr_expect(test_same_runs("files", folder), "row %d", i);
    }
}

Test(library, fed_streams_obey_the_keys_of_streams) {
    static const char *const keys[] = {"data.eval_fraction=0.2",
                                       "data.streams.x.eval=", "data.streams.label.eval=", "data.streams.x.offset=1",
                                       "data.streams.x.scale=2"};
    const char *flags = "", *settings = "";
    for (int i = 0; i < COUNT_OF(keys); i++) {
        flags = arena_format(test_arena(), "%s --set %s", flags, keys[i]);
        settings = arena_format(test_arena(), "%s %s", settings, keys[i]);
    }
    test_train(1, "files", flags);
    call_library(3, "callback", "fed", settings);
    cr_expect(test_same_training("files", "fed"));
}

// The checks for common mistakes look at some samples, and a program's are not at hand yet.
Test(library, fed_tokens_are_not_read_while_planning) {
    test_job_files(&TRANSFORMER);
    Feed tokens = {"tokens", SPLIT_TRAIN, DTYPE_I64, SHAPE(5), .rows = 48};
    const Job *job = NULL;
    Blueprint blueprint;
    Warnings warnings = {0};
    assert_ok(job_read_fed(test_path("job.cfg"), &(Strings){0}, &(Feeds){&tokens, 1}, PURPOSE_TRAIN, &job));
    assert_ok(blueprint_open(&blueprint, job, PURPOSE_TRAIN, 1, &warnings));
    cr_expect_not_null(dataset_feed_buffer(blueprint.data[SPLIT_TRAIN], 0));
    blueprint_close(&blueprint);
    warnings_free(&warnings);
    job_free(job);
}

Test(library, memory_may_change_between_steps) {
    test_train(1, "files", IN_ORDER SET("train.steps=3"));
    call_library(3, "batches", "fed", "data.shuffle=false");
    cr_expect(test_same_files("files/weights.safetensors", "fed/weights.safetensors"));
}

Test(library, stops_and_failures_lose_nothing) {
    test_train(1, "files", "");
    call_library(3, "interruptions", "fed", "output.profile=true output.tensorboard=true");
    cr_expect(test_same_training("files", "fed"));
}

Test(library, fortran_gives_the_bits_of_files) {
    test_train(1, "files", "");
    assert_status(test_run(2, OWN_MPI "fortran_check"), 0);
    cr_expect(test_same_training("files", "fed"));
}

Test(library, leaves_tensorboards_port_alone) {
    int server = test_listen_on_port_6006();
    call_library(1, "memory", "fed", "");
    cr_expect_lt(accept(server, NULL, NULL), 0);
}

Test(library, one_ranks_mistake_reaches_all) { call_library(3, "mistakes", "fed", ""); }

static void expect_dump(const char *name, int rank, const char *shape, const float *values, int64_t count) {
    size_t bytes;
    const char *dump = test_read(test_path(arena_format(test_arena(), "%s-%d", name, rank)), &bytes);
    cr_assert(!strncmp(dump, shape, strlen(shape)), "%s is not %s", name, shape);
    cr_assert_eq(bytes, strlen(shape) + (size_t)count * sizeof *values);
    cr_expect_arr_eq(dump + strlen(shape), values, (size_t)count * sizeof *values, "%s on rank %d", name, rank);
}

Test(library, every_rank_reads_what_the_files_hold) {
    test_train(1, "run", " --set " ANCHORS);
    assert_status(test_run(1, "tutti predict job.cfg"), 0);
    call_library(4, "reading", "read", ANCHORS " parallel.stages=2");
    Floats weight = test_weight("run/weights.safetensors", "w3"), activation = test_array("run/anchors/a2.npy");
    Floats sum = test_array("run/anchors/grad_w3.npy"), y = test_array("run/predictions/y.npy");
    for (int rank = 0; rank < 4; rank++) {
        int64_t rows = TEST_EVAL_SAMPLES - 2 * rank;
        expect_dump("w3", rank, "131,3,\n", weight.values, weight.count);
        expect_dump("a2", rank, "8,2,131,\n", activation.values, activation.count);
        expect_dump("sum", rank, "131,3,\n", sum.values, sum.count);
        expect_dump("y", rank, arena_format(test_arena(), "%d,3,\n", (int)rows), y.values + 3L * rank, 3 * rows);
        expect_dump("y-in-training", rank, arena_format(test_arena(), "%d,3,\n", (int)rows), y.values + 3L * rank,
                    3 * rows);
    }
}

Test(library, shows_only_its_own_names_and_leaves_the_process_alone) {
    static const char *const forbidden[] = {"exit",      "_exit",  "_Exit",           "printf",       "puts",
                                            "stdout",    "stderr", "perror",          "signal",       "setenv",
                                            "setlocale", "chdir",  "MPI_Init_thread", "MPI_Finalize", "MPI_Abort"};
    const char *nm = "nm --dynamic --format=just-symbols --without-symbol-versions " TUTTI_BINARY_DIR "/libtutti.so";
    Outcome defined = test_run(1, "%s --defined-only", nm), used = test_run(1, "%s --undefined-only", nm);
    cr_assert(strstr(defined.out, "\ntutti_open\n") && strstr(used.out, "\nMPI_Comm_dup\n"), "%s", defined.err);
    for (const char *line = defined.out; *line; line = strchr(line, '\n') + 1)
        cr_expect(!strncmp(line, "tutti_", strlen("tutti_")), "%.40s", line);
    for (int i = 0; i < COUNT_OF(forbidden); i++)
        cr_expect_null(strstr(used.out, arena_format(test_arena(), "\n%s\n", forbidden[i])), "%s", forbidden[i]);
}

// The command catches signals. The library only puts back the handlers that an OpenCL driver replaces as it starts.
Test(library, sets_no_signal_handler_of_its_own) {
    char *lines = arena_format(test_arena(), "%s",
                               test_run(1, "sh -c 'nm --print-file-name --undefined-only " TUTTI_BINARY_DIR
                                           "/libtutti_*.a " TUTTI_BINARY_DIR
                                           "/CMakeFiles/tutti_api.dir/orchestrator/api/*.o | grep -w sigaction'")
                                   .out);
    cr_assert(strstr(lines, ":job_commands.c.o:"), "%s", lines);
    for (const char *line; (line = strtok_r(lines, "\n", &lines));)
        cr_expect(strstr(line, ":job_commands.c.o:") || strstr(line, ":opencl.c.o:"), "%s", line);
}
