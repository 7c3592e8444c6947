// orchestrator/report/history.h: what a run folder tells of its run, which may be under way or have died.
#pragma once

#include "orchestrator/report/series.h"
#include "orchestrator/train/trainer.h"

typedef enum Metric {
    METRIC_LOSS,
    METRIC_EVAL_LOSS,
    METRIC_ACCURACY,
    METRIC_RATE,
    METRIC_GRADIENT_NORM,
    METRIC_THROUGHPUT,
    METRIC_COUNT
} Metric;

// From the last launch in which the rank logged progress.
typedef struct RankHistory {
    int ranks, replica, stage;
    const char *host;
    double seconds[ACTIVITY_COUNT], peak_mb;
} RankHistory;

typedef struct History {
    Arena arena;
    const char *folder; // borrowed
    Series series[METRIC_COUNT];
    double seconds, samples; // of all the steps
    const char *job;         // the text of job.cfg, or NULL
    const char *fingerprint; // NULL until the run is complete
    const char *last_words;  // of rank 0's log, or NULL
    Strings warnings;        // the first few distinct ones
    LIST(RankHistory) ranks;
} History;

// Only metrics.jsonl must be there. What cannot be read of it becomes a warning. Free the history even after an error.
Error *history_read(const char *folder, History **result);
void history_free(History *history);
// The time that a rank has accounted for.
double rank_history_seconds(const RankHistory *rank);
