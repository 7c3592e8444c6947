// What a Zarr array's .zarray (version 2) or zarr.json (version 3) says of how it is stored.
#include <inttypes.h>
#include <string.h>

#include "base/npy_format.h"
#include "orchestrator/data/zarr_parts.h"

enum { MOST_CHUNK_BYTES = 1 << 30, MOST_CHUNKS_IN_SHARD = 1 << 24, MOST_CHUNKS_IN_ROW = 1 << 20 };

static Error *wrong(const char *field, const json_t *value, const char *wanted) {
    Arena arena = {0};
    Error *error = error_input("%s is %s, but tutti reads only %s", field, zarr_json_quote(&arena, value), wanted);
    arena_free(&arena);
    return error;
}

static bool is_text(const json_t *value, const char *text) { return !strcmp(zarr_json_text(value), text); }

// An absent field has the first meaning.
static Error *read_choice(const json_t *object, const char *field, const char *first, const char *second,
                          bool *is_second) {
    const json_t *value = json_object_get(object, field);
    *is_second = is_text(value, second);
    if (!value || json_is_null(value) || *is_second || is_text(value, first)) return NULL;
    Text wanted = {0};
    text_add(&wanted, "\"%s\" or \"%s\"", first, second);
    Error *error = wrong(field, value, wanted.chars);
    text_free(&wanted);
    return error;
}

static Error *read_shape(const json_t *object, const char *field, Shape *shape) {
    const json_t *list = json_object_get(object, field);
    *shape = (Shape){.rank = (int64_t)json_array_size(list)};
    for (int axis = 0; axis < min64(shape->rank, MAX_RANK); axis++) {
        const json_t *size = json_array_get(list, (size_t)axis);
        shape->dims[axis] = json_is_integer(size) ? json_integer_value(size) : -1;
    }
    if (json_is_array(list) && shape_is_valid(*shape)) return NULL;
    return wrong(field, list, "a list of sizes, within the limits of 8 axes and 2^48 elements");
}

static Error *read_chunk_shape(const json_t *object, const char *field, int64_t rank, Shape *chunk) {
    TRY(read_shape(object, field, chunk));
    if (chunk->rank == rank && shape_count(*chunk)) return NULL;
    return wrong(field, json_object_get(object, field), "a size above 0 for each axis of the array");
}

static Error *wrong_type(const char *field, const json_t *value) {
    return wrong(field, value, "plain numbers: booleans, integers and floats");
}

static Error *read_numpy_type(const json_t *value, ZarrLayout *layout) {
    const char *text = zarr_json_text(value);
    if (!*text || !strchr("<>|", *text)) return wrong_type("dtype", value);
    layout->is_big_endian = *text == '>';
    for (layout->dtype = 0; layout->dtype < DTYPE_COUNT; layout->dtype++) {
        const char *code = npy_type_code(layout->dtype);
        if (code && !strcmp(text + 1, code)) return NULL;
    }
    return wrong_type("dtype", value);
}

static Error *add_numcodec(ZarrLayout *layout, const char *field, const json_t *codec) {
    const char *name = zarr_json_text(json_object_get(codec, "id"));
    return *name ? zarr_add_codec(&layout->codecs, name, codec) : wrong(field, codec, "an object with an \"id\"");
}

static Error *read_version_2(const json_t *metadata, ZarrLayout *layout) {
    TRY(read_numpy_type(json_object_get(metadata, "dtype"), layout));
    int64_t rank = layout->shape.rank;
    TRY(read_chunk_shape(metadata, "chunks", rank, &layout->chunk));
    bool is_fortran, is_nested;
    TRY(read_choice(metadata, "order", "C", "F", &is_fortran));
    if (is_fortran)
        for (int i = 0; i < rank; i++) layout->order.axes[i] = (int)rank - 1 - i;
    TRY(read_choice(metadata, "dimension_separator", ".", "/", &is_nested));
    layout->separator = is_nested ? '/' : '.';
    const json_t *filters = json_object_get(metadata, "filters"), *compressor = json_object_get(metadata, "compressor");
    if (filters && !json_is_null(filters) && !json_is_array(filters)) return wrong("filters", filters, "a list");
    for (size_t i = 0; i < json_array_size(filters); i++)
        TRY(add_numcodec(layout, "a filter", json_array_get(filters, i)));
    return json_is_null(compressor) ? NULL : add_numcodec(layout, "compressor", compressor);
}

// Version 3 writes each choice as {"name": ..., "configuration": ...}, or as the name alone.
static const char *name_of(const json_t *choice) {
    return zarr_json_text(json_is_object(choice) ? json_object_get(choice, "name") : choice);
}
static bool is_named(const json_t *choice, const char *name) { return !strcmp(name_of(choice), name); }
static const json_t *configuration_of(const json_t *choice) { return json_object_get(choice, "configuration"); }

static Error *read_transpose(const json_t *codec, ZarrLayout *layout) {
    const json_t *order = json_object_get(configuration_of(codec), "order");
    int64_t rank = layout->shape.rank;
    AxisOrder before = layout->order;
    bool is_taken[MAX_RANK] = {false}, is_valid = json_is_array(order) && (int64_t)json_array_size(order) == rank;
    for (int i = 0; i < rank && is_valid; i++) {
        const json_t *entry = json_array_get(order, (size_t)i);
        int64_t axis = json_is_integer(entry) ? json_integer_value(entry) : -1;
        is_valid = axis >= 0 && axis < rank && !is_taken[axis];
        if (!is_valid) break;
        is_taken[axis] = true;
        layout->order.axes[i] = before.axes[axis];
    }
    return is_valid ? NULL : wrong("the order of \"transpose\"", order, "a list that has each axis once");
}

static Error *read_index_codecs(const json_t *codecs, ZarrLayout *layout) {
    const json_t *first = json_array_get(codecs, 0);
    size_t count = json_array_size(codecs);
    layout->index.has_checksum = count == 2 && is_named(json_array_get(codecs, 1), "crc32c");
    if (!is_named(first, "bytes") || (count > 1 && !layout->index.has_checksum))
        return wrong("index_codecs", codecs, "\"bytes\", with or without one \"crc32c\"");
    return read_choice(configuration_of(first), "endian", "little", "big", &layout->index.is_big_endian);
}

static Error *read_codecs(const json_t *codecs, ZarrLayout *layout);

// What was a chunk so far becomes a shard. The codec sees it after any "transpose" that came before.
static Error *read_sharding(const json_t *configuration, ZarrLayout *layout) {
    if (layout->is_sharded) return error_input("tutti lacks \"sharding_indexed\" inside a shard; use one level");
    layout->is_sharded = true;
    layout->index.order = layout->order;
    Shape inner;
    TRY(read_chunk_shape(configuration, "chunk_shape", layout->shape.rank, &inner));
    for (int i = 0; i < inner.rank; i++) {
        int axis = layout->order.axes[i];
        if (layout->chunk.dims[axis] % inner.dims[i])
            return error_input("chunks of shape %s do not divide their shard", shape_text(inner).chars);
        layout->chunks_per_file.dims[axis] = layout->chunk.dims[axis] / inner.dims[i];
        layout->chunk.dims[axis] = inner.dims[i];
    }
    TRY(read_choice(configuration, "index_location", "end", "start", &layout->index.is_first));
    TRY(read_index_codecs(json_object_get(configuration, "index_codecs"), layout));
    return read_codecs(json_object_get(configuration, "codecs"), layout);
}

// First come codecs of arrays, then one that makes bytes of the array, then codecs of bytes.
static Error *read_codecs(const json_t *codecs, ZarrLayout *layout) {
    bool has_bytes = false;
    for (size_t i = 0; i < json_array_size(codecs); i++) {
        const json_t *codec = json_array_get(codecs, i), *next = json_array_get(codecs, i + 1);
        if (!has_bytes && is_named(codec, "sharding_indexed")) {
            if (!next) return read_sharding(configuration_of(codec), layout);
            return error_input("tutti lacks \"%.80s\" over a whole shard; put it among the shard's own codecs",
                               name_of(next));
        }
        if (!has_bytes && is_named(codec, "transpose")) {
            TRY(read_transpose(codec, layout));
        } else if (!has_bytes && is_named(codec, "bytes")) {
            TRY(read_choice(configuration_of(codec), "endian", "little", "big", &layout->is_big_endian));
            has_bytes = true;
        } else {
            TRY(zarr_add_codec(&layout->codecs, name_of(codec), configuration_of(codec)));
            if (!has_bytes && layout->codecs.count) break;
        }
    }
    return has_bytes ? NULL : wrong("codecs", codecs, "a list that has \"bytes\" before any compressor");
}

// A field that a reader does not know may change what the bytes mean, unless it says otherwise.
static Error *refuse_extensions(const json_t *metadata) {
    static const char *const known[] = {
        "zarr_format", "node_type",          "shape",      "data_type",       "chunk_grid",          "fill_value",
        "codecs",      "chunk_key_encoding", "attributes", "dimension_names", "storage_transformers"};
    const char *field;
    const json_t *value;
    json_object_foreach((json_t *)metadata, field, value) {
        bool is_harmless = json_is_false(json_object_get(value, "must_understand"));
        for (int i = 0; i < COUNT_OF(known); i++) is_harmless |= !strcmp(field, known[i]);
        if (!is_harmless) return error_input("tutti lacks the extension \"%.80s\"", field);
    }
    const json_t *transformers = json_object_get(metadata, "storage_transformers");
    return json_array_size(transformers) ? wrong("storage_transformers", transformers, "an empty list") : NULL;
}

static Error *read_data_type(const json_t *value, ZarrLayout *layout) {
    for (layout->dtype = 0; layout->dtype < DTYPE_COUNT; layout->dtype++)
        if (is_named(value, dtype_name(layout->dtype))) return NULL;
    return wrong_type("data_type", value);
}

static Error *read_key_encoding(const json_t *encoding, ZarrLayout *layout) {
    layout->has_key_prefix = is_named(encoding, "default");
    if (!layout->has_key_prefix && !is_named(encoding, "v2"))
        return wrong("chunk_key_encoding", encoding, "\"default\" or \"v2\"");
    const char *usual = layout->has_key_prefix ? "/" : ".", *other = layout->has_key_prefix ? "." : "/";
    bool is_other;
    TRY(read_choice(configuration_of(encoding), "separator", usual, other, &is_other));
    layout->separator = *(is_other ? other : usual);
    return NULL;
}

static Error *read_version_3(const json_t *metadata, ZarrLayout *layout) {
    TRY(refuse_extensions(metadata));
    TRY(read_data_type(json_object_get(metadata, "data_type"), layout));
    const json_t *grid = json_object_get(metadata, "chunk_grid");
    if (!is_named(grid, "regular")) return wrong("chunk_grid", grid, "\"regular\"");
    TRY(read_chunk_shape(configuration_of(grid), "chunk_shape", layout->shape.rank, &layout->chunk));
    TRY(read_key_encoding(json_object_get(metadata, "chunk_key_encoding"), layout));
    return read_codecs(json_object_get(metadata, "codecs"), layout);
}

static Error *check_sizes(const ZarrLayout *layout) {
    if (zarr_chunk_bytes(layout) > MOST_CHUNK_BYTES)
        return error_input("a chunk of shape %s has %" PRId64 " bytes, and the limit is 1 GiB; use smaller chunks",
                           shape_text(layout->chunk).chars, zarr_chunk_bytes(layout));
    if (shape_count(layout->chunks_per_file) > MOST_CHUNKS_IN_SHARD)
        return error_input("a shard has %" PRId64 " chunks, and the limit is %d; use smaller shards",
                           shape_count(layout->chunks_per_file), MOST_CHUNKS_IN_SHARD);
    int64_t in_row = shape_span(zarr_grid(layout), 1, layout->shape.rank);
    if (in_row <= MOST_CHUNKS_IN_ROW) return NULL;
    return error_input("a row lies in %" PRId64 " chunks, and the limit is %d; use larger chunks", in_row,
                       MOST_CHUNKS_IN_ROW);
}

Error *zarr_read_layout(const json_t *metadata, int version, ZarrLayout *layout) {
    *layout = (ZarrLayout){.order = order_row_major()};
    const json_t *format = json_object_get(metadata, "zarr_format");
    if (json_integer_value(format) != version) return wrong("zarr_format", format, "2 in .zarray and 3 in zarr.json");
    TRY(read_shape(metadata, "shape", &layout->shape));
    layout->chunks_per_file.rank = layout->shape.rank;
    for (int axis = 0; axis < layout->shape.rank; axis++) layout->chunks_per_file.dims[axis] = 1;
    TRY(version == 2 ? read_version_2(metadata, layout) : read_version_3(metadata, layout));
    TRY(zarr_read_fill(json_object_get(metadata, "fill_value"), layout));
    return check_sizes(layout);
}
