#include "orchestrator/data/stream.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "base/paths.h"
#include "orchestrator/data/conventions.h"
#include "orchestrator/data/csv_marks.h"

// Small enough that samples are still in the cache when they are converted.
enum { STAGING_BYTES = 128 << 10 };
#define MAX_SAMPLE_ELEMENTS ((int64_t)1 << 31)

static int64_t rows_per_sample(const Stream *stream) { return max64(stream->spec->window, 1); }

static int64_t offset_in_file(const Stream *stream) { return stream->runs_on ? 0 : stream->spec->offset; }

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
    stream->dtype = conventions_pack(leader->conventions) ? DTYPE_F64 : leader->array.dtype;
    stream->shape = source_row_shape(leader);
    if (stream->spec->window) stream->shape = shape_insert(stream->shape, 0, stream->spec->window);
    TRY(stack_settle(stream));
    if (shape_is_valid(stream->shape) && shape_count(stream->shape) &&
        shape_count(stream->shape) <= MAX_SAMPLE_ELEMENTS)
        return NULL;
    return error_input("%s has samples of shape %s; a sample must have from 1 to %" PRId64 " elements", leader->path,
                       shape_text(stream->shape).chars, MAX_SAMPLE_ELEMENTS);
}

static Error *settle_order(Stream *stream) {
    int listed = stream->spec->transpose.count;
    if (listed && listed != stream->shape.rank)
        return error_input("%s has samples of shape %s, but `transpose` lists %d axes; list the %" PRId64
                           " of one sample, from 0, without the axis that counts the samples",
                           stream->pattern, shape_text(stream->shape).chars, listed, stream->shape.rank);
    stream->order = axes_of_stream(stream->spec);
    return NULL;
}

// Gives a slot to each file that must be opened. Where they have to share slots, nearly every shuffled sample opens
// its file anew, so those for which that is slow are copied if they fit.
static Error *assign_slots(Stream *stream, int most_open, const SourceContext *context) {
    int opened = 0;
    const StreamFile *end = stream->files + (int64_t)stream->file_count * stack_keys(stream->spec);
    for (StreamFile *file = stream->files; file < end; file++) {
        if (!file->source.access->open) continue;
        most_open = min_int(most_open, file->source.most_open);
        if (opened >= most_open && file->source.is_slow_to_open)
            TRY(source_flatten_if_small(&file->source, context->scratch));
        if (file->source.access->open) file->slot = opened++;
    }
    stream->slot_count = min_int(opened, most_open);
    stream->open = ARENA_NEW(context->arena, Source *, stream->slot_count);
    return NULL;
}

static Error *describe_files(Stream *stream, StreamFile *files, const Strings *paths, const SourceContext *context) {
    for (int i = 0; i < paths->count; i++) {
        StreamFile *file = &files[i];
        TRY(source_describe(&file->source, paths->items[i], context));
        if (stream->spec->missing) conventions_allow_missing(&file->source, context->arena);
        file->whole = source_rows(&file->source) / rows_per_sample(stream);
        file->count = max64(source_rows(&file->source) - stream->spec->offset, 0) / rows_per_sample(stream);
    }
    return NULL;
}

// A format's reader knows of one key, so each of a list gets a spec of its own.
static Error *describe_keys(Stream *stream, const Strings *paths, SourceContext context) {
    for (int key = 0; key < stack_keys(stream->spec); key++) {
        StreamSpec *spec = arena_copy(context.arena, stream->spec, sizeof *spec);
        if (spec->stacks_keys) spec->key = spec->keys.items[key];
        context.spec = spec;
        TRY(describe_files(stream, stream->files + (int64_t)key * paths->count, paths, &context));
    }
    return NULL;
}

Error *stream_open(Stream *stream, const char *pattern, int most_open, SourceContext context) {
    Strings paths = {0};
    SiblingTables tables = {0};
    *stream = (Stream){.spec = context.spec, .pattern = pattern};
    context.warnings = &stream->warnings;
    context.tables = &tables;
    TRY(paths_matching(context.arena, pattern, &paths));
    stream->files = ARENA_NEW(context.arena, StreamFile, (int64_t)paths.count * stack_keys(stream->spec));
    stream->firsts = ARENA_NEW(context.arena, int64_t, paths.count);
    stream->file_count = paths.count;
    TRY(describe_keys(stream, &paths, context));
    TRY(settle_shape(stream));
    TRY(settle_order(stream));
    return assign_slots(stream, most_open, &context);
}

int64_t stream_rows(const Stream *stream) {
    int64_t rows = 0;
    for (int i = 0; i < stream->file_count; i++) rows += source_rows(&stream->files[i].source);
    return rows;
}

void stream_run_on(Stream *stream) {
    stream->runs_on = true;
    for (int i = 0; i < stream->file_count; i++) stream->files[i].count = stream->files[i].whole;
}

int64_t stream_number(Stream *stream) {
    int64_t total = 0;
    for (int i = 0; i < stream->file_count; i++) {
        stream->firsts[i] = total;
        total += stream->files[i].count;
    }
    return stream->runs_on ? max64(total - stack_reach(stream->spec).last, 0) : total;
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

// How to say that the samples need another `transpose` to line up with `wanted`. Empty where they do not.
static const char *order_advice(const Stream *stream, Arena *arena, Shape wanted) {
    AxisOrder order;
    if (axes_line_up(stream_shape(stream), wanted) || !axes_find_order(stream->shape, wanted, &order)) return "";
    if (!axes_move(order)) return "; remove `transpose`";
    return arena_format(arena, "; to reorder their axes, give the stream `transpose = %s;`",
                        axes_text(order, stream->shape.rank).chars);
}

static Error *check_shape(Stream *stream, Arena *arena, const SampleFormat *format) {
    Shape shape = stream_shape(stream), wanted = format->shape;
    Shape declared = format->declared.rank ? format->declared : wanted;
    const char *when = axes_move(stream->order) ? " after `transpose`" : "";
    if (shape_count(shape) != shape_count(wanted))
        return error_input("%s has samples of shape %s%s (%" PRId64 " elements), but the model needs %s (%" PRId64
                           ")%s",
                           stream->pattern, shape_text(shape).chars, when, shape_count(shape), shape_text(wanted).chars,
                           shape_count(wanted), order_advice(stream, arena, declared));
    const char *advice = order_advice(stream, arena, wanted);
    if (*advice)
        warnings_add(
            &stream->warnings, WARNING_PERMUTED_AXES,
            "the stream \"%s\" has samples of shape %s%s, and reshaping them to the model's %s scrambles them%s",
            stream->spec->name, shape_text(shape).chars, when, shape_text(wanted).chars, advice);
    return NULL;
}

Error *stream_bind(Stream *stream, Arena *arena, const SampleFormat *format) {
    if (stream->pattern) TRY(check_shape(stream, arena, format));
    stream->conversion = conversion_new(arena, stream->spec, format);
    pages_release(&stream->staging);
    pages_release(&stream->unordered);
    stack_close(&stream->stack);
    if (!stream->pattern) return prepare_fill(stream);
    size_t bytes = (size_t)max64(STAGING_BYTES, stream->conversion.elements * (int64_t)sizeof(double));
    if (axes_move(stream->order)) TRY(pages_reserve(&stream->unordered, bytes));
    return pages_reserve(&stream->staging, bytes);
}

static Error *keep_open(Stream *stream, StreamFile *file) {
    Source *source = &file->source;
    if (!source->access->open) return NULL;
    Source **slot = &stream->open[file->slot % stream->slot_count];
    if (*slot == source) return NULL;
    if (*slot) (*slot)->access->close(*slot);
    *slot = NULL;
    TRY(source->access->open(source));
    *slot = source;
    return NULL;
}

Error *stream_read_rows(Stream *stream, StreamFile *file, int64_t first, int64_t count, void *rows) {
    TRY(keep_open(stream, file));
    return source_read(&file->source, first, count, rows);
}

// Names a sample as the user would look it up: by its row or, for windows, by its number and first row.
static Error *bad_sample(const Stream *stream, const Source *source, int64_t first, const void *stored, int64_t count) {
    int64_t sample;
    Error *fault = conversion_explain(&stream->conversion, stored, source_dtype(source), count, &sample), *error;
    int64_t row = (first + sample) * rows_per_sample(stream) + offset_in_file(stream);
    if (stream->spec->window)
        error = error_input("%s: sample %" PRId64 " (the window from position %" PRId64 ") %s", source->path,
                            first + sample, row, fault->message);
    else
        error = error_input("%s: sample %" PRId64 " %s", source->path, row, fault->message);
    error_free(fault);
    return error;
}

// `first` counts within the file.
static Error *read_run(Stream *stream, StreamFile *file, int64_t first, int64_t count, void *values) {
    Source *source = &file->source;
    DType dtype = source_dtype(source);
    int64_t step = rows_per_sample(stream);
    void *stored = conversion_keeps_bytes(&stream->conversion, dtype) ? values : stream->staging.data;
    void *unordered = stream->unordered.data;
    TRY(stream_read_rows(stream, file, first * step + offset_in_file(stream), count * step,
                         unordered ? unordered : stored));
    if (unordered) axes_reorder(stored, unordered, dtype, stream->shape, stream->order, count);
    if (conversion_run(&stream->conversion, values, stored, dtype, count)) return NULL;
    return bad_sample(stream, source, first, stored, count);
}

Error *stream_read(Stream *stream, int64_t base, const int64_t *samples, int64_t count, void *values) {
    assert(stream->staging.data);
    int64_t bytes = delivered_bytes(stream);
    if (!stream->pattern) {
        for (int64_t i = 0; i < count; i++) memcpy((char *)values + i * bytes, stream->staging.data, (size_t)bytes);
        return NULL;
    }
    if (stack_is_needed(stream->spec)) {
        for (int64_t i = 0; i < count; i++)
            TRY(stack_read_sample(stream, base + samples[i], (char *)values + i * bytes));
        return watch_check_if_due(&stream->watch);
    }
    if (stream->runs_on) base += stream->spec->offset;
    for (int64_t done = 0, run; done < count; done += run) {
        int index = part_holding(stream->firsts, stream->file_count, base + samples[done]);
        StreamFile *file = &stream->files[index];
        int64_t first = base + samples[done] - stream->firsts[index];
        assert(first >= 0 && first < file->count);
        int64_t stored_bytes = stream->conversion.elements * dtype_size(source_dtype(&file->source));
        int64_t longest = min64(min64(count - done, file->count - first), STAGING_BYTES / stored_bytes);
        for (run = 1; run < longest && samples[done + run] == samples[done] + run;) run++;
        Error *error = read_run(stream, file, first, run, (char *)values + done * bytes);
        if (error) return error_first(stamps_check(&file->source.stamps), error); // a change would be the real cause
        watch_note_read(&stream->watch, &file->source.stamps);
    }
    return watch_check_if_due(&stream->watch);
}

void stream_close(Stream *stream) {
    for (int i = 0; i < stream->slot_count; i++)
        if (stream->open[i]) stream->open[i]->access->close(stream->open[i]);
    pages_release(&stream->staging);
    pages_release(&stream->unordered);
    stack_close(&stream->stack);
    warnings_free(&stream->warnings);
}
