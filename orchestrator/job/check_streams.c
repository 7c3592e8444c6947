// The checks of a stream's keys against each other, and against other streams'.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/table.h"
#include "orchestrator/job/phases.h"

const char *stream_key(Arena *arena, const StreamSpec *stream, const char *key) {
    return arena_format(arena, "data.streams.%s.%s", stream->name, key);
}

static Error *clash(const Job *job, const char *key, const char *rival) {
    return job_error(job, key, "cannot go together with %s; remove one of them", rival);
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
        if (job_setting(job, key) && job_setting(job, rival)) return clash(job, key, rival);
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
    if (rival) return clash(job, key, stream_key(arena, stream, rival));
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
            if (job_setting(job, rival) && !is_default) return clash(job, key, rival);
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
    if (stream->missing && stream->fill) return clash(job, missing, stream_key(arena, stream, "fill"));
    if (stream->missing == MISSING_SKIP && !job_has_target(job, stream->name))
        return job_error(job, missing,
                         "\"skip\" is for a target of the loss, which \"%s\" is not; give the number that is to stand "
                         "in for missing values, such as 0",
                         stream->name);
    return NULL;
}

static Error *check_like(const Job *job, Arena *arena, const StreamSpec *stream) {
    const char *key = stream_key(arena, stream, "like");
    if (!stream->like)
        return stream->fill == FILL_MASK
                   ? job_error(job, key, "this key is missing; name the stream with lengths that the mask is for")
                   : NULL;
    if (!stream->fill) return job_error(job, key, "goes with fill; a stream that reads a file takes lengths");
    int other = job_stream(job, stream->like);
    if (other >= 0 && job->data.streams.items[other].lengths) return NULL;
    return job_error(job, key, "must name a stream that has lengths, and \"%s\" is none", stream->like);
}

// A key of the stream that is for samples of one size, or NULL.
static const char *key_against_lengths(const StreamSpec *s) {
    const struct {
        const char *key;
        bool is_set;
    } keys[] = {{"fill", s->fill != FILL_NONE},        {"window", s->window > 0},     {"columns", s->columns.count > 0},
                {"transpose", s->transpose.count > 0}, {"key", s->stacks_keys},       {"whole", s->whole},
                {"normalize", s->normalize},           {"categories", s->categories}, {"image", s->image != IMAGE_NONE},
                {"augment", stream_augments(s)}};
    for (int i = 0; i < COUNT_OF(keys); i++)
        if (keys[i].is_set) return keys[i].key;
    return NULL;
}

static Error *check_lengths(const Job *job, Arena *arena, const StreamSpec *stream) {
    const char *key = stream_key(arena, stream, "lengths"), *rival = key_against_lengths(stream);
    if (!stream->lengths)
        return stream->pad != 0 ? job_error(job, stream_key(arena, stream, "pad"),
                                            "fills up samples of different sizes; add lengths, or remove it")
                                : NULL;
    if (rival) return clash(job, key, stream_key(arena, stream, rival));
    if (stream->feeds[SPLIT_TRAIN] || stream->feeds[SPLIT_EVAL])
        return job_error(job, key, "the program feeds this stream samples of one size; remove this key");
    for (const StreamSpec *s = job->data.streams.items; s < job->data.streams.items + job->data.streams.count; s++)
        if (s->offset || s->steps.count)
            return job_error(job, key, "cannot go together with %s; to score the next token, use loss.shift",
                             stream_key(arena, s, s->offset ? "offset" : "steps"));
    return NULL;
}

static Error *check_ragged_streams(const Job *job, Arena *arena) {
    bool has_lengths = false;
    for (const StreamSpec *s = job->data.streams.items; s < job->data.streams.items + job->data.streams.count; s++) {
        TRY(check_like(job, arena, s));
        TRY(check_lengths(job, arena, s));
        has_lengths |= s->lengths != NULL;
    }
    const Numbers *buckets = &job->data.buckets;
    if (buckets->count && !has_lengths)
        return job_error(job, "data.buckets", "is for samples of different sizes, but no stream has lengths");
    for (int i = 0; i < buckets->count; i++)
        if (buckets->items[i] != floor(buckets->items[i]) || (i && buckets->items[i] <= buckets->items[i - 1]))
            return job_error(job, "data.buckets", "must be whole numbers, in rising order");
    return NULL;
}

Error *job_check_streams(const Job *job, Arena *arena) {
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
    if (!reads_files) return job_error(job, "data.streams", "every stream has fill; at least one must read a file");
    return check_ragged_streams(job, arena);
}
