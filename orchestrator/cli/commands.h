// orchestrator/cli/commands.h: the commands, and their arguments as typed.
#pragma once

#include <stdbool.h>

#include "base/arena.h"

typedef struct Arguments {
    Arena arena;
    struct Group *world; // for a command that runs on every rank
    const char *subject; // the job, the model or the run folder
    Strings subjects;    // that one and those after it, for a command that takes several
    Strings overrides, inputs;
    const char *ranks, *ranks_per_host, *host_memory, *dot, *output;
    bool resume, overwrite, json, cfg, program, best, with_scaling;
} Arguments;

// An error with STATUS_STOPPED is news rather than a fault.
typedef Error *CommandFunction(const Arguments *arguments);

// These run on every rank, and give all of them the same error.
CommandFunction train_command, eval_command, predict_command, verify_command;
// These run on rank 0 alone.
CommandFunction plan_command, inspect_command, export_command, report_command;

// From here on SIGUSR1, SIGTERM, a hang-up and Ctrl-C ask training to stop after its step. A second Ctrl-C ends it
// at once.
void catch_stop_signals(void);
