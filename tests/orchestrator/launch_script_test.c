// launch/train: its flags and restarts with a stand-in for mpirun, and its signals with the real one.
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/support/launch.h"

TestSuite(launch_script, .timeout = 300);

#define TRAIN "env -u SLURM_JOB_ID TUTTI=tutti '" TUTTI_SOURCE_DIR "/launch/train'"

// Notes tutti's arguments in "calls", prints $SAYS, and ends with the next of $STATUSES.
static void write_mpirun(void) {
    const char *path = test_text_file("mpirun", "#!/bin/sh\n"
                                                "[ $1 = --version ] && echo \"mpirun (Open MPI) $VERSION\" && exit\n"
                                                "echo \"$*\" | sed 's/.* train //' >>calls\n"
                                                "echo \"$SAYS\"\n"
                                                "echo \"$HWLOC_COMPONENTS\" >components\n"
                                                "exit $(echo $STATUSES | cut -d, -f$(wc -l <calls))\n");
    cr_assert_eq(chmod(path, 0755), 0);
}

Test(launch_script, flags_by_version) {
    static const char *const rows[][3] = {
        {"4.1.4", "-n 9973", "'--oversubscribe' '--bind-to' 'none'"},
        {"5.0.8", "-n 9973", "'--map-by' 'slot:OVERSUBSCRIBE' '--bind-to' 'none'"},
        {"5.0.8", "-n 2 --cores 8 --flag -H --flag 'a b'", "'slot:PE=8' '--bind-to' 'core' '-H' 'a b' 'tutti'"},
    };
    write_mpirun();
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Outcome outcome = test_run(1, "PATH=.:$PATH VERSION=%s " TRAIN " --dry-run %s job.cfg", rows[i][0], rows[i][1]);
        assert_status(outcome, 0);
        cr_expect(strstr(outcome.out, rows[i][2]), "row %d: %s", i, outcome.out);
    }
}

Test(launch_script, extends_the_users_hwloc_components) {
    static const char *const rows[][2] = {
        {"", "-gl,-opencl\n"}, {"-x86", "-x86,-gl,-opencl\n"}, {"opencl", "opencl,-gl\n"}, {"-gl", "-gl,-opencl\n"}};
    write_mpirun();
    for (int i = 0; i < COUNT_OF(rows); i++) {
        assert_status(
            test_run(1, "PATH=.:$PATH VERSION=4.1.4 STATUSES=0 HWLOC_COMPONENTS=%s " TRAIN " -n 2 j", rows[i][0]), 0);
        cr_expect_str_eq(test_read(test_path("components"), NULL), rows[i][1], "row %d", i);
    }
}

Test(launch_script, flags_for_srun) {
    static const char *const rows[][2] = {
        {"PLUGINS=none,pmix", "'--ntasks=4' '--mpi=pmix' 'tutti'"},
        {"PLUGINS=none,pmi2", "'--ntasks=4' 'tutti'"},
        {"PLUGINS=pmix SLURM_MPI_TYPE=pmi2", "'--ntasks=4' 'tutti'"},
        {"PLUGINS=pmix SLURM_MPI_TYPE=none SLURM_STEP_ID=0", "'--mpi=pmix' '--overlap' 'tutti'"},
        {"SLURM_NTASKS=4 SLURM_CPUS_PER_TASK=8", "'--cpus-per-task=8'"},
        {"SLURM_NTASKS=1 SLURM_CPUS_PER_TASK=8", "'--cpus-per-task=2'"},
    };
    cr_assert_eq(chmod(test_text_file("srun", "#!/bin/sh\necho $PLUGINS\n"), 0755), 0);
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Outcome outcome = test_run(1, "PATH=.:$PATH SLURM_JOB_ID=7 TUTTI=tutti %s '%s/launch/train' --dry-run -n 4 j",
                                   rows[i][0], TUTTI_SOURCE_DIR);
        assert_status(outcome, 0);
        cr_expect(strstr(outcome.out, rows[i][1]), "row %d: %s", i, outcome.out);
    }
}

Test(launch_script, refuses_bad_options) {
    static const char *const rows[][2] = {
        {"job.cfg", "-n RANKS"}, {"-n two job.cfg", "\"two\""}, {"-n 2", "job file"}, {"--resume job.cfg", "--resume"}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Outcome outcome = test_run(1, TRAIN " %s", rows[i][0]);
        assert_status(outcome, 2);
        cr_expect(strstr(outcome.err, rows[i][1]), "row %d: %s", i, outcome.err);
    }
}

Test(launch_script, restarts) {
    static const struct {
        const char *says, *statuses;
        int status;
        const char *calls;
    } rows[] = {
        {"training on", "0", 0, "j --overwrite\n"},
        {"training on", "2", 2, "j --overwrite\n"},
        {"training on", "75", 75, "j --overwrite\n"},
        {"training on", "137,0", 0, "j --overwrite\nj --resume\n"},
        {"training on", "1,1,0", 1, "j --overwrite\nj --resume\n"},
        {"no network", "1,0", 0, "j --overwrite\nj --overwrite\n"},
    };
    write_mpirun();
    for (int i = 0; i < COUNT_OF(rows); i++) {
        test_text_file("calls", "");
        assert_status(
            test_run(1, "PATH=.:$PATH VERSION=4.1.4 SAYS='%s' STATUSES=%s " TRAIN " -n 2 --restarts 1 j --overwrite",
                     rows[i].says, rows[i].statuses),
            rows[i].status);
        cr_expect_str_eq(test_read(test_path("calls"), NULL), rows[i].calls, "row %d", i);
    }
}

Test(launch_script, sigterm_stops_with_a_checkpoint) {
    test_job_files(&PERCEPTRON);
    Started started = test_start(1, NULL, TRAIN " -n 2 job.cfg --set train.steps=100000000");
    test_await("run/metrics.jsonl", "\"loss\"");
    cr_assert_eq(kill(test_rank_process(started, 0), SIGTERM), 0);
    Outcome outcome = test_finish(started);
    assert_status(outcome, 75);
    cr_expect(strstr(outcome.out, "with a checkpoint"), "%s", outcome.out);
}
