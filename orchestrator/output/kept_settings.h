// orchestrator/output/kept_settings.h: the settings that a run keeps from its beginning, model.rules and batch.micro.
#pragma once

#include "comm/group.h"
#include "orchestrator/job/job.h"

// Collective: whether a job that is to resume needs model.rules = 1, by the job.cfg in its output.dir. One that sets
// the key itself does not.
Error *run_keeps_first_rules(const Job *job, Group *world, bool *keeps);
// Collective: the batch.micro of the newest checkpoint in the job's output.dir that is not damaged, or 0.
Error *run_kept_micro(const Job *job, Group *world, int64_t *micro);
