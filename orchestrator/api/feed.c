// Streams from the caller's memory or callback.
#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "orchestrator/api/run.h"

typedef struct CallerSamples {
    tutti_run *run;
    const char *stream;
    int64_t rows, row_bytes; // this rank's
    const char *memory;
    tutti_reader *reader;
    void *context;
} CallerSamples;

static Error *read_memory(void *context, const int64_t *rows, int64_t count, void *values) {
    const CallerSamples *source = context;
    for (int64_t i = 0; i < count; i++)
        memcpy((char *)values + i * source->row_bytes, source->memory + rows[i] * source->row_bytes,
               (size_t)source->row_bytes);
    return NULL;
}

static Error *call_reader(void *context, const int64_t *rows, int64_t count, void *values) {
    const CallerSamples *source = context;
    run_step_out(source->run);
    int code = source->reader(source->context, rows, count, values);
    run_enter(source->run);
    return code ? error_failure("the callback that feeds \"%s\" returned %d on rank %d", source->stream, code,
                                source->run->facts.rank)
                : NULL;
}

static Error *add_feed(tutti_run *run, tutti_split split, const tutti_array *samples, CallerSamples source) {
    Feed feed = {source.stream, split == TUTTI_SPLIT_TRAIN ? SPLIT_TRAIN : SPLIT_EVAL};
    if ((unsigned)split > TUTTI_SPLIT_EVAL) return error_input("%d is not a tutti_split", (int)split);
    TRY(caller_type(samples->type, &feed.dtype));
    TRY(caller_rows(samples, "samples", &feed.sample));
    source.rows = samples->shape[0];
    source.row_bytes = feed_row_bytes(&feed);
    if (source.rows && !source.memory && !source.reader)
        return error_input("there are %" PRId64 " samples, but NULL to read them from", source.rows);
    for (int i = 0; i < run->feeds.count; i++)
        if (run->feeds.items[i].split == feed.split && !strcmp(run->feeds.items[i].stream, source.stream))
            return error_input("that split is fed already");
    feed.read = source.reader ? call_reader : read_memory;
    feed.context = arena_copy(&run->arena, &source, sizeof source);
    LIST_PUSH(&run->arena, run->feeds, feed);
    return NULL;
}

static tutti_status feed_stream(const char *call, const char *stream, tutti_split split, const tutti_array *samples,
                                CallerSamples source) {
    tutti_run *run = source.run;
    run_enter(run);
    if (!stream || !samples) return run_leave_setup(run, error_input("%s: an argument is NULL", call));
    Error *error = run_require_unopened(run, call);
    if (error) return run_leave_setup(run, error);
    source.stream = arena_format(&run->arena, "%s", stream);
    return run_leave_setup(run, error_wrap(add_feed(run, split, samples, source), "%s: stream \"%s\"", call, stream));
}

tutti_status tutti_feed_memory(tutti_run *run, const char *stream, tutti_split split, const tutti_array *samples) {
    return feed_stream(__func__, stream, split, samples,
                       (CallerSamples){run, .memory = samples ? samples->values : NULL});
}

tutti_status tutti_feed_callback(tutti_run *run, const char *stream, tutti_split split, const tutti_array *samples,
                                 tutti_reader *reader, void *context) {
    return feed_stream(__func__, stream, split, samples, (CallerSamples){run, .reader = reader, .context = context});
}

static Error *agree_on_feeds(const tutti_run *run) {
    Text own = {0};
    for (int i = 0; i < run->feeds.count; i++) {
        const Feed *s = &run->feeds.items[i];
        text_add(&own, "%s\"%s\" (%s, %s %s)", own.length ? ", " : "", s->stream, split_name(s->split),
                 dtype_name(s->dtype), shape_text(s->sample).chars);
    }
    uint64_t hash = XXH3_64bits(text_chars(&own), own.length), first = hash;
    group_broadcast(run->world, 0, &first, sizeof first);
    Error *error = hash == first
                       ? NULL
                       : error_input("rank %d feeds %s, and rank 0 does otherwise; every rank must feed the same "
                                     "streams in the same order, even where it has no samples",
                                     run->facts.rank, own.length ? own.chars : "nothing");
    text_free(&own);
    return group_agree(run->world, error);
}

Error *run_settle_feeds(tutti_run *run) {
    TRY(agree_on_feeds(run));
    int ranks = group_size(run->world);
    for (int n = 0; n < run->feeds.count; n++) {
        Feed *feed = &run->feeds.items[n];
        int64_t *firsts = feed->firsts = ARENA_NEW(&run->arena, int64_t, ranks + 1);
        firsts[run->facts.rank + 1] = ((const CallerSamples *)feed->context)->rows;
        group_merge(run->world, firsts, (ranks + 1) * (int64_t)sizeof *firsts);
        for (int i = 0; i < ranks; i++) {
            feed->rows = firsts[i + 1] += firsts[i];
            if (!shape_is_valid(shape_insert(feed->sample, 0, feed->rows)))
                return error_input("the ranks feed \"%s\" more than %" PRId64 " elements", feed->stream, MAX_ELEMENTS);
        }
    }
    return NULL;
}
