#include "orchestrator/job/job.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/elementary.h"
#include "orchestrator/job/phases.h"
#include "orchestrator/job/syntax.h"

// A supply takes the place of the file, so one job file serves the command and a program alike.
static Error *attach_supply(Job *job, const Supply *supply) {
    Nearest nearest = {supply->stream};
    for (StreamSpec *stream = job->data.streams.items; stream < job->data.streams.items + job->data.streams.count;
         stream++) {
        nearest_offer(&nearest, stream->name);
        if (strcmp(stream->name, supply->stream) != 0) continue;
        if (stream->fill || stream->window)
            return job_error(
                job, arena_format(&job->arena, "data.streams.%s.%s", stream->name, stream->fill ? "fill" : "window"),
                "the program feeds this stream whole samples; remove this key");
        stream->files[supply->split] = NULL;
        stream->supplies[supply->split] = supply;
        return NULL;
    }
    return job_error(job, "data.streams", "the program feeds \"%s\", but there is no such stream%s", supply->stream,
                     nearest_hint(&nearest).chars);
}

static Error *read_into(Job *job, const Strings *overrides, const Supplies *supplies, Purpose purpose) {
    TRY(syntax_parse_file(&job->arena, job->path, &job->origins->config));
    for (int i = 0; i < overrides->count; i++) TRY(job_override(job, overrides->items[i]));
    TRY(job_fill(job, purpose));
    for (int i = 0; i < supplies->count; i++) TRY(attach_supply(job, &supplies->items[i]));
    return job_check(job, purpose);
}

Error *job_read(const char *path, const char *const *overrides, int override_count, Purpose purpose, Job **job) {
    return job_read_supplied(path, &(Strings){(const char **)overrides, override_count}, &(Supplies){0}, purpose, job);
}

Error *job_read_supplied(const char *path, const Strings *overrides, const Supplies *supplies, Purpose purpose,
                         Job **job) {
    Job *fresh = allocate(1, sizeof *fresh);
    fresh->path = arena_format(&fresh->arena, "%s", path);
    fresh->origins = ARENA_NEW(&fresh->arena, JobOrigins, 1);
    config_init(&fresh->origins->config);
    Error *error = read_into(fresh, overrides, supplies, purpose);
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

const char *job_choice(const Job *job, const char *key) {
    const Key *found = &job_root;
    char copy[64], *rest = copy;
    snprintf(copy, sizeof copy, "%s", key);
    while (rest) found = key_member(found, strsep(&rest, "."));
    return found->choices.names[*(const int *)(const void *)((const char *)job + found->offset)];
}

double job_learning_rate(const Job *job, int64_t step, int64_t steps) {
    double rate = job->optimizer.lr, least = job->optimizer.schedule.min_lr;
    int64_t warmup = job->optimizer.schedule.warmup;
    if (step <= warmup) return rate * (double)step / (double)warmup;
    if (job->optimizer.schedule.kind == RATE_CONSTANT) return rate;
    if (job->optimizer.schedule.steps) steps = job->optimizer.schedule.steps;
    if (step > steps) return least;
    double progress = (double)(step - 1 - warmup) / (double)(steps - warmup);
    double left =
        job->optimizer.schedule.kind == RATE_LINEAR ? 1 - progress : (1 + elementary_cos(M_PI * progress)) / 2;
    return least + (rate - least) * left;
}

bool job_ignores(const Job *job, WarningKind kind) {
    for (int i = 0; i < job->output.ignore_warnings.count; i++)
        if (!strcmp(job->output.ignore_warnings.items[i], warning_kind_name(kind))) return true;
    return false;
}
