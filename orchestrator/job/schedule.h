// orchestrator/job/schedule.h: the learning rate's course.
#pragma once

#include "orchestrator/job/job.h"

// Where a run stands.
typedef struct SchedulePoint {
    int64_t step, steps; // the one to be taken, from 1, and the run's length
    int64_t reductions;  // that a plateau schedule has made so far
} SchedulePoint;

// The schedule scales every rule's own `lr` by one factor.
double schedule_rate(const Job *job, const UpdateRule *rule, SchedulePoint point);
// Whether the rates would be others if the run had another length.
bool schedule_depends_on_length(const Job *job);
