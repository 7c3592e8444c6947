// The command among what surrounds it: other servers, closed streams, and the variables that srun sets.
// tests/slurm runs a real Slurm.
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/support/runs.h"

static void write_job(void) { test_job_files(&PERCEPTRON); }

TestSuite(surroundings, .init = write_job, .timeout = 600);

#define LAUNCH "env -u SLURM_JOB_ID TUTTI=tutti '" TUTTI_SOURCE_DIR "/launch/train' -n 2 --restarts 0"

Test(surroundings, tensorboards_port_is_left_alone) {
    static const struct {
        int ranks;
        const char *command;
    } cases[] = {{1, "tutti train"}, {1, "HWLOC_COMPONENTS=-x86 tutti train"}, {2, "tutti train"}, {1, LAUNCH}};
    int server = test_listen_on_port_6006();
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_status(test_run(cases[i].ranks, "%s job.cfg --overwrite", cases[i].command), 0);
        cr_expect_lt(accept(server, NULL, NULL), 0, "row %d connected", i);
    }
    close(server);
}

// The driver does to SIGUSR1 what those that are built on LLVM do.
Test(surroundings, an_opencl_driver_swallows_no_request_to_stop) {
    static const char *const commands[] = {"tutti train", "HWLOC_COMPONENTS=opencl tutti train", LAUNCH};
    test_text_file("driver.c", "#include <signal.h>\n"
                               "__attribute__((constructor)) static void load(void) { signal(SIGUSR1, SIG_IGN); }\n");
    assert_status(test_run(1, "cc -shared -fPIC driver.c -o driver.so"), 0);
    test_text_file("driver.icd", test_path("driver.so"));
    for (int i = 0; i < COUNT_OF(commands); i++) {
        Started started = test_start(
            1, NULL, "OCL_ICD_VENDORS=$PWD %s job.cfg" SET("train.steps=1e9") SET("output.dir=%d"), commands[i], i);
        test_await(arena_format(test_arena(), "%d/metrics.jsonl", i), "\"loss\"");
        cr_assert_eq(kill(test_rank_process(started, 0), SIGUSR1), 0);
        assert_status(test_finish(started), 75);
    }
}

// hwloc names the components that it skips. Where it has no plug-ins, it knows only its own.
Test(surroundings, the_users_choice_of_hwloc_components_stands) {
    const char *verbose = "HWLOC_COMPONENTS_VERBOSE=1";
    const char *plain = test_run(1, "%s tutti train job.cfg", verbose).err;
    if (!strstr(plain, "component `opencl'")) cr_skip_test("hwloc has no OpenCL plug-in here");
    cr_expect(strstr(plain, "Blacklisting component `opencl`") && !strstr(plain, "Blacklisting component `xml`"));
    const char *chosen = test_run(1, "%s HWLOC_COMPONENTS=-xml,pci tutti train job.cfg --overwrite", verbose).err;
    cr_expect(strstr(chosen, "Blacklisting component `opencl`") && strstr(chosen, "Blacklisting component `xml`"));
    cr_expect(strstr(plain, "Blacklisting component `pci`") && !strstr(chosen, "Blacklisting component `pci`"));
}

Test(surroundings, closed_streams_lose_nothing) {
    static const char *const commands[] = {"tutti train job.cfg --overwrite >&3 2>&3",
                                           "tutti train job.cfg --overwrite <&- >&- 2>&-",
                                           LAUNCH " job.cfg --overwrite >&3 2>&3"};
    test_train(1, "alone", "");
    for (int i = 0; i < COUNT_OF(commands); i++) {
        // Descriptor 3 is a pipe whose reader has left.
        test_text_file("closed", arena_format(test_arena(), "exec 3> >(true); wait $!\n%s\n", commands[i]));
        assert_status(test_run(1, "--default-signal=PIPE bash closed"), 0);
        cr_expect(test_same_runs("alone", "run"), "row %d", i);
        const char *log = test_read(test_path("run/logs/rank-0.log"), NULL);
        cr_expect_null(strstr(log, " left\n"), "row %d printed its progress into the log", i);
    }
}

Test(surroundings, a_hang_up_stops_with_a_checkpoint) {
    Started started = test_start(1, NULL, "--default-signal=HUP tutti train job.cfg" SET("train.steps=1e9"));
    test_await("run/metrics.jsonl", "\"loss\"");
    cr_assert_eq(kill(test_rank_process(started, 0), SIGHUP), 0);
    assert_status(test_finish(started), 75);
}

#define JOB_OF_4 "SLURM_JOB_ID=7 SLURM_JOBID=7 SLURM_NODELIST=node SLURM_NTASKS=4 "

Test(surroundings, a_task_of_srun_that_is_cut_off_says_so) {
    for (int task = 0; task < 2; task++)
        expect_one_error(
            test_run(1, JOB_OF_4 "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=%d tutti train job.cfg", task), 2,
            "4 tasks", "srun --mpi=pmix");
    cr_expect_not(file_exists(test_path("run")));
}

Test(surroundings, one_process_in_a_slurm_job_trains_alone) {
    static const char *const steps[] = {
        "", // a batch script
        "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1",
        "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0",
        "SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=4",                                        // salloc's shell
        "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=1 SLURM_TASK_PID=$PPID setsid -w", // srun --pty bash
    };
    for (int i = 0; i < COUNT_OF(steps); i++)
        assert_status(test_run(1, JOB_OF_4 "%s tutti train job.cfg --overwrite", steps[i]), 0);
}

static int occurrences(const char *text, const char *words) {
    int count = 0;
    for (const char *at = strstr(text, words); at; at = strstr(at + 1, words)) count++;
    return count;
}

// A rank can start MPI only once, so training would fail if any other of these had.
Test(surroundings, commands_for_one_rank_start_no_mpi_and_speak_once) {
    test_text_file("all", "set -e\ntutti --help\ntutti inspect model.onnx --cfg\ntutti plan job.cfg\n"
                          "OMPI_MCA_pml=absent tutti plan job.cfg --json\ntutti train job.cfg\ntutti report run\n");
    Outcome outcome = test_run(2, "sh all");
    assert_status(outcome, 0);
    static const char *const once[] = {"Exit status", "optimizer =", "FLOPs/step", "\"bubble\"", "done in", "Report  "};
    for (int i = 0; i < COUNT_OF(once); i++) cr_expect_eq(occurrences(outcome.out, once[i]), 1, "%s", once[i]);
}

Test(surroundings, the_progress_line_says_which_steps_its_loss_is_the_mean_of) {
    const char *out = test_train(1, "run", SET("train.steps=20")).out;
    Series losses = test_metric("run", "loss");
    int shown = 0;
    for (const char *line = strstr(out, "\nstep "); line; line = strstr(line + 1, "\nstep ")) {
        int step = (int)strtol(line + strlen("\nstep "), NULL, 10), count = step - shown;
        double sum = 0;
        for (; shown < step; shown++) sum += losses.items[shown];
        char *rest;
        cr_expect_float_eq(strtod(strstr(line, "loss ") + strlen("loss "), &rest), sum / count, 1e-3);
        const char *label = count > 1 ? arena_format(test_arena(), " (mean of %d steps)", count) : "  lr";
        cr_expect(!strncmp(rest, label, strlen(label)), "%s", line);
    }
    cr_expect_eq(shown, 20);
}
