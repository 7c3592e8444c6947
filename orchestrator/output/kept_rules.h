// orchestrator/output/kept_rules.h: a resumed run goes on under the model.rules that it began with.
#pragma once

#include "comm/group.h"
#include "orchestrator/job/job.h"

// Collective: whether a job that is to resume needs model.rules = 1, by the job.cfg in its output.dir. One that sets
// the key itself does not.
Error *run_keeps_first_rules(const Job *job, Group *world, bool *keeps);
