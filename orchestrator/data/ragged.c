#include "orchestrator/data/ragged.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

const StreamSpec *ragged_lengths_spec(Arena *arena, const StreamSpec *spec) {
    StreamSpec *lengths = ARENA_NEW(arena, StreamSpec, 1);
    *lengths = (StreamSpec){.name = spec->name, .key = spec->lengths};
    memcpy(lengths->files, spec->files, sizeof spec->files);
    LIST_PUSH(arena, lengths->keys, spec->lengths);
    return lengths;
}

// Leaves sample i's length in entry i + 1.
static Error *read_lengths(Stream *lengths, Arena *arena, int64_t samples, int64_t *entries) {
    enum { CHUNK = 4096 };
    if (shape_count(lengths->shape) != 1)
        return error_input(
            "%s: `lengths` must name an array with one number for each sample, and \"%s\" has %s for each",
            lengths->pattern, lengths->spec->key, shape_text(lengths->shape).chars);
    TRY(stream_bind(lengths, arena, &(SampleFormat){.dtype = DTYPE_I64}));
    int64_t numbers[CHUNK];
    for (int64_t i = 0; i < CHUNK; i++) numbers[i] = i;
    for (int64_t first = 0; first < samples; first += CHUNK)
        TRY(stream_read(lengths, first, numbers, min64(CHUNK, samples - first), entries + 1 + first));
    return NULL;
}

// Turns one file's lengths into starts. Each file must account for its own rows.
static Error *add_up_file(const Ragged *ragged, const Stream *lengths, int index) {
    int64_t *starts = (int64_t *)ragged->starts.data + lengths->firsts[index];
    const StreamFile *file = &ragged->rows.files[index];
    for (int64_t i = 0; i < lengths->files[index].count; i++) {
        if (starts[i + 1] < 0 || starts[i + 1] > file->count)
            return error_input("%s: \"%s\" gives sample %" PRId64 " a length of %" PRId64 ", and there are %" PRId64
                               " rows in all",
                               file->source.path, ragged->spec->lengths, i, starts[i + 1], file->count);
        starts[i + 1] = min64(starts[i + 1] + starts[i], MAX_ELEMENTS);
    }
    int64_t sum = starts[lengths->files[index].count] - starts[0];
    if (sum == file->count) return NULL;
    return error_input("%s: the lengths in \"%s\" add up to %" PRId64 ", but the stream's array has %" PRId64
                       " rows; it must hold the samples end to end with "
                       "no padding, and `lengths` their sizes, not where they start",
                       file->source.path, ragged->spec->lengths, sum, file->count);
}

Error *ragged_open(Ragged *ragged, Stream *lengths, int most_open, SourceContext context) {
    int64_t samples = stream_number(lengths);
    TRY(pages_reserve(&ragged->starts, (size_t)(samples + 1) * sizeof(int64_t)));
    TRY(read_lengths(lengths, context.arena, samples, ragged->starts.data));
    TRY(stream_open(&ragged->rows, lengths->pattern, most_open, context));
    stream_number(&ragged->rows);
    if (ragged->rows.file_count != lengths->file_count)
        return error_failure("the files of %s changed while they were being opened", lengths->pattern);
    for (int i = 0; i < lengths->file_count; i++) TRY(add_up_file(ragged, lengths, i));
    return NULL;
}

void ragged_close(Ragged *ragged) {
    stream_close(&ragged->rows);
    pages_release(&ragged->starts);
    pages_release(&ragged->numbers);
    pages_release(&ragged->filling);
}

static Error *prepare_padding(Ragged *ragged, const SampleFormat *format) {
    double pad = ragged->spec->pad;
    if (format->dtype != DTYPE_F32 && (pad < -0x1p53 || pad > 0x1p53 || pad != (double)(int64_t)pad))
        return error_input("`pad` is %g, but the stream is read as whole numbers", pad);
    for (int64_t i = 0; i < shape_count(format->shape); i++)
        dtype_convert((char *)ragged->filling.data + i * dtype_size(format->dtype), format->dtype, &pad, DTYPE_F64, 1);
    return NULL;
}

// Positions count the rows.
static Error *prepare_like(Ragged *ragged, Arena *arena, const SampleFormat *format) {
    const StreamSpec *spec = ragged->spec;
    int64_t elements = shape_count(format->shape), row_elements = elements / format->rows, sample = 0;
    double *stored = allocate((size_t)elements, sizeof *stored);
    for (int64_t i = 0; i < elements; i++) {
        int64_t row = i / row_elements;
        stored[i] = spec->fill == FILL_POSITIONS ? (double)row : spec->fill == FILL_MASK ? 1 : spec->fill_number;
    }
    Conversion conversion = conversion_new(arena, spec, format);
    Error *error = NULL;
    if (!conversion_run(&conversion, ragged->filling.data, stored, DTYPE_F64, 1))
        error = conversion_explain(&conversion, stored, DTYPE_F64, 1, &sample);
    free(stored);
    return error;
}

Error *ragged_bind(Ragged *ragged, Arena *arena, const SampleFormat *format) {
    int64_t elements = shape_count(format->shape);
    ragged->bound_rows = format->rows;
    ragged->row_bytes = elements / format->rows * dtype_size(format->dtype);
    pages_release(&ragged->filling);
    pages_release(&ragged->numbers);
    TRY(pages_reserve(&ragged->filling, (size_t)(format->rows * ragged->row_bytes)));
    if (ragged->spec->like) return prepare_like(ragged, arena, format);

    TRY(pages_reserve(&ragged->numbers, (size_t)format->rows * sizeof(int64_t)));
    for (int64_t i = 0; i < format->rows; i++) ((int64_t *)ragged->numbers.data)[i] = i;
    SampleFormat row = *format;
    row.shape = ragged_row_shape(format);
    row.declared = (Shape){0};
    TRY(stream_bind(&ragged->rows, arena, &row));
    return prepare_padding(ragged, format);
}

Error *ragged_read(Ragged *ragged, const Ragged *sized, int64_t sample, int64_t rows, void *values) {
    int64_t length = ragged_length(sized, sample);
    assert(length <= rows && rows <= ragged->bound_rows);
    char *padding = (char *)values + length * ragged->row_bytes;
    size_t padding_bytes = (size_t)((rows - length) * ragged->row_bytes);
    if (ragged->spec->like) {
        memcpy(values, ragged->filling.data, (size_t)(rows * ragged->row_bytes));
        if (ragged->spec->fill == FILL_MASK) memset(padding, 0, padding_bytes);
        return NULL;
    }
    memcpy(padding, ragged->filling.data, padding_bytes);
    Error *error = stream_read(&ragged->rows, ((const int64_t *)ragged->starts.data)[sample], ragged->numbers.data,
                               length, values);
    return error_wrap(error, "in sample %" PRId64 ", whose rows count as samples here", sample);
}
