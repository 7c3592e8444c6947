#include "orchestrator/data/dataset.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "orchestrator/data/image_source.h"
#include "orchestrator/data/ragged.h"
#include "orchestrator/data/stream.h"

// Every rank reads this much of a dataset at the start, at most, so data of any size starts soon.
static const Allowance START_ALLOWANCE = {.checksums = (int64_t)4 << 30, .hashes = 32 << 20};

struct Dataset {
    Arena arena;
    const Job *job;
    Split files; // whose files are read: the training split's, where the evaluation samples are held out from them
    Scratch scratch;
    Allowance allowance;
    Stream *streams;     // a skipped one has no spec
    FeedBuffer *buffers; // by stream; they serve those that have a feed
    Ragged *ragged;      // by stream; only those of different sizes have a spec
    int stream_count;
    int64_t first, count;  // this split's part of the files' samples
    int64_t spread_over;   // 0, or the files' samples, where the held-out ones lie evenly among them
    Augmenter *augmenters; // by stream
    int64_t step;
    int threads;
};

static bool has_files(const Job *job, Split split) {
    for (int i = 0; i < job->data.streams.count; i++)
        if (stream_has_samples(&job->data.streams.items[i], split)) return true;
    return false;
}

static bool holds_out(const Job *job) {
    return job->data.eval_fraction > 0 && has_files(job, SPLIT_TRAIN) && !has_files(job, SPLIT_EVAL);
}

bool dataset_has_split(const Job *job, Split split) {
    return has_files(job, split) || (split == SPLIT_EVAL && holds_out(job));
}

static Error *blame_key(const Dataset *dataset, const StreamSpec *spec, const char *key, Error *error) {
    if (!error) return NULL;
    Text path = {0};
    text_add(&path, "data.streams.%s.%s", spec->name, key);
    error = job_blame(dataset->job, path.chars, error);
    text_free(&path);
    return error;
}

// One file of a `whole` stream serves both splits.
static Split files_of(const Dataset *dataset, const StreamSpec *spec) {
    if (!spec->whole || spec->files[dataset->files]) return dataset->files;
    return spec->files[SPLIT_TRAIN] ? SPLIT_TRAIN : SPLIT_EVAL;
}

// Blames the key that the stream's values come from.
static Error *blame(const Dataset *dataset, const StreamSpec *spec, Error *error) {
    return blame_key(dataset, spec, !spec->fill ? split_name(files_of(dataset, spec)) : "fill", error);
}

// Over all of a dataset's streams. A process holds two datasets, and needs descriptors for much else.
static int most_open_files(void) {
    enum { SHARE = 5, USUAL_LIMIT = 1024, MOST = 4096 };
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit)) return USUAL_LIMIT / SHARE;
    return limit.rlim_cur / SHARE < MOST ? (int)(limit.rlim_cur / SHARE) : MOST;
}

static Error *open_ragged(Dataset *dataset, int index, const char *pattern, int most_open, SourceContext context) {
    SourceContext of_lengths = context;
    of_lengths.spec = ragged_lengths_spec(&dataset->arena, context.spec);
    TRY(blame_key(dataset, context.spec, "lengths", stream_open(&dataset->streams[index], pattern, 1, of_lengths)));
    return blame(dataset, context.spec,
                 ragged_open(&dataset->ragged[index], &dataset->streams[index], most_open, context));
}

static Error *open_stream(Dataset *dataset, int index) {
    const StreamSpec *spec = &dataset->job->data.streams.items[index];
    const Feed *feed = spec->feeds[dataset->files];
    const char *pattern = feed ? "the fed data" : spec->files[files_of(dataset, spec)];
    dataset->buffers[index].feed = feed;
    dataset->streams[index].spec = spec;
    if (stream_is_ragged(spec)) dataset->ragged[index].spec = spec;
    if (!pattern && spec->fill) return NULL;
    if (!pattern) return blame(dataset, spec, error_input("missing; give this stream a file, or `fill`"));
    SourceContext context = {.spec = spec,
                             .job = dataset->job,
                             .arena = &dataset->arena,
                             .scratch = &dataset->scratch,
                             .buffer = dataset_feed_buffer(dataset, index),
                             .allowance = &dataset->allowance};
    int most_open = max_int(most_open_files() / dataset->stream_count, 1);
    if (spec->lengths) return open_ragged(dataset, index, pattern, most_open, context);
    return blame(dataset, spec, stream_open(&dataset->streams[index], pattern, most_open, context));
}

static bool has_samples(const Stream *stream) { return stream->pattern && !stream->spec->whole; }

// A stream with `steps` runs on from file to file, and so must each that has the same rows, to stay aligned with it.
static void run_on_beside(Dataset *dataset, const Stream *sliding) {
    int64_t rows = stream_rows(sliding);
    for (Stream *stream = dataset->streams; stream < dataset->streams + dataset->stream_count; stream++)
        if (has_samples(stream) && !stream->spec->window && stream_rows(stream) == rows) stream_run_on(stream);
}

// Streams that run on over the same rows share the shortest count.
static int64_t shared_count(Dataset *dataset, Stream *stream) {
    int64_t count = stream_number(stream);
    if (!stream->runs_on) return count;
    for (Stream *other = dataset->streams; other < dataset->streams + dataset->stream_count; other++)
        if (other->runs_on && stream_rows(other) == stream_rows(stream)) count = min64(count, stream_number(other));
    return count;
}

// Whether two streams go through their files in step: each pair is equally long before offsets, or is windows over
// one file. An offset then costs both the same samples at the end of every file.
static bool run_in_step(const Stream *a, const Stream *b) {
    if (!has_samples(a) || !has_samples(b) || a->runs_on || b->runs_on) return false;
    if (a->file_count != b->file_count) return false;
    for (int i = 0; i < a->file_count; i++) {
        const Source *x = &a->files[i].source, *y = &b->files[i].source;
        bool share_tokens =
            a->spec->window && b->spec->window && !strcmp(x->path, y->path) && source_rows(x) == source_rows(y);
        if (a->files[i].whole != b->files[i].whole && !share_tokens) return false;
    }
    return true;
}

static void share_shortest_counts(Stream *a, Stream *b) {
    for (int i = 0; i < a->file_count; i++)
        a->files[i].count = b->files[i].count = min64(a->files[i].count, b->files[i].count);
}

static Error *no_samples(const Dataset *dataset, const Stream *stream) {
    const StreamSpec *spec = stream->spec;
    int64_t longest = 0;
    for (int i = 0; i < stream->file_count; i++) longest = max64(longest, source_rows(&stream->files[i].source));
    if (!longest) return blame(dataset, spec, error_input("%s holds no samples", stream->pattern));
    if (stream->runs_on)
        return blame(dataset, spec,
                     error_input("%s is too short: it has %" PRId64 " rows in all, and one sample needs %" PRId64
                                 " (`steps` and `offset` included)",
                                 stream->pattern, stream_rows(stream), stack_reach(spec).last + 1));
    return blame(dataset, spec,
                 error_input("%s is too short: it has %" PRId64 " %s, and one sample needs %" PRId64
                             " (`offset` included)",
                             stream->pattern, longest, spec->window ? "tokens" : "rows",
                             max64(spec->window, 1) + min64(spec->offset, MAX_ELEMENTS)));
}

static Error *unequal_lengths(const Dataset *dataset, const Stream *stream, int64_t count, const Stream *other) {
    bool has_offset = stream->spec->offset || other->spec->offset;
    return blame(dataset, stream->spec,
                 error_input("%s gives %" PRId64 " samples, but %s (stream \"%s\") gives %" PRId64
                             "; streams must be equally long%s%s",
                             stream->pattern, count, other->pattern, other->spec->name, dataset->count,
                             has_offset ? ", and file by file where one has an `offset`" : "",
                             stream->spec->columns.count || stream->spec->window
                                 ? ""
                                 : "; an array that is the same for all samples needs `whole = true;`"));
}

static Error *count_samples(Dataset *dataset) {
    Stream *end = dataset->streams + dataset->stream_count, *leader = NULL;
    for (Stream *stream = dataset->streams; stream < end; stream++)
        if (stream->pattern && stream->spec->steps.count) run_on_beside(dataset, stream);
    for (Stream *stream = dataset->streams; stream < end; stream++)
        if (has_samples(stream) && !stream_number(stream)) return no_samples(dataset, stream);
    for (Stream *a = dataset->streams; a < end; a++)
        for (Stream *b = dataset->streams; b < end; b++)
            if (run_in_step(a, b)) share_shortest_counts(a, b);
    for (Stream *stream = dataset->streams; stream < end; stream++) {
        if (!has_samples(stream)) continue;
        int64_t count = shared_count(dataset, stream);
        if (leader && count != dataset->count) return unequal_lengths(dataset, stream, count, leader);
        leader = leader ? leader : stream;
        dataset->count = count;
    }
    if (leader) return NULL;
    return job_error(dataset->job, "data.streams", "no stream has `%s` files, so there are no samples",
                     split_name(dataset->files));
}

static bool has_images(const Job *job) {
    for (int i = 0; i < job->data.streams.count; i++)
        if (job->data.streams.items[i].image) return true;
    return false;
}

// Which of the files' samples is that one of the split. Images come class by class, so their last ones would be no
// fair test: the files are cut into as many stretches as are held out, and each gives its last.
static int64_t sample_in_files(const Dataset *dataset, int64_t sample) {
    if (!dataset->spread_over) return dataset->first + sample;
    bool is_held_out = dataset->first > 0;
    if (is_held_out) return divide_up((sample + 1) * dataset->spread_over, dataset->count) - 1;
    return sample * dataset->spread_over / dataset->count;
}

// Over all the streams that run on, since a row may be the input of one sample and the target of another.
static Reach reach_of_samples(const Dataset *dataset) {
    Reach all = {.first = INT64_MAX};
    for (const Stream *stream = dataset->streams; stream < dataset->streams + dataset->stream_count; stream++) {
        if (!stream->runs_on) continue;
        Reach reach = stack_reach(stream->spec);
        all = (Reach){min64(all.first, reach.first), max64(all.last, reach.last)};
    }
    return all.first <= all.last ? all : (Reach){0};
}

static Error *hold_out(Dataset *dataset, Split split) {
    double fraction = dataset->job->data.eval_fraction;
    int64_t held = max64(llround(fraction * (double)dataset->count), 1);
    Reach reach = reach_of_samples(dataset);
    int64_t overlap = reach.last - reach.first, kept = dataset->count - held - overlap;
    if (kept < 1 && overlap)
        return job_error(dataset->job, "data.eval_fraction",
                         "%g of %" PRId64 " samples, and the %" PRId64
                         " whose `steps` share rows with those, leave none to train on; lower it",
                         fraction, dataset->count, overlap);
    if (kept < 1)
        return job_error(dataset->job, "data.eval_fraction",
                         "%g of %" PRId64 " samples leaves none to train on; lower it", fraction, dataset->count);
    if (has_images(dataset->job) && !overlap) dataset->spread_over = dataset->count;
    dataset->first = split == SPLIT_EVAL ? kept + overlap : 0;
    dataset->count = split == SPLIT_EVAL ? held : kept;
    return NULL;
}

static Error *open_streams(Dataset *dataset, Split split, const bool *skipped) {
    for (int i = 0; i < dataset->stream_count; i++)
        if (!skipped || !skipped[i]) TRY(open_stream(dataset, i));
    TRY(count_samples(dataset));
    return holds_out(dataset->job) ? hold_out(dataset, split) : NULL;
}

Error *dataset_open(const Job *job, Split split, const bool *skipped, Dataset **dataset) {
    Dataset *opened = allocate(1, sizeof *opened);
    opened->job = job;
    opened->threads = 1;
    opened->allowance = START_ALLOWANCE;
    opened->files = holds_out(job) ? SPLIT_TRAIN : split;
    opened->stream_count = job->data.streams.count;
    opened->streams = ARENA_NEW(&opened->arena, Stream, opened->stream_count);
    opened->buffers = ARENA_NEW(&opened->arena, FeedBuffer, opened->stream_count);
    opened->augmenters = ARENA_NEW(&opened->arena, Augmenter, opened->stream_count);
    opened->ragged = ARENA_NEW(&opened->arena, Ragged, opened->stream_count);
    Error *error = open_streams(opened, split, skipped);
    if (error) dataset_close(opened);
    *dataset = error ? NULL : opened;
    return error;
}

// NULL unless the stream is one of pixels.
static Source *pixels_of(const Stream *stream) {
    return stream->file_count && stream->spec->image == IMAGE_PIXELS ? &stream->files[0].source : NULL;
}

void dataset_close(Dataset *dataset) {
    if (!dataset) return;
    for (int i = 0; i < dataset->stream_count; i++) {
        if (pixels_of(&dataset->streams[i])) images_close(pixels_of(&dataset->streams[i]));
        augmenter_close(&dataset->augmenters[i]);
    }
    for (int i = 0; i < dataset->stream_count; i++) stream_close(&dataset->streams[i]);
    for (int i = 0; i < dataset->stream_count; i++) ragged_close(&dataset->ragged[i]);
    scratch_close(&dataset->scratch);
    arena_free(&dataset->arena);
    free(dataset);
}

void dataset_set_step(Dataset *dataset, int64_t step) { dataset->step = step; }
void dataset_set_threads(Dataset *dataset, int threads) { dataset->threads = threads; }

int64_t dataset_samples(const Dataset *dataset) { return dataset->count; }

FeedBuffer *dataset_feed_buffer(const Dataset *dataset, int stream) {
    return dataset->buffers[stream].feed ? &dataset->buffers[stream] : NULL;
}

int64_t dataset_row(const Dataset *dataset, int stream, int64_t sample) {
    return sample_in_files(dataset, sample) + dataset->streams[stream].spec->offset;
}

const char *dataset_image_name(const Dataset *dataset, int stream, int64_t sample) {
    return images_name(pixels_of(&dataset->streams[stream]), sample_in_files(dataset, sample));
}

bool dataset_stored_as(const Dataset *dataset, int stream, DType *dtype, Shape *shape) {
    if (!dataset->streams[stream].pattern) return false;
    const Stream *stored = dataset->ragged[stream].spec ? &dataset->ragged[stream].rows : &dataset->streams[stream];
    *dtype = stored->dtype;
    *shape = stream_shape(stored);
    return true;
}

// The stream that gives this one its lengths.
static const Ragged *sized_by(const Dataset *dataset, int stream) {
    const char *like = dataset->ragged[stream].spec->like;
    return &dataset->ragged[like ? job_stream(dataset->job, like) : stream];
}

bool dataset_has_lengths(const Dataset *dataset, int stream) { return dataset->ragged[stream].spec != NULL; }

int64_t dataset_length(const Dataset *dataset, int stream, int64_t sample) {
    return ragged_length(sized_by(dataset, stream), sample_in_files(dataset, sample));
}

static Error *check_per_channel(const Numbers *numbers, Shape shape) {
    int64_t channels = shape.rank ? shape.dims[0] : 1;
    if (numbers->count <= 1 || numbers->count == channels) return NULL;
    return error_input("%d numbers do not fit the model's samples of shape %s; give one, or %" PRId64
                       " to go along the first axis",
                       numbers->count, shape_text(shape).chars, channels);
}

void dataset_warn(const Dataset *dataset, Warnings *warnings) {
    for (int i = 0; i < dataset->stream_count; i++) {
        const Warnings *own =
            dataset->ragged[i].spec ? &dataset->ragged[i].rows.warnings : &dataset->streams[i].warnings;
        for (int j = 0; j < own->list.count; j++)
            warnings_add(warnings, own->list.items[j].kind, "%s", own->list.items[j].message);
    }
}

static Error *bind_ragged(Dataset *dataset, Ragged *ragged, const SampleFormat *format) {
    Shape scaled = ragged->spec->like ? (Shape){0} : ragged_row_shape(format);
    TRY(blame_key(dataset, ragged->spec, "scale", check_per_channel(&ragged->spec->scale, scaled)));
    TRY(blame_key(dataset, ragged->spec, "shift", check_per_channel(&ragged->spec->shift, scaled)));
    return blame(dataset, ragged->spec, ragged_bind(ragged, &dataset->arena, format));
}

Error *dataset_read_padded(Dataset *dataset, int stream, const int64_t *samples, int64_t count, int64_t rows,
                           void *values) {
    Ragged *ragged = &dataset->ragged[stream];
    for (int64_t i = 0; i < count; i++) {
        void *sample = (char *)values + i * rows * ragged->row_bytes;
        TRY(blame(dataset, ragged->spec,
                  ragged_read(ragged, sized_by(dataset, stream), sample_in_files(dataset, samples[i]), rows, sample)));
    }
    return NULL;
}

Error *dataset_bind(Dataset *dataset, int stream, const SampleFormat *format) {
    if (dataset->ragged[stream].spec) return bind_ragged(dataset, &dataset->ragged[stream], format);
    const StreamSpec *spec = dataset->streams[stream].spec;
    TRY(blame_key(dataset, spec, "scale", check_per_channel(&spec->scale, format->shape)));
    TRY(blame_key(dataset, spec, "shift", check_per_channel(&spec->shift, format->shape)));
    Shape stored = stream_shape(&dataset->streams[stream]);
    TRY(blame_key(dataset, spec, "augment", augmenter_bind(&dataset->augmenters[stream], spec, stored, format)));
    TRY(blame(dataset, spec, stream_bind(&dataset->streams[stream], &dataset->arena, format)));
    const Normalization *known = dataset->streams[stream].normalization;
    if (known) TRY(dataset_normalize(dataset, stream, known));
    return blame_key(dataset, spec, "missing", conversion_check_stand_in(&dataset->streams[stream].conversion));
}

// Reads up to MOST_DECODED_AHEAD samples.
static Error *read_and_augment(Dataset *dataset, int stream, const int64_t *samples, int count, char *values) {
    Stream *read = &dataset->streams[stream];
    Source *pixels = pixels_of(read);
    bool augments = dataset->step && stream_augments(read->spec), crops = augments && read->spec->augment.crop.count;
    int64_t rows[MOST_DECODED_AHEAD];
    Draw draws[MOST_DECODED_AHEAD];
    for (int i = 0; i < count; i++) {
        rows[i] = sample_in_files(dataset, samples[i]);
        draws[i] = augment_draw(dataset->job->train.seed, dataset->step, rows[i]);
    }
    if (pixels) images_decode_ahead(pixels, rows, crops ? draws : NULL, count, dataset->threads);
    Error *error = stream_read(read, 0, rows, count, values);
    if (pixels) images_forget(pixels);
    if (error || !augments) return error;
    for (int i = 0; i < count; i++)
        augmenter_run(&dataset->augmenters[stream], draws[i], values + i * conversion_sample_bytes(&read->conversion));
    return NULL;
}

Error *dataset_measure(Dataset *dataset, int stream, Shape sample, int64_t most_bytes, Arena *arena,
                       Normalization *normalization) {
    Stream *measured = &dataset->streams[stream];
    MeasuredPart part = {.end = INT64_MAX, .spread_over = dataset->spread_over, .most_bytes = most_bytes};
    if (holds_out(dataset->job)) {
        Reach reach = reach_of_samples(dataset);
        part.end = dataset->count + (measured->runs_on && !part.spread_over ? reach.last : 0);
    }
    return blame(dataset, measured->spec, normalization_measure(measured, sample, part, arena, normalization));
}

Error *dataset_normalize(Dataset *dataset, int stream, const Normalization *normalization) {
    Stream *scaled = &dataset->streams[stream];
    scaled->normalization = normalization;
    return blame_key(dataset, scaled->spec, "normalize", normalization_apply(normalization, scaled));
}

Error *dataset_read(Dataset *dataset, int stream, const int64_t *samples, int64_t count, void *values) {
    if (dataset->ragged[stream].spec)
        return dataset_read_padded(dataset, stream, samples, count, dataset->ragged[stream].bound_rows, values);
    Stream *read = &dataset->streams[stream];
    if (!dataset->spread_over && !pixels_of(read) && !stream_augments(read->spec))
        return blame(dataset, read->spec, stream_read(read, dataset->first, samples, count, values));
    for (int64_t done = 0; done < count; done += MOST_DECODED_AHEAD) {
        int part = (int)min64(MOST_DECODED_AHEAD, count - done);
        char *next = (char *)values + done * conversion_sample_bytes(&read->conversion);
        TRY(blame(dataset, read->spec, read_and_augment(dataset, stream, samples + done, part, next)));
    }
    return NULL;
}

Error *dataset_read_to_hash(Dataset *dataset, int stream, int64_t sample, void *values) {
    Conversion *conversion = &dataset->streams[stream].conversion;
    conversion->scales_in_float32 = true;
    Error *error = dataset_read(dataset, stream, &sample, 1, values);
    conversion->scales_in_float32 = false;
    return error;
}
