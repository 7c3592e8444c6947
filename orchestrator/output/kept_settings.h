// orchestrator/output/kept_settings.h: a resumed run goes on with the model.rules and the batch.micro that it began
// with.
#pragma once

#include "comm/group.h"
#include "orchestrator/job/job.h"

// Collective: whether a job that is to resume needs model.rules = 1, by the job.cfg in its output.dir. One that sets
// the key itself does not.
Error *run_keeps_first_rules(const Job *job, Group *world, bool *keeps);
// Collective: the batch.micro of the newest checkpoint in the job's output.dir that can be read, or 0.
int64_t run_kept_micro(const Job *job, Group *world);
