// Training over TCP between two hosts, each a network and a UTS namespace, joined by a veth pair. Nothing outside
// them changes, and they vanish with the test's process.
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/runs.h"

TestSuite(two_hosts, .timeout = 600);

#define FIRST "192.0.2.1"
#define SECOND "192.0.2.2"

static bool become_host(const char *name) {
    return !unshare(CLONE_NEWNET | CLONE_NEWUTS) && !sethostname(name, strlen(name));
}

// A process that only keeps the second host's namespaces alive.
static pid_t start_second_host(void) {
    int ready[2];
    bool made = false;
    cr_assert_eq(pipe(ready), 0);
    pid_t process = fork();
    cr_assert_geq(process, 0);
    if (!process) {
        made = !prctl(PR_SET_PDEATHSIG, SIGKILL) && become_host("second");
        if (write(ready[1], &made, sizeof made) == sizeof made) pause();
        _exit(0);
    }
    close(ready[1]);
    cr_assert(read(ready[0], &made, sizeof made) == sizeof made && made);
    close(ready[0]);
    return process;
}

static void make_hosts(void) {
    if (!become_host("first")) cr_skip_test("namespaces cannot be made here: %s", strerror(errno));
    pid_t second = start_second_host();
    // mpirun calls this in place of ssh, with a host and a command.
    const char *agent = test_text_file(
        "agent", arena_format(test_arena(), "#!/bin/sh\nshift\nexec nsenter -t %d -n -u sh -c \"$*\"\n", second));
    cr_assert_eq(chmod(agent, 0700), 0);
    Outcome link = test_run(1, "ip link add wire type veth peer name wire netns %d", second);
    if (link.status) cr_skip_test("a veth pair cannot be made here: %s", link.err);
#define BRING_UP(address) "'ip address add " address "/24 dev wire && ip link set wire up && ip link set lo up'"
    assert_status(test_run(1, "sh -c " BRING_UP(FIRST)), 0);
    assert_status(test_run(1, "./agent second " BRING_UP(SECOND)), 0);
    setenv("OMPI_MCA_plm_rsh_agent", agent, 1);
    setenv("PRTE_MCA_plm_ssh_agent", agent, 1);
    setenv("OMPI_MCA_btl", "self,vader,tcp", 1);
    setenv("OMPI_MCA_rtc", "^hwloc", 1); // both daemons would share one topology file
}

Test(two_hosts, give_the_bits_of_one_rank) {
    static const struct {
        int per_host;
        const char *flags, *last_log;
    } cases[] = {{1, "", "share memory: 1"}, {2, "", "share memory: 2"}, {2, STAGES(2), "stage 1 of 2"}};
    make_hosts();
    test_job_files(&TRANSFORMER);
    test_train(1, "alone", "");
    for (int i = 0; i < COUNT_OF(cases); i++) {
        int each = cases[i].per_host;
        const char *hosts = arena_format(test_arena(), "--host " FIRST ":%d," SECOND ":%d", each, each);
        assert_status(test_finish(test_start(2 * each, hosts, "tutti train job.cfg --overwrite %s", cases[i].flags)),
                      0);
        cr_expect(test_same_runs("alone", "run"), "row %d", i);
        const char *log = test_read(test_path(arena_format(test_arena(), "run/logs/rank-%d.log", 2 * each - 1)), NULL);
        cr_expect(strstr(log, "on host second") && strstr(log, cases[i].last_log), "row %d: %s", i, log);
    }
}
