#include "orchestrator/data/stack.h"

#include <inttypes.h>
#include <string.h>

#include "orchestrator/data/cast.h"
#include "orchestrator/data/stream.h"

enum { PIECES_BYTES = 128 << 10 };

static int64_t step_at(const StreamSpec *spec, int index) {
    return spec->steps.count ? (int64_t)spec->steps.items[index] : 0;
}

Reach stack_reach(const StreamSpec *spec) {
    Reach reach = {step_at(spec, 0), step_at(spec, 0)};
    for (int i = 1; i < spec->steps.count; i++)
        reach = (Reach){min64(reach.first, step_at(spec, i)), max64(reach.last, step_at(spec, i))};
    int64_t offset = min64(spec->offset, MAX_ELEMENTS);
    return (Reach){offset + reach.first, offset + reach.last};
}

static StreamFile *file_of_key(const Stream *stream, int file, int key) {
    return &stream->files[(int64_t)key * stream->file_count + file];
}

static Error *check_keys_agree(const Stream *stream, int file) {
    const Source *first = &stream->files[file].source;
    for (int key = 1; key < stack_keys(stream->spec); key++) {
        const Source *source = &file_of_key(stream, file, key)->source;
        if (shape_equal(source->array.shape, first->array.shape)) continue;
        return error_input("%s: \"%s\" is %s, but \"%s\" is %s; the arrays of `key` must have one shape, so give this "
                           "one a stream of its own",
                           source->path, stream->spec->keys.items[key], shape_text(source->array.shape).chars,
                           stream->spec->key, shape_text(first->array.shape).chars);
    }
    return NULL;
}

static DType common_dtype(const Stream *stream) {
    const StreamFile *end = file_of_key(stream, 0, stack_keys(stream->spec));
    DType dtype = source_dtype(&stream->files[0].source);
    for (const StreamFile *file = stream->files; file < end; file++)
        if (source_dtype(&file->source) != dtype) return DTYPE_F64;
    return dtype;
}

static Error *add_axis(Stream *stream, int64_t size) {
    if (stream->shape.rank == MAX_RANK)
        return error_input("%s: a sample would have more than %d axes", stream->pattern, MAX_RANK);
    stream->shape = shape_insert(stream->shape, 0, size);
    return NULL;
}

Error *stack_settle(Stream *stream) {
    const StreamSpec *spec = stream->spec;
    Stack *stack = &stream->stack;
    if (spec->whole && stream->file_count > 1)
        return error_input("%s matches %d files, but `whole` takes one array; name one of them", stream->pattern,
                           stream->file_count);
    for (int file = 0; file < stream->file_count; file++) TRY(check_keys_agree(stream, file));
    stack->dtype = common_dtype(stream);
    stack->piece_rows = spec->whole ? source_rows(&stream->files[0].source) : max64(spec->window, 1);
    if (spec->whole) TRY(add_axis(stream, stack->piece_rows));
    stack->piece_elements = shape_is_valid(stream->shape) ? shape_count(stream->shape) : 0;
    if (spec->stacks_keys) TRY(add_axis(stream, spec->keys.count));
    return spec->steps.count ? add_axis(stream, spec->steps.count) : NULL;
}

// Writes them `stride` bytes apart.
static Error *read_and_spread(Stream *stream, StreamFile *file, int64_t row, int64_t count, char *to, int64_t stride) {
    const Stack *stack = &stream->stack;
    DType dtype = source_dtype(&file->source);
    int64_t bytes = stack->piece_elements * dtype_size(dtype);
    TRY(stream_read_rows(stream, file, row, count * stack->piece_rows, stack->pieces.data));
    for (int64_t i = 0; i < count; i++) {
        const char *piece = (const char *)stack->pieces.data + i * bytes;
        if (dtype == stack->dtype)
            memcpy(to + i * stride, piece, (size_t)bytes);
        else
            cast_to_doubles((double *)(to + i * stride), piece, dtype, stack->piece_elements);
    }
    return NULL;
}

static Error *read_key(Stream *stream, StreamFile *file, int64_t row, int64_t count, char *to) {
    Stack *stack = &stream->stack;
    int keys = stack_keys(stream->spec);
    bool is_contiguous = keys == 1 || count == 1;
    if (is_contiguous && source_dtype(&file->source) == stack->dtype)
        return stream_read_rows(stream, file, row, count * stack->piece_rows, to);
    int64_t widest = stack->piece_elements * (int64_t)sizeof(double), block = max64(PIECES_BYTES / widest, 1);
    int64_t stride = keys * stack->piece_elements * dtype_size(stack->dtype);
    if (!stack->pieces.data) TRY(pages_reserve(&stack->pieces, (size_t)(block * widest)));
    for (int64_t done = 0; done < count; done += block)
        TRY(read_and_spread(stream, file, row + done * stack->piece_rows, min64(block, count - done),
                            to + done * stride, stride));
    return NULL;
}

Error *stack_read_pieces(Stream *stream, int file, int64_t row, int64_t count, void *stored) {
    int64_t bytes = stream->stack.piece_elements * dtype_size(stream->stack.dtype);
    for (int key = 0; key < stack_keys(stream->spec); key++) {
        StreamFile *array = file_of_key(stream, file, key);
        Error *error = read_key(stream, array, row, count, (char *)stored + key * bytes);
        if (error) return error_first(stamps_check(&array->source.stamps), error); // a change would be the real cause
        watch_note_read(&stream->watch, &array->source.stamps);
    }
    return NULL;
}

typedef struct RowPlace {
    int file;
    int64_t row;
} RowPlace;

static RowPlace locate(const Stream *stream, int64_t sample, int step) {
    const StreamSpec *spec = stream->spec;
    if (spec->whole) return (RowPlace){0};
    int64_t index = stream->runs_on ? sample + spec->offset + step_at(spec, step) : sample;
    int file = part_holding(stream->firsts, stream->file_count, index);
    return (RowPlace){file, index - stream->firsts[file] + (stream->runs_on ? 0 : spec->offset)};
}

static int64_t step_bytes(const Stream *stream) {
    return stack_keys(stream->spec) * stream->stack.piece_elements * dtype_size(stream->stack.dtype);
}

// Steps that follow each other in one file are read at once.
static Error *gather(Stream *stream, int64_t sample, char *stored) {
    const StreamSpec *spec = stream->spec;
    int steps = max_int(spec->steps.count, 1), step = 0;
    while (step < steps) {
        RowPlace place = locate(stream, sample, step);
        int64_t longest = min64(steps - step, source_rows(&stream->files[place.file].source) - place.row);
        int run = 1;
        while (run < longest && step_at(spec, step + run) == step_at(spec, step) + run) run++;
        TRY(stack_read_pieces(stream, place.file, place.row, run, stored + step * step_bytes(stream)));
        step += run;
    }
    return NULL;
}

// Names the row and the array that the user would look up. Scaling follows the order after `transpose`, so the fault
// is found in that order, and traced back.
static Error *bad_sample(const Stream *stream, int64_t sample, const void *stored) {
    int64_t element = conversion_first_fault(&stream->conversion, stored, stream->stack.dtype, 1), origin = 0, unused;
    Shape shape = stream_shape(stream);
    for (int64_t axis = shape.rank - 1; axis >= 0; axis--) {
        origin += element % shape.dims[axis] * shape_span(stream->shape, stream->order.axes[axis] + 1, shape.rank);
        element /= shape.dims[axis];
    }
    int piece = (int)(origin / stream->stack.piece_elements), keys = stack_keys(stream->spec);
    RowPlace place = locate(stream, sample, piece / keys);
    StreamFile *file = file_of_key(stream, place.file, piece % keys);
    TRY(stamps_check(&file->source.stamps));
    Text name = {0};
    if (stream->spec->stacks_keys) text_add(&name, " of \"%s\"", stream->spec->keys.items[piece % keys]);
    Error *fault = conversion_explain(&stream->conversion, stored, stream->stack.dtype, 1, &unused);
    Error *error = stream->spec->whole
                       ? error_input("%s: the array%s %s", file->source.path, text_chars(&name), fault->message)
                       : error_input("%s: row %" PRId64 "%s is in a sample that %s", file->source.path, place.row,
                                     text_chars(&name), fault->message);
    error_free(fault);
    text_free(&name);
    return error;
}

static Error *build_sample(Stream *stream, const Conversion *conversion, int64_t sample, void *values) {
    DType dtype = stream->stack.dtype;
    void *stored = conversion_keeps_bytes(conversion, dtype) ? values : stream->staging.data;
    void *unordered = stream->unordered.data;
    TRY(gather(stream, sample, unordered ? unordered : stored));
    if (unordered) axes_reorder(stored, unordered, dtype, stream->shape, stream->order, 1);
    return conversion_run(conversion, values, stored, dtype, 1) ? NULL : bad_sample(stream, sample, stored);
}

Error *stack_read_sample(Stream *stream, int64_t sample, void *values) {
    if (!stream->spec->whole) return build_sample(stream, &stream->conversion, sample, values);
    Pages *finished = &stream->stack.finished;
    size_t bytes = (size_t)(stream->conversion.elements * dtype_size(stream->conversion.format.dtype));
    if (finished->data) {
        memcpy(values, finished->data, bytes);
        return NULL;
    }
    Conversion exact = stream->conversion;
    exact.scales_in_float32 = false; // the first read may be for a hash, and all later ones are copies of it
    TRY(build_sample(stream, &exact, 0, values));
    TRY(pages_reserve(finished, bytes));
    memcpy(finished->data, values, bytes);
    return NULL;
}

void stack_close(Stack *stack) {
    pages_release(&stack->pieces);
    pages_release(&stack->finished);
}
