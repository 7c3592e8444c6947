// orchestrator/output/metrics.h: the run's numbers as JSON. Floats round-trip; one that is not finite is null.
#pragma once

#include "orchestrator/job/metric_names.h"
#include "orchestrator/train/trainer.h"

// metrics.jsonl. Each line reaches the file as it is written.
typedef struct Metrics {
    const char *path; // borrowed
    int descriptor;
    const char *best_field;
    double best;                   // NaN before the first
    Text line;                     // room for the one that is being written
    Text last_scores, best_scores; // the lines of those evaluations
    int64_t best_step, eval_step;  // of the best evaluation and of the last one, or 0
    bool best_was_discarded;       // a line that metrics_open dropped was better
    // Step times for the median: all of them, until a long run keeps only every second one, and so on.
    float step_ms[4096];
    int kept;
    int64_t seen, spacing;
} Metrics;

// Keeps the whole lines of the steps up to `step`. Close it even after an error.
Error *metrics_open(Metrics *metrics, const char *path, const char *best_field, int64_t step);
void metrics_close(Metrics *metrics);
Error *metrics_add_step(Metrics *metrics, const StepReport *report, double seconds);
Error *metrics_add_scores(Metrics *metrics, int64_t step, const Scores *scores);
// Whether that value of the field would be a new best.
static inline bool metrics_is_best(const Metrics *metrics, double value) {
    return field_is_better(metrics->best_field, value, metrics->best);
}
Error *metrics_sync(const Metrics *metrics);

// eval.json
Error *write_scores(const char *path, const Scores *scores);
// summary.json. `peak_mb` is by rank.
Error *write_summary(const char *path, Metrics *metrics, const RankFacts *facts, const double *peak_mb,
                     const Fingerprint *fingerprint);
