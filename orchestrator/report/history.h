// orchestrator/report/history.h: what a run folder tells of its run, which may be under way or have died.
#pragma once

#include "orchestrator/job/metric_names.h"
#include "orchestrator/output/rank_log.h"
#include "orchestrator/report/series.h"
#include "orchestrator/report/settings.h"

// One field of metrics.jsonl, such as "lr" or "eval_loss/kl".
typedef struct Curve {
    const char *name;
    Series series;
    double at_best; // in the best evaluation, or NaN
} Curve;

typedef struct Pace {
    int64_t steps;
    double seconds;
} Pace;

// The newest launch, as rank 0 logged it.
typedef struct LastLaunch {
    int64_t resumed_after, goal; // steps; 0 where the log does not say
    LogLineKind last_kind;       // of its last line
    double last_time;            // of that line, or NaN
    Pace pace;
} LastLaunch;

// From the last launch in which the rank logged progress.
typedef struct RankHistory {
    int ranks, replica, stage;
    const char *host;
    double seconds[ACTIVITY_COUNT], peak_mb;
} RankHistory;

typedef struct History {
    Arena arena;
    const char *folder;   // borrowed
    LIST(Curve *) curves; // each has a value
    Table curves_by_name;
    int64_t step, steps_per_epoch; // the last step taken; 0 until an epoch has ended
    const char *best_field;        // train.best
    StepValue best;                // step 0 if no evaluation has that field
    Pace pace;                     // of all the steps
    double samples, longest_step_seconds;
    LastLaunch launch;
    Settings settings;       // none if job.cfg cannot be read
    const char *job;         // the text of job.cfg, or NULL
    const char *fingerprint; // NULL until the run is complete
    const char *last_words;  // of rank 0's log, or NULL
    Strings warnings;        // the first few distinct ones
    LIST(RankHistory) ranks;
} History;

// Only metrics.jsonl must be there. What cannot be read of it becomes a warning. Free the history even after an error.
Error *history_read(const char *folder, History **result);
void history_free(History *history);
// NULL where the run has no value of that field.
const Curve *history_curve(const History *history, const char *name);
// The step at which the run is to end, or 0 if that cannot be told.
int64_t history_goal(const History *history);
// The time that a rank has accounted for.
double rank_history_seconds(const RankHistory *rank);

typedef LIST(History *) Runs;

// The names of the runs' curves that begin with `prefix`, once each, in the order of their first appearance.
Strings runs_curve_names(Arena *arena, const Runs *runs, const char *prefix);
