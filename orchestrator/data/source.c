#include "orchestrator/data/source.h"

#include <limits.h>

#include "orchestrator/data/band_cache.h"
#include "orchestrator/data/conventions.h"
#include "orchestrator/data/formats.h"
#include "orchestrator/data/image_source.h"

static Error *open_in_place(Source *source) { return input_open(&source->file, source->path); }
static void close_in_place(Source *source) { input_close(&source->file); }

static Error *read_flat(Source *source, int64_t first, int64_t count, void *rows) {
    return npy_read_rows(&source->file, 0, &source->array, first, count, rows);
}

const Access access_in_place = {.open = open_in_place, .read = read_flat, .close = close_in_place};
const Access access_scratch = {.read = read_flat};

static Error *append_rows(Source *source, Scratch *scratch) {
    enum { BLOCK_BYTES = 32 << 20 };
    int64_t row_bytes = source_row_bytes(source), rows = source_rows(source);
    int64_t block = band_cache_block_rows(source, BLOCK_BYTES);
    Pages buffer;
    TRY(pages_reserve(&buffer, (size_t)(block * row_bytes)));
    Error *error = NULL;
    for (int64_t first = 0; first < rows && !error; first += block) {
        int64_t count = min64(block, rows - first);
        error = source->access->read(source, first, count, buffer.data);
        if (!error) error = error_wrap(scratch_append(scratch, buffer.data, count * row_bytes), "%s", source->path);
    }
    pages_release(&buffer);
    return error;
}

// A copy needs no watching, once it is known to be of one version of the file.
static Error *stop_watching(Source *source) {
    Error *error = stamps_check(&source->stamps);
    source->stamps = (Stamps){0};
    return error;
}

// One pass in order saves every epoch the slow reads.
Error *source_flatten_if_small(Source *source, Scratch *scratch) {
    enum { MOST_COPIED_BYTES = 1 << 30 }; // more would delay the start
    int64_t budget = 0;
    TRY(band_cache_budget(&budget));
    int64_t start = scratch->file.size, bytes = source_rows(source) * source_row_bytes(source);
    if (!bytes || start + bytes > min64(budget, MOST_COPIED_BYTES)) return NULL;
    const Access *access = source->access;
    if (access->open) TRY(access->open(source));
    Error *error = append_rows(source, scratch);
    if (access->close) access->close(source);
    source->array = (NpyHeader){.dtype = source->array.dtype, .shape = source->array.shape, .data_offset = start};
    source->access = &access_scratch;
    source->cache = NULL;
    source->file = scratch->file;
    return error_first(stop_watching(source), error);
}

static Error *describe_file(Source *source, const SourceContext *context) {
    TRY(stamps_add(&source->stamps, context->arena, source->path, &context->allowance->hashes));
    TRY(input_open(&source->file, source->path));
    Error *error = describe_any_file(source, context);
    input_close(&source->file);
    return error;
}

Error *source_describe(Source *source, const char *path, const SourceContext *context) {
    *source = (Source){.path = path, .access = &access_in_place, .most_open = INT_MAX};
    if (context->buffer) return describe_feed_buffer(source, context);
    if (context->spec->image) return describe_image_folder(source, context);
    struct stat status;
    bool is_folder = !stat(path, &status) && S_ISDIR(status.st_mode);
    TRY(is_folder ? describe_folder(source, context) : describe_file(source, context));
    if (source->access == &access_scratch) {
        source->file = context->scratch->file;
        TRY(stop_watching(source));
    }
    if (source->array.fortran_order) source->is_slow_to_shuffle = true;
    if (source->band_rows) TRY(band_cache_attach(source, context));
    return source->is_slow_to_shuffle ? source_flatten_if_small(source, context->scratch) : NULL;
}

Error *source_read(Source *source, int64_t first, int64_t count, void *rows) {
    TRY(source->cache ? band_cache_read(source, first, count, rows) : source->access->read(source, first, count, rows));
    return source->conventions ? conventions_apply(source, first, count, rows) : NULL;
}

DType source_dtype(const Source *source) {
    return conventions_give_doubles(source->conventions) ? DTYPE_F64 : source->array.dtype;
}

void source_warn(const SourceContext *context, WarningKind kind, const char *format, ...) {
    if (warnings_have(context->warnings, kind)) return;
    va_list arguments;
    va_start(arguments, format);
    warnings_add(context->warnings, kind, "%s", arena_format_list(context->arena, format, arguments));
    va_end(arguments);
}
