// The format: the header's length in 8 bytes, the header as JSON, then the values with no gaps.
#include "base/safetensors.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100000000 }; // the format's own limit

static const char metadata_key[] = "__metadata__";
static const char *const type_names[DTYPE_COUNT] = {
    [DTYPE_F32] = "F32", [DTYPE_I64] = "I64", [DTYPE_BOOL] = "BOOL", [DTYPE_F16] = "F16", [DTYPE_BF16] = "BF16",
    [DTYPE_F64] = "F64", [DTYPE_I8] = "I8",   [DTYPE_I16] = "I16",   [DTYPE_I32] = "I32", [DTYPE_U8] = "U8",
    [DTYPE_U16] = "U16", [DTYPE_U32] = "U32", [DTYPE_U64] = "U64",
};

static Error *parse_dtype(const char *name, DType *dtype) {
    for (*dtype = 0; *dtype < DTYPE_COUNT; ++*dtype)
        if (!strcmp(type_names[*dtype], name)) return NULL;
    return error_input("its type \"%s\" is not supported; save it as F32, F16 or BF16", name);
}

static Error *parse_shape(const json_t *dims, Shape *shape) {
    if (!json_is_array(dims)) return error_input("its shape is not a list");
    *shape = (Shape){.rank = (int64_t)json_array_size(dims)};
    if (shape->rank > MAX_RANK)
        return error_input("it has %" PRId64 " dimensions, and at most %d are supported", shape->rank, MAX_RANK);
    for (int i = 0; i < shape->rank; i++) {
        const json_t *dim = json_array_get(dims, (size_t)i);
        if (!json_is_integer(dim)) return error_input("its shape holds something other than whole numbers");
        shape->dims[i] = json_integer_value(dim);
    }
    return shape_is_valid(*shape) ? NULL : error_input("its shape %s is impossible", shape_text(*shape).chars);
}

// Comes with the tensor's offset at the start of the file's values, and moves it to the tensor's own.
static Error *parse_entry(json_t *entry, int64_t file_size, TensorRef *tensor) {
    const char *type;
    json_t *dims;
    json_int_t begin, end;
    json_error_t fault;
    if (json_unpack_ex(entry, &fault, 0, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &dims, "data_offsets", &begin,
                       &end))
        return error_input("its entry in the header is damaged: %s", fault.text);
    TRY(parse_dtype(type, &tensor->dtype));
    TRY(parse_shape(dims, &tensor->shape));
    int64_t bytes = shape_count(tensor->shape) * dtype_size(tensor->dtype), stored = file_size - tensor->offset;
    if (begin < 0 || end < begin || end - begin != bytes)
        return error_input("%s %s takes %" PRId64 " bytes, but its data_offsets are [%lld, %lld]", type,
                           shape_text(tensor->shape).chars, bytes, begin, end);
    if (end > stored)
        return error_input("the file is cut short: it holds %" PRId64 " bytes of values, and %lld are needed; copy or "
                           "download it again",
                           stored, end);
    tensor->offset += begin;
    return NULL;
}

static Error *not_safetensors(const InputFile *file, const char *start) {
    if (!strncmp(start, "version ", LENGTH_BYTES))
        return error_input("%s is a Git LFS pointer, not the weights themselves; run `git lfs pull`", file->path);
    if (!file->size) return error_input("%s is empty, not a safetensors file", file->path);
    return error_input("%s is not a safetensors file; write weights with safetensors' save_file", file->path);
}

static Error *read_header_length(const InputFile *file, int64_t *length) {
    char start[LENGTH_BYTES + 1] = {0};
    TRY(input_read(file, 0, min64(file->size, sizeof start), start));
    memcpy(length, start, LENGTH_BYTES);
    if (start[LENGTH_BYTES] != '{' || *length < 0 || *length > MAX_HEADER_BYTES) return not_safetensors(file, start);
    if (*length > file->size - LENGTH_BYTES)
        return error_input("%s is cut short: it has %" PRId64 " bytes, and its header alone needs %" PRId64
                           "; copy or download it again",
                           file->path, file->size, LENGTH_BYTES + *length);
    return NULL;
}

static Error *read_header(const InputFile *file, int64_t length, json_t **header) {
    Pages text;
    json_error_t fault;
    TRY(pages_reserve(&text, (size_t)length));
    Error *error = input_read(file, LENGTH_BYTES, length, text.data);
    if (!error) *header = json_loadb(text.data, (size_t)length, JSON_REJECT_DUPLICATES, &fault);
    if (!error && !*header) error = error_input("%s: its safetensors header is damaged: %s", file->path, fault.text);
    pages_release(&text);
    return error;
}

static Error *list_entries(Arena *arena, const InputFile *file, NamedTensors *tensors) {
    int64_t length = 0;
    json_t *header = NULL, *entry;
    const char *name;
    Error *error = NULL;
    TRY(read_header_length(file, &length));
    TRY(read_header(file, length, &header));
    json_object_foreach(header, name, entry) {
        if (!strcmp(name, metadata_key)) continue;
        TensorRef tensor = {.path = file->path, .offset = LENGTH_BYTES + length};
        error = error_wrap(parse_entry(entry, file->size, &tensor), "%s: tensor \"%s\"", file->path, name);
        if (error) break;
        LIST_PUSH(arena, *tensors, (NamedTensor){arena_format(arena, "%s", name), tensor});
    }
    json_decref(header);
    return error;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const NamedTensor *)a)->name, ((const NamedTensor *)b)->name);
}

Error *safetensors_list(Arena *arena, const char *path, NamedTensors *tensors) {
    InputFile file;
    *tensors = (NamedTensors){0};
    TRY(input_open(&file, arena_format(arena, "%s", path)));
    Error *error = list_entries(arena, &file, tensors);
    input_close(&file);
    if (!error && tensors->count) qsort(tensors->items, (size_t)tensors->count, sizeof *tensors->items, by_name);
    return error;
}

static Error *add_entry(json_t *header, const NamedTensor *named, int64_t *offset) {
    const TensorRef *tensor = &named->tensor;
    if (json_object_get(header, named->name)) return error_input("the name \"%s\" is taken; rename it", named->name);
    json_t *dims = json_array();
    for (int i = 0; i < tensor->shape.rank; i++) json_array_append_new(dims, json_integer(tensor->shape.dims[i]));
    json_int_t begin = *offset, end = *offset += shape_count(tensor->shape) * dtype_size(tensor->dtype);
    json_t *entry =
        json_pack("{s:s, s:o, s:[II]}", "dtype", type_names[tensor->dtype], "shape", dims, "data_offsets", begin, end);
    if (json_object_set_new(header, named->name, entry))
        return error_input("the name \"%s\" is not UTF-8; rename it", named->name);
    return NULL;
}

// Spaces after the JSON put the values on a multiple of 8 bytes, for readers that map the file.
static Error *write_padded(OutputFile *file, const json_t *header) {
    size_t length = json_dumpb(header, NULL, 0, JSON_COMPACT);
    int64_t padded = round_up((int64_t)length, LENGTH_BYTES);
    char *bytes = allocate((size_t)(LENGTH_BYTES + padded), 1);
    memcpy(bytes, &padded, LENGTH_BYTES);
    memset(bytes + LENGTH_BYTES, ' ', (size_t)padded);
    json_dumpb(header, bytes + LENGTH_BYTES, length, JSON_COMPACT);
    Error *error = output_write(file, bytes, LENGTH_BYTES + padded);
    free(bytes);
    return error;
}

Error *safetensors_write_header(OutputFile *file, const NamedTensor *tensors, int count) {
    // Hugging Face's from_pretrained refuses a file that does not name a format.
    json_t *header = json_pack("{s:{s:s}}", metadata_key, "format", "pt");
    int64_t offset = 0;
    Error *error = NULL;
    for (int i = 0; i < count && !error; i++)
        error = error_wrap(add_entry(header, &tensors[i], &offset), "cannot write a tensor to %s", file->path);
    if (!error) error = write_padded(file, header);
    json_decref(header);
    return error;
}
