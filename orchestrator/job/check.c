// The checks that involve more than one key.
#include <inttypes.h>
#include <jansson.h>
#include <string.h>

#include "base/file.h"
#include "base/table.h"
#include "orchestrator/job/metric_names.h"
#include "orchestrator/job/phases.h"

static Error *check_names_stream(const Job *job, const char *key, const char *name) {
    if (!name || job_stream(job, name) >= 0) return NULL;
    Text names = {0};
    for (int i = 0; i < job->data.streams.count; i++)
        text_add(&names, "%s\"%s\"", i ? ", " : "", job->data.streams.items[i].name);
    Error *error = job_error(job, key, "there is no stream \"%s\"; data.streams has %s", name, text_chars(&names));
    text_free(&names);
    return error;
}

static Error *check_term_name(const Job *job, Arena *arena, int index) {
    const char *name = job->loss.terms.items[index].name, *key = arena_format(arena, "loss.terms.%d.name", index);
    json_t *as_text = json_string(name);
    bool is_text = as_text != NULL;
    json_decref(as_text);
    if (!is_text || strlen(name) > LONGEST_TERM_NAME)
        return job_error(job, key, "must be UTF-8, of at most %d bytes", LONGEST_TERM_NAME);
    for (int i = 0; i < index; i++)
        if (!strcmp(job->loss.terms.items[i].name, name))
            return job_error(job, key, "there are two terms named \"%s\"; rename one", name);
    return NULL;
}

static Error *check_loss(const Job *job, Arena *arena) {
    if (job->loss.terms.count > MOST_LOSS_TERMS)
        return job_error(job, "loss.terms", "there are %d terms, and the most is %d", job->loss.terms.count,
                         MOST_LOSS_TERMS);
    bool counts = false;
    for (int i = 0; i < job->loss.terms.count; i++) {
        const LossSpec *term = &job->loss.terms.items[i];
        if (term->name) TRY(check_term_name(job, arena, i));
        TRY(check_names_stream(job, loss_key(arena, term, "target"), term->target));
        TRY(check_names_stream(job, loss_key(arena, term, "weights"), term->weights));
        counts |= term->weight != 0;
    }
    if (!counts) return job_error(job, "loss.terms", "every term has weight = 0, so the loss is always 0");
    return job_check_metrics(job, arena);
}

static Error *require_files(const Job *job, Arena *arena, Purpose purpose, Split split, const char *reason) {
    for (int i = 0; i < job->data.streams.count; i++) {
        const StreamSpec *stream = &job->data.streams.items[i];
        if (stream->fill || stream->whole || stream_has_samples(stream, split) ||
            (purpose == PURPOSE_PREDICT && job_loss_reads(job, stream->name)))
            continue;
        return job_error(job, stream_key(arena, stream, split_name(split)), "this key is missing; %s", reason);
    }
    return NULL;
}

static Error *check_files(const Job *job, Arena *arena, Purpose purpose) {
    if (purpose == PURPOSE_EXPORT) return NULL;
    if (purpose == PURPOSE_PREDICT && job->model.outputs.count) return NULL; // only the model tells which are needed
    if (purpose == PURPOSE_TRAIN) TRY(require_files(job, arena, purpose, SPLIT_TRAIN, "give a file, or fill"));
    for (int i = 0; i < job->data.streams.count; i++) {
        const StreamSpec *stream = &job->data.streams.items[i];
        if (!stream_has_samples(stream, SPLIT_EVAL)) continue;
        return require_files(job, arena, purpose, SPLIT_EVAL,
                             arena_format(arena, "stream \"%s\" has eval files, so this one needs them", stream->name));
    }
    if (purpose == PURPOSE_TRAIN) return NULL;
    if (job->data.eval_fraction > 0)
        return require_files(job, arena, purpose, SPLIT_TRAIN, "data.eval_fraction takes its samples from it");
    return require_files(job, arena, purpose, SPLIT_EVAL, "give the file to run on, or data.eval_fraction");
}

static Error *check_length(const Job *job, Purpose purpose) {
    if (job->train.steps && job->train.epochs)
        return job_error(job, "train.epochs", "is %" PRId64 ", but train.steps is given too (%" PRId64 "); keep one",
                         job->train.epochs, job->train.steps);
    if (purpose == PURPOSE_TRAIN && !job->train.steps && !job->train.epochs)
        return job_error(job, "train", "the run has no length; give train.steps or train.epochs");
    return NULL;
}

static Error *check_rule(const Job *job, Arena *arena, const UpdateRule *rule, const char *path) {
    if (!rule->nesterov || rule->momentum != 0) return NULL;
    return job_error(job, key_path(arena, path, "nesterov"), "needs an %s.momentum above 0, such as 0.9", path);
}

static Error *check_optimizer(const Job *job, Arena *arena) {
    TRY(check_rule(job, arena, &job->optimizer.base, "optimizer"));
    for (int i = 0; i < job->optimizer.groups.count; i++)
        TRY(check_rule(job, arena, &job->optimizer.groups.items[i], arena_format(arena, "optimizer.groups.%d", i)));
    if (job->optimizer.schedule.kind == RATE_EXPONENTIAL && job->optimizer.schedule.min_lr == 0)
        return job_error(
            job, "optimizer.schedule.min_lr",
            "an \"exponential\" optimizer.schedule.kind never reaches 0; give the rate that it is to end at");
    if (job->optimizer.schedule.min_lr > job->optimizer.base.lr)
        return job_error(job, "optimizer.schedule.min_lr", "%g is above optimizer.lr, which is %g; lower it",
                         job->optimizer.schedule.min_lr, job->optimizer.base.lr);
    int64_t warmup = job->optimizer.schedule.warmup, steps = job->optimizer.schedule.steps;
    if (steps && warmup > steps)
        return job_error(job, "optimizer.schedule.warmup",
                         "%" PRId64 " is more than optimizer.schedule.steps, %" PRId64 ", which includes it; lower it",
                         warmup, steps);
    return NULL;
}

static Error *check_placement(const Job *job, Arena *arena) {
    for (int i = 0; i < job->parallel.placement.count; i++) {
        int64_t stage = job->parallel.placement.items[i].stage;
        if (stage < job->parallel.stages) continue;
        return job_error(job, arena_format(arena, "parallel.placement.%d.stage", i),
                         "there is no stage %" PRId64 ": they count from 0, and parallel.stages is %" PRId64, stage,
                         job->parallel.stages);
    }
    return NULL;
}

static Error *check_anchors(const Job *job, Arena *arena) {
    Table by_name = {0};
    for (int i = 0; i < job->anchors.count; i++) {
        AnchorSpec *anchor = &job->anchors.items[i];
        if (table_get(&by_name, anchor->name))
            return job_error(job, arena_format(arena, "anchors.%d.name", i),
                             "two anchors are named \"%s\", and would both be written to its file; remove one",
                             anchor->name);
        if (anchor->kind == ANCHOR_FINAL && job->train.patience)
            return job_error(
                job, arena_format(arena, "anchors.%d.kind", i),
                "\"final\" cannot go together with train.patience, under which no step is known to be the last "
                "until it is over; use kind = \"every\" with the steps between evaluations");
        table_put(arena, &by_name, anchor->name, anchor);
    }
    return NULL;
}

static Error *check_ignored_warnings(const Job *job) {
    for (int i = 0; i < job->output.ignore_warnings.count; i++) {
        const char *name = job->output.ignore_warnings.items[i];
        WarningKind kind;
        if (!warning_kind_find(name, &kind))
            return job_error(job, "output.ignore_warnings",
                             "no warning has the kind \"%s\"; a warning shows its kind before its message, and "
                             "docs/warnings.md lists them",
                             name);
    }
    return NULL;
}

static Error *check_all(const Job *job, Arena *arena, Purpose purpose) {
    TRY(job_check_streams(job, arena));
    if (purpose != PURPOSE_PREDICT) TRY(check_loss(job, arena));
    TRY(check_files(job, arena, purpose));
    TRY(check_optimizer(job, arena));
    TRY(job_check_batch(job));
    TRY(check_length(job, purpose));
    TRY(check_ignored_warnings(job));
    TRY(check_placement(job, arena));
    return check_anchors(job, arena);
}

Error *job_check(const Job *job, Purpose purpose) {
    Arena arena = {0};
    Error *error = check_all(job, &arena, purpose);
    arena_free(&arena);
    return error;
}
