// orchestrator/job/metric_names.h: the fields of an evaluation, as train.metrics and train.best name them.
#pragma once

#include "orchestrator/job/job.h"

// "eval_top5" and so on. train.metrics has them without "eval_".
const char *metric_field(EvalMetric metric);
bool job_wants_metric(const Job *job, EvalMetric metric);

static inline const char *job_best_field(const Job *job) { return job->train.best ? job->train.best : "eval_loss"; }
// Whether it is a share from 0 to 1, of which more is better. Of any other field, less is.
bool field_is_a_score(const char *field);
// Whether `value` of that field beats `best`. NaN beats nothing, and any number beats a `best` of NaN.
bool field_is_better(const char *field, double value, double best);

// Checks train.metrics and train.best against the loss.
Error *job_check_metrics(const Job *job, Arena *arena);
