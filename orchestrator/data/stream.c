#include "orchestrator/data/stream.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/paths.h"

// Small enough that samples are still in the cache when they are converted.
enum { STAGING_BYTES = 128 << 10 };
#define MAX_SAMPLE_ELEMENTS ((int64_t)1 << 31)

static int64_t rows_per_sample(const Stream *stream) { return max64(stream->spec->window, 1); }

// Files without rows have no say, since an empty array is often saved with no thought for its shape.
static Error *settle_shape(Stream *stream) {
    const Source *leader = &stream->files[0].source;
    for (int i = 1; i < stream->file_count; i++) {
        const Source *source = &stream->files[i].source;
        if (!source_rows(leader)) leader = source;
        if (source_rows(source) && !shape_equal(source_row_shape(source), source_row_shape(leader)))
            return error_input("%s has samples of shape %s, but %s has %s; the files of a pattern must agree",
                               source->path, shape_text(source_row_shape(source)).chars, leader->path,
                               shape_text(source_row_shape(leader)).chars);
    }
    stream->dtype = leader->array.dtype;
    stream->shape = source_row_shape(leader);
    if (stream->spec->window) stream->shape = shape_insert(stream->shape, 0, stream->spec->window);
    if (shape_is_valid(stream->shape) && shape_count(stream->shape) &&
        shape_count(stream->shape) <= MAX_SAMPLE_ELEMENTS)
        return NULL;
    return error_input("%s has samples of shape %s; a sample must have from 1 to %" PRId64 " elements", leader->path,
                       shape_text(stream->shape).chars, MAX_SAMPLE_ELEMENTS);
}

Error *stream_open(Stream *stream, const char *pattern, int most_open, const SourceContext *context) {
    Strings paths = {0};
    *stream = (Stream){.spec = context->spec, .pattern = pattern};
    TRY(paths_matching(context->arena, pattern, &paths));
    stream->files = ARENA_NEW(context->arena, StreamFile, paths.count);
    stream->firsts = ARENA_NEW(context->arena, int64_t, paths.count);
    stream->file_count = paths.count;
    for (int i = 0; i < paths.count; i++) {
        StreamFile *file = &stream->files[i];
        TRY(source_describe(&file->source, paths.items[i], context));
        file->whole = source_rows(&file->source) / rows_per_sample(stream);
        file->count = max64(source_rows(&file->source) - stream->spec->offset, 0) / rows_per_sample(stream);
        most_open = min_int(most_open, file->source.access->most_open);
    }
    stream->open = ARENA_NEW(context->arena, Source *, most_open);
    stream->slot_count = most_open;
    return settle_shape(stream);
}

int64_t stream_number(Stream *stream) {
    int64_t total = 0;
    for (int i = 0; i < stream->file_count; i++) {
        stream->firsts[i] = total;
        total += stream->files[i].count;
    }
    return total;
}

static int64_t delivered_bytes(const Stream *stream) {
    return stream->conversion.elements * dtype_size(stream->conversion.format.dtype);
}

// Positions count along the last axis.
static Error *prepare_fill(Stream *stream) {
    const Conversion *conversion = &stream->conversion;
    const Shape *shape = &conversion->format.shape;
    int64_t length = shape->rank ? shape->dims[shape->rank - 1] : 1, sample;
    Pages numbers;
    TRY(pages_reserve(&stream->staging, (size_t)delivered_bytes(stream)));
    TRY(pages_reserve(&numbers, (size_t)conversion->elements * sizeof(double)));
    double *stored = numbers.data;
    for (int64_t i = 0; i < conversion->elements; i++)
        stored[i] = stream->spec->fill == FILL_POSITIONS ? (double)(i % length) : stream->spec->fill_number;
    Error *error = NULL;
    if (!conversion_run(conversion, stream->staging.data, stored, DTYPE_F64, 1))
        error = conversion_explain(conversion, stored, DTYPE_F64, 1, &sample);
    pages_release(&numbers);
    return error;
}

Error *stream_bind(Stream *stream, Arena *arena, const SampleFormat *format) {
    int64_t elements = shape_count(format->shape);
    if (stream->pattern && shape_count(stream->shape) != elements)
        return error_input("%s has samples of shape %s (%" PRId64 " elements), but the model needs %s (%" PRId64 ")",
                           stream->pattern, shape_text(stream->shape).chars, shape_count(stream->shape),
                           shape_text(format->shape).chars, elements);
    stream->conversion = conversion_new(arena, stream->spec, format);
    pages_release(&stream->staging);
    if (!stream->pattern) return prepare_fill(stream);
    return pages_reserve(&stream->staging, (size_t)max64(STAGING_BYTES, elements * (int64_t)sizeof(double)));
}

static Error *keep_open(Stream *stream, int file) {
    Source *source = &stream->files[file].source, **slot = &stream->open[file % stream->slot_count];
    if (*slot == source) return NULL;
    if (*slot) (*slot)->access->close(*slot);
    *slot = NULL;
    TRY(source->access->open(source));
    *slot = source;
    return NULL;
}

// Names a sample as the user would look it up: by its row or, for windows, by its number and first row.
static Error *bad_sample(const Stream *stream, const Source *source, int64_t first, const void *stored, int64_t count) {
    int64_t sample;
    Error *fault = conversion_explain(&stream->conversion, stored, source->array.dtype, count, &sample), *error;
    int64_t row = (first + sample) * rows_per_sample(stream) + stream->spec->offset;
    if (stream->spec->window)
        error = error_input("%s: sample %" PRId64 " (the window from position %" PRId64 ") %s", source->path,
                            first + sample, row, fault->message);
    else
        error = error_input("%s: sample %" PRId64 " %s", source->path, row, fault->message);
    error_free(fault);
    return error;
}

// `first` counts within the file.
static Error *read_run(Stream *stream, Source *source, int64_t first, int64_t count, void *values) {
    int64_t step = rows_per_sample(stream);
    void *stored = conversion_keeps_bytes(&stream->conversion, source->array.dtype) ? values : stream->staging.data;
    TRY(source->access->read(source, first * step + stream->spec->offset, count * step, stored));
    if (conversion_run(&stream->conversion, values, stored, source->array.dtype, count)) return NULL;
    return bad_sample(stream, source, first, stored, count);
}

Error *stream_read(Stream *stream, int64_t base, const int64_t *samples, int64_t count, void *values) {
    assert(stream->staging.data);
    int64_t bytes = delivered_bytes(stream);
    if (!stream->pattern) {
        for (int64_t i = 0; i < count; i++) memcpy((char *)values + i * bytes, stream->staging.data, (size_t)bytes);
        return NULL;
    }
    for (int64_t done = 0, run; done < count; done += run) {
        int index = part_holding(stream->firsts, stream->file_count, base + samples[done]);
        StreamFile *file = &stream->files[index];
        int64_t first = base + samples[done] - stream->firsts[index];
        assert(first >= 0 && first < file->count);
        int64_t stored_bytes = stream->conversion.elements * dtype_size(file->source.array.dtype);
        int64_t longest = min64(min64(count - done, file->count - first), STAGING_BYTES / stored_bytes);
        for (run = 1; run < longest && samples[done + run] == samples[done] + run;) run++;
        TRY(keep_open(stream, index));
        TRY(read_run(stream, &file->source, first, run, (char *)values + done * bytes));
    }
    return NULL;
}

void stream_close(Stream *stream) {
    for (int i = 0; i < stream->slot_count; i++)
        if (stream->open[i]) stream->open[i]->access->close(stream->open[i]);
    pages_release(&stream->staging);
}
