#include "orchestrator/job/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "orchestrator/job/phases.h"
#include "orchestrator/job/syntax.h"

// A feed takes the place of the file, so one job file serves the command and a program alike.
static Error *attach_feed(Job *job, const Feed *feed) {
    Nearest nearest = {feed->stream};
    for (StreamSpec *stream = job->data.streams.items; stream < job->data.streams.items + job->data.streams.count;
         stream++) {
        nearest_offer(&nearest, stream->name);
        if (strcmp(stream->name, feed->stream) != 0) continue;
        if (stream->fill || stream->window)
            return job_error(
                job, arena_format(&job->arena, "data.streams.%s.%s", stream->name, stream->fill ? "fill" : "window"),
                "the program feeds this stream whole samples; remove this key");
        stream->files[feed->split] = NULL;
        stream->feeds[feed->split] = feed;
        return NULL;
    }
    return job_error(job, "data.streams", "the program feeds \"%s\", but there is no such stream%s", feed->stream,
                     nearest_hint(&nearest).chars);
}

static Error *read_into(Job *job, const Strings *overrides, const Feeds *feeds, Purpose purpose) {
    TRY(syntax_parse_file(&job->arena, job->path, &job->origins->config));
    for (int i = 0; i < overrides->count; i++) TRY(job_override(job, overrides->items[i]));
    TRY(job_fill(job, purpose));
    for (int i = 0; i < feeds->count; i++) TRY(attach_feed(job, &feeds->items[i]));
    return job_check(job, purpose);
}

Error *job_read(const char *path, const char *const *overrides, int override_count, Purpose purpose, const Job **job) {
    return job_read_fed(path, &(Strings){(const char **)overrides, override_count}, &(Feeds){0}, purpose, job);
}

Error *job_read_fed(const char *path, const Strings *overrides, const Feeds *feeds, Purpose purpose, const Job **job) {
    Job *fresh = allocate(1, sizeof *fresh);
    fresh->path = arena_format(&fresh->arena, "%s", path);
    fresh->origins = ARENA_NEW(&fresh->arena, JobOrigins, 1);
    config_init(&fresh->origins->config);
    Error *error = read_into(fresh, overrides, feeds, purpose);
    if (error) job_free(fresh);
    *job = error ? NULL : fresh;
    return error;
}

void job_free(const Job *job) {
    if (!job) return;
    Job *owned = (Job *)job; // const to everyone but its maker
    config_destroy(&owned->origins->config);
    arena_free(&owned->arena);
    free(owned);
}

const char *job_choice(const Job *job, const char *key) {
    const Key *found = &job_root;
    char copy[64], *rest = copy;
    snprintf(copy, sizeof copy, "%s", key);
    while (rest) found = key_member(found, strsep(&rest, "."));
    return found->choices.names[*(const int *)(const void *)((const char *)job + found->offset)];
}

const char *loss_kind_name(LossKind kind) {
    return key_member(key_member(&job_root, "loss"), "kind")->choices.names[kind];
}

const char *loss_key(Arena *arena, const LossSpec *term, const char *key) {
    return term->name ? arena_format(arena, "loss.terms.%s.%s", term->name, key) : arena_format(arena, "loss.%s", key);
}

static bool is_named(const char *name, const char *stream) { return name && !strcmp(name, stream); }

int job_stream(const Job *job, const char *name) {
    for (int i = 0; i < job->data.streams.count; i++)
        if (is_named(name, job->data.streams.items[i].name)) return i;
    return -1;
}

bool job_has_target(const Job *job, const char *stream) {
    for (int i = 0; i < job->loss.terms.count; i++)
        if (is_named(job->loss.terms.items[i].target, stream)) return true;
    return false;
}

bool job_loss_reads(const Job *job, const char *stream) {
    for (int i = 0; i < job->loss.terms.count; i++)
        if (is_named(job->loss.terms.items[i].weights, stream) ||
            is_named(job->loss.terms.items[i].padding_mask, stream))
            return true;
    return job_has_target(job, stream);
}

bool job_ignores(const Job *job, WarningKind kind) {
    for (int i = 0; i < job->output.ignore_warnings.count; i++)
        if (!strcmp(job->output.ignore_warnings.items[i], warning_kind_name(kind))) return true;
    return false;
}
