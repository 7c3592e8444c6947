#include "orchestrator/job/job.h"

#include <math.h>
#include <stdlib.h>

#include "orchestrator/job/phases.h"
#include "orchestrator/job/syntax.h"

static Error *read_into(Job *job, const char *const *overrides, int override_count, Purpose purpose) {
    TRY(syntax_parse_file(&job->arena, job->path, &job->origins->config));
    for (int i = 0; i < override_count; i++) TRY(job_override(job, overrides[i]));
    TRY(job_fill(job, purpose));
    return job_check(job, purpose);
}

Error *job_read(const char *path, const char *const *overrides, int override_count, Purpose purpose, Job **job) {
    Job *fresh = allocate(1, sizeof *fresh);
    fresh->path = arena_format(&fresh->arena, "%s", path);
    fresh->origins = ARENA_NEW(&fresh->arena, JobOrigins, 1);
    config_init(&fresh->origins->config);
    Error *error = read_into(fresh, overrides, override_count, purpose);
    if (error) job_free(fresh);
    *job = error ? NULL : fresh;
    return error;
}

void job_free(Job *job) {
    if (!job) return;
    config_destroy(&job->origins->config);
    arena_free(&job->arena);
    free(job);
}

double job_learning_rate(const Job *job, int64_t step, int64_t steps) {
    double rate = job->optimizer.lr, least = job->optimizer.schedule.min_lr;
    int64_t warmup = job->optimizer.schedule.warmup;
    if (step <= warmup) return rate * (double)step / (double)warmup;
    if (job->optimizer.schedule.kind == RATE_CONSTANT) return rate;
    if (job->optimizer.schedule.steps) steps = job->optimizer.schedule.steps;
    if (step > steps) return least;
    double progress = (double)(step - 1 - warmup) / (double)(steps - warmup);
    double left = job->optimizer.schedule.kind == RATE_LINEAR ? 1 - progress : (1 + cos(M_PI * progress)) / 2;
    return least + (rate - least) * left;
}
