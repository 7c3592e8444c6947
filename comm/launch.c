#include "comm/launch.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/memory.h"
#include "comm/adopt.h"

static long number_in(const char *variable, long fallback) {
    const char *value = getenv(variable);
    return value ? strtol(value, NULL, 10) : fallback;
}

int comm_launched_rank(void) {
    return (int)number_in("OMPI_COMM_WORLD_RANK", number_in("PMIX_RANK", number_in("PMI_RANK", 0)));
}

// In Slurm a step is what one srun starts, and its processes are tasks. mpirun may be run inside one.
static bool is_in_step_of_srun(void) { return getenv("SLURM_STEP_ID") && !getenv("OMPI_COMM_WORLD_SIZE"); }

// Whether this is a command typed into the shell of `srun --pty bash`, which gives each one a process group of its own.
static bool was_typed_in_step(void) {
    pid_t task = (pid_t)number_in("SLURM_TASK_PID", 0);
    if (!getenv("SLURM_PTY_PORT") || number_in("SLURM_PROCID", 0) > 0 || task <= 0) return false;
    pid_t group_of_task = getpgid(task);
    return group_of_task > 0 && group_of_task != getpgrp();
}

// How many tasks, this one among them, srun has started to run this command.
static long tasks_of_srun(void) {
    const unsigned long first_reserved_step = 0xfffffff0; // such as that of salloc's shell
    if (!is_in_step_of_srun() || was_typed_in_step()) return 1;
    if ((unsigned long)number_in("SLURM_STEP_ID", 0) >= first_reserved_step) return 1;
    if (getenv("SLURM_HET_SIZE")) return number_in("SLURM_NTASKS", 1); // a step of several parts
    // Some launchers start one task on each node, which starts the ranks.
    return max64(number_in("SLURM_STEP_NUM_TASKS", 1), number_in("PMI_SIZE", 1));
}

// Left to see these, Open MPI would join the step: that aborts without PMIx, and works only once with it.
static void leave_step(void) {
    static const char *const variables[] = {"SLURM_STEP_ID", "SLURM_STEPID",   "SLURM_NODELIST",
                                            "SLURM_NNODES",  "PMIX_NAMESPACE", "PMIX_RANK",
                                            "PMI_RANK",      "PMI_SIZE",       "PMI_FD"};
    for (int i = 0; i < COUNT_OF(variables); i++) unsetenv(variables[i]);
}

// HWLOC_COMPONENTS lists the components to use, and after a minus those to skip. The user's choice stands.
static void skip_hwloc_component(const char *name) {
    const char *chosen = getenv("HWLOC_COMPONENTS");
    if (!chosen) chosen = "";
    Arena arena = {0};
    const char *list = arena_format(&arena, ",%s,", chosen);
    if (!strstr(list, arena_format(&arena, ",%s,", name)) && !strstr(list, arena_format(&arena, ",-%s,", name)))
        setenv("HWLOC_COMPONENTS", arena_format(&arena, "%s%s-%s", chosen, *chosen ? "," : "", name), 1);
    arena_free(&arena);
}

// A lone process needs no daemon, no ssh and no search for networks or their cards.
static void prepare_to_run_alone(void) {
    setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
    setenv("OMPI_MCA_pml", "ob1", 0);
    setenv("OMPI_MCA_btl", "self", 0);
    setenv("OMPI_MCA_orte_create_session_dirs", "0", 0); // lone processes would race to make and remove one
    skip_hwloc_component("pci");
    skip_hwloc_component("linuxio");
}

Group *comm_start(void) {
    // MPI has hwloc look for devices. launch/train keeps the same two plug-ins from mpirun.
    skip_hwloc_component("gl");     // takes a server on ports 6000 to 6009 for a display, and waits for its answer
    skip_hwloc_component("opencl"); // loads every driver, and one that is built on LLVM takes over SIGUSR1
    if (is_in_step_of_srun() && tasks_of_srun() == 1) leave_step();
    if (!comm_was_launched()) prepare_to_run_alone();
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    return group_adopt(MPI_COMM_WORLD);
}

Error *comm_join(Group **world) {
    long tasks = tasks_of_srun();
    // With no way to reach the other tasks, Open MPI 4 would abort. Open MPI 5 makes each a world of its own.
    if (tasks == 1 || comm_was_launched()) *world = comm_start();
    if (tasks == 1 || (*world && group_size(*world) > 1)) return NULL;
    return error_input(
        "srun started %ld tasks, but MPI gives this one no way to reach the others; use launch/train, or "
        "`srun --mpi=pmix` (`srun --mpi=list` shows the choices)",
        tasks);
}

void comm_stop(Group *world) {
    group_free(world);
    MPI_Finalize();
}

void comm_abort(void) {
    if (comm_is_running()) MPI_Abort(MPI_COMM_WORLD, STATUS_FAILURE);
    _Exit(STATUS_FAILURE);
}
