// How a step's samples divide into micro-batches, lanes and replicas.
#include <inttypes.h>

#include "orchestrator/job/phases.h"

enum { USUAL_MICRO = 32, FEWEST_USUAL_MICRO_BATCHES = 4 };

// At least 1. Divisors come in pairs around the square root, which bounds the search.
static int64_t largest_divisor(int64_t number, int64_t most) {
    int64_t largest = 1;
    for (int64_t low = 1; low * low <= number && low <= most; low++) {
        if (number % low) continue;
        if (number / low <= most) return number / low;
        largest = low;
    }
    return largest;
}

Error *job_check_batch(const Job *job) {
    int64_t global = job->batch.global, micro = job->batch.micro;
    if (!global || !micro) return NULL;
    if (global % micro)
        return job_error(job, "batch.micro", "%" PRId64 " does not divide batch.global, %" PRId64 "; %" PRId64 " would",
                         micro, global, largest_divisor(global, micro));
    if (job->batch.lanes > global / micro)
        return job_error(job, "batch.lanes",
                         "%" PRId64 " is more than a step's %" PRId64 " micro-batches (batch.global %" PRId64
                         " / batch.micro %" PRId64 "); lower it or batch.micro",
                         job->batch.lanes, global / micro, global, micro);
    return NULL;
}

// The data is not open yet, so this cannot be told from a fixed batch size.
#define MAY_LACK_BATCH_AXIS " (if that is the size of a sample's own first axis, the model has no batch axis yet)"

static Error *take_fixed_batch(Job *job, int64_t fixed) {
    if (job->batch.micro && job->batch.micro != fixed)
        return job_error(job, "batch.micro",
                         "is %" PRId64 ", but the model's batch size is fixed at %" PRId64
                         "; use that, or export the model with a dynamic batch axis" MAY_LACK_BATCH_AXIS,
                         job->batch.micro, fixed);
    if (job->batch.global % fixed)
        return job_error(job, "batch.global",
                         "%" PRId64 " is not a multiple of batch.micro, which the model fixes at %" PRId64
                         "; use a multiple, or export the model with a dynamic batch axis" MAY_LACK_BATCH_AXIS,
                         job->batch.global, fixed);
    job->batch.micro = fixed;
    job->batch.is_fixed = true;
    return NULL;
}

int64_t job_micro_up_to(const Job *job, int64_t most) {
    int64_t fewest = FEWEST_USUAL_MICRO_BATCHES;
    if (most > USUAL_MICRO && job_setting(job, "batch.lanes")) fewest = max64(fewest, job->batch.lanes);
    return largest_divisor(job->batch.global, min64(most, job->batch.global / fewest));
}

void job_change_micro(Job *job, int64_t micro) {
    job->batch.micro = micro;
    job->batch.is_usual = false;
    if (!job_setting(job, "batch.lanes")) job->batch.lanes = job->batch.global / micro;
}

// A run keeps the size that it began with, whatever this tutti would choose for a new one.
static void fill_micro(Job *job) {
    const int64_t kept = job->batch.kept_micro;
    job->batch.is_usual = kept <= 0 || job->batch.global % kept != 0 || job->batch.lanes > job->batch.global / kept;
    job->batch.micro = job->batch.is_usual ? job_micro_up_to(job, USUAL_MICRO) : kept;
}

static Error *fill_batch(Job *job, int64_t fixed_batch) {
    if (fixed_batch) TRY(take_fixed_batch(job, fixed_batch));
    if (!job->batch.global) { // only training must give it
        if (!job->batch.micro) job->batch.micro = USUAL_MICRO;
        job->batch.global = job->batch.micro * max64(job->batch.lanes, 1);
    }
    if (!job->batch.micro) fill_micro(job);
    if (!job->batch.lanes) job->batch.lanes = job->batch.global / job->batch.micro;
    return job_check_batch(job);
}

Error *job_settle_batch(const Job *job, int64_t fixed_batch, Job *settled) {
    *settled = *job;
    settled->parallel.shard_optimizer |= job->parallel.shard_weights || job->parallel.shards > 1;
    return fill_batch(settled, fixed_batch);
}

// What to change in the batch so that it has a lane for each replica.
static void add_batch_advice(const Job *job, int64_t replicas, bool keep_micro, Text *advice) {
    int64_t global = job->batch.global, micro = job->batch.micro;
    bool has_micro_batches = global / micro >= replicas;
    if (!has_micro_batches && (keep_micro || job->batch.is_fixed || global < replicas))
        text_add(advice, "batch.global = %" PRId64 " with batch.micro = %" PRId64, micro * replicas, micro);
    else if (!has_micro_batches)
        text_add(advice, "batch.micro = %" PRId64, largest_divisor(global, global / replicas));
    if (has_micro_batches || job_setting(job, "batch.lanes"))
        text_add(advice, "%sbatch.lanes = %" PRId64, advice->length ? " and " : "", replicas);
}

// It cannot go by which keys are set, since a run's stored job has them all.
static bool may_be_chosen_size(const Job *job) {
    return job->batch.micro > USUAL_MICRO && job->batch.lanes == job->batch.global / job->batch.micro &&
           job->batch.lanes >= FEWEST_USUAL_MICRO_BATCHES && !job->batch.is_fixed && !job->model.grouped.count;
}

static void warn_of_idle_replicas(const Job *job, int replicas, Warnings *warnings) {
    warnings_add(warnings, WARNING_IDLE_REPLICAS,
                 "with batch.micro = %" PRId64 ", a step has micro-batches for only %" PRId64
                 " of the %d replicas; use fewer ranks, or for a new run set batch.micro = %" PRId64,
                 job->batch.micro, job->batch.lanes, replicas,
                 largest_divisor(job->batch.global, job->batch.global / replicas));
}

Error *job_check_lanes(const Job *job, int ranks, bool keep_micro, Warnings *warnings) {
    int replicas = (int)(ranks / job->parallel.stages / job->parallel.shards);
    if (replicas <= job->batch.lanes) return NULL;
    if (!keep_micro && may_be_chosen_size(job)) {
        warn_of_idle_replicas(job, replicas, warnings);
        return NULL;
    }
    Text advice = {0};
    add_batch_advice(job, replicas, keep_micro, &advice);
    int64_t lanes = job->batch.lanes, unsharded = ranks / job->parallel.shards;
    Error *error = job_error(job, job_setting(job, "batch.lanes") ? "batch.lanes" : "batch.micro",
                             "%d ranks make %d replicas, but the job has lanes for %" PRId64 " (batch.global %" PRId64
                             ", batch.micro %" PRId64 "); set %s, or parallel.stages = %" PRId64 ", or use fewer ranks",
                             ranks, replicas, lanes, job->batch.global, job->batch.micro, text_chars(&advice),
                             unsharded / largest_divisor(unsharded, lanes));
    text_free(&advice);
    return error;
}

Error *job_count_replicas(const Job *job, int ranks, int *replicas) {
    int64_t stages = job->parallel.stages, shards = job->parallel.shards;
    if (ranks % stages)
        return job_error(job, "parallel.stages",
                         "is %" PRId64 ", which does not divide the number of ranks, %d; launch a multiple of %" PRId64,
                         stages, ranks, stages);
    if (ranks % (stages * shards))
        return job_error(job, "parallel.shards",
                         "is %" PRId64 ", so a replica of %" PRId64 " stage%s takes %" PRId64
                         " ranks, but there are %d; launch a multiple of %" PRId64,
                         shards, stages, stages == 1 ? "" : "s", stages * shards, ranks, stages * shards);
    *replicas = (int)(ranks / stages / shards);
    if (job->parallel.replicas && job->parallel.replicas != *replicas)
        return job_error(job, "parallel.replicas",
                         "is %" PRId64 ", but the launch makes %d (ranks %d / parallel.stages %" PRId64
                         "%s); remove the key, or launch with -n %" PRId64,
                         job->parallel.replicas, *replicas, ranks, stages, shards > 1 ? " / parallel.shards" : "",
                         job->parallel.replicas * stages * shards);
    return NULL;
}
