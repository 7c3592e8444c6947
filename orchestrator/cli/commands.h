// orchestrator/cli/commands.h: the commands, and their arguments as typed.
#pragma once

#include "comm/group.h"
#include "orchestrator/job/job.h"

typedef struct Arguments {
    Arena arena;
    const char *subject; // the job, the model or the run folder
    Strings overrides, inputs;
    const char *ranks, *dot, *output;
    bool resume, overwrite, json, cfg, program;
} Arguments;

// A command's error is the same on every rank. One with STATUS_STOPPED is news rather than a fault.
typedef Error *CommandFunction(const Arguments *arguments, Group *world);

CommandFunction train_command, eval_command, predict_command;
// These run on rank 0 alone, and get no group.
CommandFunction plan_command, inspect_command, report_command;

// Collective. Free the job even after an error.
Error *read_job(const Arguments *arguments, Purpose purpose, Group *world, Job **job);
// From here on SIGUSR1, SIGTERM and Ctrl-C ask training to stop after its step. A second Ctrl-C ends it at once.
void catch_stop_signals(void);
