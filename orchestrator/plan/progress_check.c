#include "orchestrator/plan/progress_check.h"

#include <inttypes.h>

#include "orchestrator/job/metric_names.h"

// A key that needs evaluations, or NULL.
static const char *key_that_evaluates(const Job *job) {
    if (job->train.patience) return "train.patience";
    if (job->optimizer.schedule.kind == RATE_PLATEAU) return "optimizer.schedule.kind";
    if (job->train.best) return "train.best";
    return job->train.metrics.count ? "train.metrics" : NULL;
}

// Every rank sorts all the items' scores.
static Error *check_auc(const Blueprint *blueprint) {
    enum { MOST_ITEMS = 1 << 26 };
    const Job *job = blueprint->job;
    if (blueprint->purpose == PURPOSE_PREDICT || !job_wants_metric(job, EVAL_AUC)) return NULL;
    int term = first_term_with_target(job->loss.terms.items, job->loss.terms.count);
    if (!blueprint->data[SPLIT_EVAL]) return NULL;
    const Variant *largest = blueprint_variant(blueprint, SPLIT_EVAL, job->batch.micro);
    double items = (double)blueprint->samples[SPLIT_EVAL] * (double)shape_count(largest->compiled.terms[term].losses);
    if (items <= MOST_ITEMS) return NULL;
    return job_error(job, "train.metrics",
                     "\"auc\" would rank %.0f values, and the most is %d; evaluate on fewer samples", items,
                     MOST_ITEMS);
}

static Error *check_decay(const Blueprint *blueprint) {
    const Job *job = blueprint->job;
    int64_t warmup = job->optimizer.schedule.warmup, decay = job->optimizer.schedule.decay;
    int64_t length = job->optimizer.schedule.steps ? job->optimizer.schedule.steps : blueprint->steps;
    if (job->optimizer.schedule.kind != RATE_WSD || warmup + decay <= length) return NULL;
    return job_error(job, "optimizer.schedule.decay",
                     "is %" PRId64 " and optimizer.schedule.warmup is %" PRId64 ", but the schedule has only %" PRId64
                     " steps; lower them, or set optimizer.schedule.steps",
                     decay, warmup, length);
}

Error *progress_check(const Blueprint *blueprint) {
    TRY(check_auc(blueprint));
    if (blueprint->purpose != PURPOSE_TRAIN) return NULL;
    const char *key = key_that_evaluates(blueprint->job);
    if (key && !blueprint->data[SPLIT_EVAL])
        return job_error(blueprint->job, key,
                         "needs evaluations, but there is nothing to evaluate: give each stream an `eval` file, or set "
                         "data.eval_fraction");
    return check_decay(blueprint);
}
