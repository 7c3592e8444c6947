#include "orchestrator/data/formats.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "orchestrator/data/foreign.h"

static Error *describe_npy(Source *source, const SourceContext *context __attribute__((unused))) {
    return npy_read_header(&source->file, 0, source->file.size, &source->array);
}

static Error *describe_tokens(Source *source, const SourceContext *context) {
    DType dtype = context->spec->token_dtype;
    if (source->file.size % dtype_size(dtype))
        return error_input("%s has %" PRId64 " bytes, which is not a whole number of %s tokens; check `dtype`",
                           source->path, source->file.size, dtype_name(dtype));
    source->array = (NpyHeader){.dtype = dtype, .shape = SHAPE(source->file.size / dtype_size(dtype))};
    return NULL;
}

typedef struct Format {
    Describe *describe;
    const char *magic;
    size_t magic_bytes;
    const char *extensions[5];
} Format;

static const Format formats[] = {
    {describe_npy, MAGIC("\x93NUMPY"), {".npy"}},
    {describe_npz, MAGIC("PK\3\4"), {".npz"}},
    {describe_hdf5, MAGIC("\x89HDF\r\n\x1a\n"), {".h5", ".hdf5", ".nc", ".nc4", ".mat"}},
    {describe_idx, MAGIC("\0\0")},
    {describe_idx, MAGIC("\x1f\x8b")},
    {describe_csv, .extensions = {".csv", ".tsv"}},
};

bool starts_with_magic(const FileStart *start, const char *magic, size_t magic_bytes) {
    return magic && magic_bytes <= start->count && !memcmp(start->bytes, magic, magic_bytes);
}

bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(path, '.');
    return extension && dot && !strcasecmp(dot, extension);
}

static const Format *format_by_extension(const char *path) {
    for (int i = 0; i < COUNT_OF(formats); i++)
        for (int j = 0; j < COUNT_OF(formats[i].extensions); j++)
            if (has_extension(path, formats[i].extensions[j])) return &formats[i];
    return NULL;
}

static const Format *format_by_magic(const FileStart *start) {
    for (const Format *format = formats; format < formats + COUNT_OF(formats); format++)
        if (starts_with_magic(start, format->magic, format->magic_bytes)) return format;
    return NULL;
}

static bool is_text(const FileStart *start) {
    for (size_t i = 0; i < start->count; i++) {
        unsigned char byte = (unsigned char)start->bytes[i];
        if (byte < ' ' && byte != '\t' && byte != '\n' && byte != '\r') return false;
    }
    return true;
}

// Tokens may begin with any bytes, so only the name tells an array of them from a raw file.
static Error *recognise_tokens(const char *path, Describe **describe) {
    if (has_extension(path, ".gz")) return error_input("%s: tokens cannot be compressed; unpack it with gunzip", path);
    if (has_extension(path, ".zip")) return error_input("%s: tokens cannot be compressed; unpack it with unzip", path);
    const Format *format = format_by_extension(path);
    *describe = format && format->describe != describe_csv ? format->describe : describe_tokens;
    return NULL;
}

static Error *recognise(const InputFile *file, const StreamSpec *spec, Describe **describe) {
    FileStart start = {.path = file->path, .count = (size_t)min64(file->size, sizeof start.bytes)};
    TRY(input_read(file, 0, (int64_t)start.count, start.bytes));
    const Format *format = format_by_magic(&start), *named = format_by_extension(file->path);
    bool is_table = named ? named->describe == describe_csv : spec->columns.count > 0;
    // A table's first cell may read as any magic number that is text.
    const char *refusal =
        foreign_format(&start, (spec->window && (!named || is_table)) || (is_table && is_text(&start)));
    if (refusal) return error_input("%s %s", file->path, refusal);
    if (spec->window) return recognise_tokens(file->path, describe);
    if (!file->size) return error_input("%s is empty", file->path);
    // IDX's magic number is too short to overrule a name.
    if (!format || (format->describe == describe_idx && (named || is_table))) format = named;
    if (!format && !is_table)
        return error_input("%s is not a .npy, .npz, IDX, HDF5 or NetCDF-4 file, nor a Zarr folder; for a table give "
                           "`columns`, and for "
                           "text or raw tokens give `dtype` and `window`",
                           file->path);
    *describe = format ? format->describe : describe_csv;
    return NULL;
}

static Error *describe_with(Describe *describe, Source *source, const SourceContext *context) {
    if (context->spec->columns.count && describe != describe_csv)
        return error_input("%s is not a CSV or TSV file, so `columns` cannot pick from it; remove that key, or save "
                           "the table as CSV",
                           source->path);
    TRY(describe(source, context));
    if (!source->array.shape.rank)
        return error_input("%s holds a single number, not an array with a row for each sample", source->path);
    return NULL;
}

Error *describe_any_file(Source *source, const SourceContext *context) {
    Describe *describe = describe_npy;
    TRY(recognise(&source->file, context->spec, &describe));
    return describe_with(describe, source, context);
}

Error *describe_folder(Source *source, const SourceContext *context) {
    int length = (int)strlen(source->path);
    while (length > 1 && source->path[length - 1] == '/') length--;
    source->path = arena_format(context->arena, "%.*s", length, source->path);
    return describe_with(describe_zarr, source, context);
}

void list_names(Text *text, const char *const *names, int count) {
    enum { MOST_LISTED = 20 };
    for (int i = 0; i < min_int(count, MOST_LISTED); i++) text_add(text, "%s\"%.80s\"", i ? ", " : "", names[i]);
    if (count > MOST_LISTED) text_add(text, " and %d more", count - MOST_LISTED);
}

static void warn_if_target(const Source *source, const SourceContext *context, const char *only_array) {
    const char *stream = context->spec->name;
    if (!job_has_target(context->job, only_array) || !strcmp(stream, only_array)) return;
    source_warn(context, WARNING_TARGET_AS_INPUT,
                "%s has no array \"%s\", and its only one is named like the target, so the model would be given its "
                "answers; name the input's own file, or if this is meant, give the stream `key = \"%s\";`",
                source->path, stream, only_array);
}

Error *choose_array(const Source *source, const SourceContext *context, const Strings *names, const char **chosen) {
    const StreamSpec *spec = context->spec;
    const char *wanted = spec->key ? spec->key : spec->name;
    if (!names->count) return error_input("%s holds no arrays", source->path);
    bool takes_any = !spec->key && names->count == 1;
    if (takes_any) warn_if_target(source, context, names->items[0]);
    for (int i = 0; i < names->count; i++) {
        *chosen = names->items[i];
        if (takes_any || !strcmp(*chosen, wanted)) return NULL;
    }
    Text held = {0};
    list_names(&held, names->items, names->count);
    Error *error = error_input("%s has no array \"%s\"; set `key` to one of %s", source->path, wanted, held.chars);
    text_free(&held);
    return error;
}
