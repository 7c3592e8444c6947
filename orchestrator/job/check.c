// The checks that involve more than one key.
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <string.h>

#include "base/file.h"
#include "base/table.h"
#include "orchestrator/job/metric_names.h"
#include "orchestrator/job/phases.h"

static const char *stream_key(Arena *arena, const StreamSpec *stream, const char *key) {
    return arena_format(arena, "data.streams.%s.%s", stream->name, key);
}

static bool lists_each_axis_once(const Numbers *axes) {
    for (int axis = 0; axis < axes->count; axis++) {
        int times = 0;
        for (int i = 0; i < axes->count; i++) times += axes->items[i] == axis;
        if (times != 1) return false;
    }
    return true;
}

static Error *check_stream(const Job *job, Arena *arena, const StreamSpec *stream) {
    static const struct {
        const char *key, *rival;
    } clashes[] = {{"fill", "train"},     {"fill", "eval"},   {"fill", "key"},
                   {"fill", "columns"},   {"fill", "window"}, {"window", "key"},
                   {"window", "columns"}, {"columns", "key"}, {"fill", "transpose"}};
    for (int i = 0; i < COUNT_OF(clashes); i++) {
        const char *key = stream_key(arena, stream, clashes[i].key);
        const char *rival = stream_key(arena, stream, clashes[i].rival);
        if (job_setting(job, key) && job_setting(job, rival))
            return job_error(job, key, "cannot go together with %s; remove one of them", rival);
    }
    if (stream->fill && stream->offset)
        return job_error(job, stream_key(arena, stream, "offset"),
                         "is %" PRId64 ", but a stream with fill has no rows to skip; use shift", stream->offset);
    if (!lists_each_axis_once(&stream->transpose))
        return job_error(job, stream_key(arena, stream, "transpose"),
                         "must list each axis of a sample once, from 0 to %d, without the axis that counts the samples",
                         stream->transpose.count - 1);
    const char *dtype = stream_key(arena, stream, "dtype");
    if (!stream->window && job_setting(job, dtype))
        return job_error(job, dtype, "describes raw tokens; add window (tokens in a sample), or remove this key");
    if (stream->scale.count > 1 && stream->shift.count > 1 && stream->scale.count != stream->shift.count)
        return job_error(job, stream_key(arena, stream, "shift"), "has %d numbers, but scale has %d; make them agree",
                         stream->shift.count, stream->scale.count);
    return NULL;
}

// The first of the stream's keys that a folder of images has no use for, or NULL.
static const char *rival_of_image(const StreamSpec *stream) {
    const struct {
        const char *key;
        bool is_set;
    } rivals[] = {{"fill", stream->fill},
                  {"key", stream->keys.count},
                  {"columns", stream->columns.count},
                  {"window", stream->window},
                  {"offset", stream->offset},
                  {"steps", stream->steps.count},
                  {"whole", stream->whole},
                  {"categories", stream->categories},
                  {"missing", stream->missing},
                  {"normalize", stream->normalize && stream->image == IMAGE_CLASS}};
    for (int i = 0; i < COUNT_OF(rivals); i++)
        if (rivals[i].is_set) return rivals[i].key;
    return NULL;
}

static Error *check_image(const Job *job, Arena *arena, const StreamSpec *stream) {
    if (!stream->image) return NULL;
    const char *key = stream_key(arena, stream, "image"), *rival = rival_of_image(stream);
    if (rival)
        return job_error(job, key, "cannot go together with %s; remove one of them", stream_key(arena, stream, rival));
    if (stream->feeds[SPLIT_TRAIN] || stream->feeds[SPLIT_EVAL])
        return job_error(job, key, "reads a folder, but the program feeds this stream; remove the key");
    const double *axes = stream->transpose.items;
    bool keeps_rows_first = stream->transpose.count == 3 && axes[0] < 2 && axes[1] == axes[0] + 1;
    if (!stream->transpose.count || keeps_rows_first) return NULL;
    return job_error(job, stream_key(arena, stream, "transpose"),
                     "with %s it can only be [1, 2, 0], which puts the channels last", key);
}

static Error *check_augment(const Job *job, Arena *arena, const StreamSpec *stream) {
    const Numbers *crop = &stream->augment.crop;
    if (crop->count && (crop->count != 2 || crop->items[0] > crop->items[1] || crop->items[1] == 0))
        return job_error(job, stream_key(arena, stream, "augment.crop"),
                         "must be the least and then the greatest share of the area, such as [0.08, 1.0]");
    if (!stream_augments(stream) || (!stream->fill && stream->image != IMAGE_CLASS)) return NULL;
    return job_error(job, stream_key(arena, stream, "augment"), "cannot go together with %s%s; remove it",
                     stream_key(arena, stream, stream->fill ? "fill" : "image"), stream->fill ? "" : " = \"class\"");
}

// `steps`, `whole`, `normalize`, `categories` and a list of keys.
static Error *check_archive_rivals(const Job *job, Arena *arena, const StreamSpec *stream) {
    bool has_steps = stream->steps.count, is_fed = stream->feeds[SPLIT_TRAIN] || stream->feeds[SPLIT_EVAL];
    const struct {
        const char *key;
        bool is_set;
        const char *rivals[8];
    } keys[] = {{"steps", has_steps, {"fill", "window"}},
                {"whole", stream->whole, {"fill", "window", "steps", "offset"}},
                {"key", stream->stacks_keys},
                {"normalize", stream->normalize, {"fill", "scale", "shift"}},
                {"categories", stream->categories, {"fill", "window", "key"}}};
    for (int i = 0; i < COUNT_OF(keys); i++) {
        if (!keys[i].is_set) continue;
        const char *key = stream_key(arena, stream, keys[i].key);
        if (is_fed)
            return job_error(job, key, "is for files, but the program feeds this stream; have it prepare the samples");
        for (const char *const *name = keys[i].rivals; *name; name++) {
            const char *rival = stream_key(arena, stream, *name);
            bool is_default = !strcmp(*name, "offset") && !stream->offset; // as a stored job lists it
            if (job_setting(job, rival) && !is_default)
                return job_error(job, key, "cannot go together with %s; remove one of them", rival);
        }
    }
    return NULL;
}

static Error *check_archive_keys(const Job *job, Arena *arena, const StreamSpec *stream) {
    TRY(check_archive_rivals(job, arena, stream));
    for (int i = 0; i < stream->steps.count; i++)
        if (stream->steps.items[i] != floor(stream->steps.items[i]))
            return job_error(job, stream_key(arena, stream, "steps"), "counts rows, so %g must be a whole number",
                             stream->steps.items[i]);
    if (stream->whole && !stream->files[SPLIT_TRAIN] && !stream->files[SPLIT_EVAL])
        return job_error(job, stream_key(arena, stream, "train"), "this key is missing; `whole` needs a file");
    const char *missing = stream_key(arena, stream, "missing");
    if (stream->missing && stream->fill)
        return job_error(job, missing, "cannot go together with %s; remove one of them",
                         stream_key(arena, stream, "fill"));
    if (stream->missing == MISSING_SKIP && !job_has_target(job, stream->name))
        return job_error(job, missing,
                         "\"skip\" is for a target of the loss, which \"%s\" is not; give the number that is to stand "
                         "in for missing values, such as 0",
                         stream->name);
    return NULL;
}

static Error *check_streams(const Job *job, Arena *arena) {
    Table seen = {0};
    bool reads_files = false;
    for (int i = 0; i < job->data.streams.count; i++) {
        StreamSpec *stream = &job->data.streams.items[i];
        if (table_get(&seen, stream->name))
            return job_error(job, arena_format(arena, "data.streams.%d.name", i),
                             "there are two streams named \"%s\"; remove or rename one", stream->name);
        table_put(arena, &seen, stream->name, stream);
        TRY(check_stream(job, arena, stream));
        TRY(check_image(job, arena, stream));
        TRY(check_augment(job, arena, stream));
        TRY(check_archive_keys(job, arena, stream));
        reads_files |= !stream->fill;
    }
    return reads_files ? NULL : job_error(job, "data.streams", "every stream has fill; at least one must read a file");
}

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
    TRY(check_streams(job, arena));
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
