#include "orchestrator/data/source.h"

#include "orchestrator/data/formats.h"

static Error *open_in_place(Source *source) { return input_open(&source->file, source->path); }
static void close_in_place(Source *source) { input_close(&source->file); }
Error *source_open_nothing(Source *source __attribute__((unused))) { return NULL; }
void source_close_nothing(Source *source __attribute__((unused))) {}

static Error *read_flat(Source *source, int64_t first, int64_t count, void *rows) {
    return npy_read_rows(&source->file, 0, &source->array, first, count, rows);
}

static const Access access_in_place = {open_in_place, read_flat, close_in_place, .most_open = 64};
const Access access_scratch = {source_open_nothing, read_flat, source_close_nothing, .most_open = 64};

static Error *append_rows(Source *source, Scratch *scratch) {
    enum { BLOCK_BYTES = 32 << 20 };
    int64_t row_bytes = source_row_bytes(source), rows = source_rows(source);
    int64_t block = min64(max64(BLOCK_BYTES / row_bytes, 1), rows);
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

// One pass in order, into a flat copy, saves every epoch the slow reads. Large arrays stay where they are.
static Error *flatten_if_small(Source *source, Scratch *scratch) {
    enum { COPY_BUDGET_BYTES = 1 << 30 };
    int64_t start = scratch->file.size, bytes = source_rows(source) * source_row_bytes(source);
    if (!bytes || start + bytes > COPY_BUDGET_BYTES) return NULL;
    TRY(source->access->open(source));
    Error *error = append_rows(source, scratch);
    source->access->close(source);
    source->array = (NpyHeader){.dtype = source->array.dtype, .shape = source->array.shape, .data_offset = start};
    source->access = &access_scratch;
    source->file = scratch->file;
    return error;
}

Error *source_describe(Source *source, const char *path, const SourceContext *context) {
    *source = (Source){.path = path, .access = &access_in_place};
    if (context->shelf) return describe_shelf(source, context);
    TRY(input_open(&source->file, path));
    Error *error = describe_any_file(source, context);
    input_close(&source->file);
    TRY(error);
    if (source->access == &access_scratch) source->file = context->scratch->file;
    if (source->array.fortran_order) source->is_slow_to_shuffle = true;
    return source->is_slow_to_shuffle ? flatten_if_small(source, context->scratch) : NULL;
}
