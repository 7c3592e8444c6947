// orchestrator/cli/stored_job.h: a run folder in place of a job file.
#pragma once

#include "orchestrator/cli/commands.h"
#include "orchestrator/job/job.h"

// A job file, and the "KEY=VALUE"s to read it with.
typedef struct JobSource {
    const char *path;
    Strings overrides;
} JobSource;

// The job.cfg of the run folder that is the command's subject, made to fit where the folder now lies and the present
// ranks. The user's --set flags win, but only scores and predictions can go to another output.dir. Collective,
// if the command has ranks.
Error *stored_job_find(const Arguments *arguments, Purpose purpose, Arena *arena, JobSource *source);
// The same for evaluating or predicting, with a subject that may also be a job file, which is taken as it is.
Error *job_source_find(const Arguments *arguments, Arena *arena, JobSource *source);
