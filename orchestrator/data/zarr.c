// The rows of a Zarr array, put together from its chunks.
#include <string.h>

#include "base/folder.h"
#include "orchestrator/data/zarr_parts.h"

// A stream's open arrays share OPEN_BYTES. An array of more chunks than MOST_COPIED_CHUNKS would delay the start.
enum { OPEN_BYTES = 256 << 20, MOST_COPIED_CHUNKS = 1 << 16 };

typedef struct ZarrArray {
    ZarrNode node;
    ZarrLayout layout;
    ZarrChunks *chunks; // while open
} ZarrArray;

static Error *zarr_open(Source *source) {
    ZarrArray *array = source->state;
    return zarr_chunks_open(&array->node, &array->layout, &array->chunks);
}

static void zarr_close(Source *source) {
    ZarrArray *array = source->state;
    zarr_chunks_close(array->chunks);
    array->chunks = NULL;
}

// The part of a chunk that a read wants. Strides count bytes.
typedef struct Box {
    Shape shape;
    int64_t element_bytes, to_strides[MAX_RANK], from_strides[MAX_RANK];
} Box;

static void copy_box(const Box *box, int axis, unsigned char *to, const unsigned char *from) {
    int64_t count = box->shape.dims[axis], to_stride = box->to_strides[axis], from_stride = box->from_strides[axis];
    if (axis + 1 < box->shape.rank)
        for (int64_t i = 0; i < count; i++) copy_box(box, axis + 1, to + i * to_stride, from + i * from_stride);
    else if (from_stride == box->element_bytes)
        memcpy(to, from, (size_t)(count * box->element_bytes));
    else
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * to_stride, from + i * from_stride, (size_t)box->element_bytes);
}

// `rows` has the shape `wanted`, and starts at the array's row `first`.
static Error *copy_chunk(ZarrArray *array, const int64_t *place, int64_t first, Shape wanted, unsigned char *rows) {
    const ZarrLayout *layout = &array->layout;
    const unsigned char *elements;
    TRY(zarr_chunks_get(array->chunks, place, &elements));
    View whole = view_row_major(layout->dtype, wanted), chunk = view_dense(layout->dtype, layout->chunk, layout->order);
    Box box = {.shape = wanted, .element_bytes = dtype_size(layout->dtype)};
    const unsigned char *from = elements ? elements : layout->fill;
    for (int axis = 0; axis < wanted.rank; axis++) {
        int64_t wanted_start = axis ? 0 : first, chunk_start = place[axis] * layout->chunk.dims[axis];
        int64_t start = max64(wanted_start, chunk_start);
        int64_t end = min64(wanted_start + wanted.dims[axis], chunk_start + layout->chunk.dims[axis]);
        box.shape.dims[axis] = end - start;
        box.to_strides[axis] = whole.strides[axis] * box.element_bytes;
        box.from_strides[axis] = elements ? chunk.strides[axis] * box.element_bytes : 0;
        rows += (start - wanted_start) * box.to_strides[axis];
        from += (start - chunk_start) * box.from_strides[axis];
    }
    copy_box(&box, 0, rows, from);
    return NULL;
}

// In row-major order. The first axis has no end.
static void step_to_next_chunk(int64_t *place, const Shape *grid) {
    for (int64_t axis = grid->rank - 1; axis > 0; axis--) {
        if (++place[axis] < grid->dims[axis]) return;
        place[axis] = 0;
    }
    place[0]++;
}

static Error *zarr_read(Source *source, int64_t first, int64_t count, void *rows) {
    ZarrArray *array = source->state;
    Shape grid = zarr_grid(&array->layout), wanted = array->layout.shape;
    wanted.dims[0] = count;
    if (!shape_count(wanted)) return NULL;
    int64_t band_rows = array->layout.chunk.dims[0], place[MAX_RANK] = {first / band_rows};
    while (place[0] * band_rows < first + count) {
        TRY(copy_chunk(array, place, first, wanted, rows));
        step_to_next_chunk(place, &grid);
    }
    return NULL;
}

static const Access access_zarr = {.open = zarr_open, .read = zarr_read, .close = zarr_close};

// Writers leave out any chunk that holds only the fill value, so only an array with none at all is suspect.
static Error *warn_if_unwritten(const ZarrNode *node, const SourceContext *context) {
    Arena arena = {0};
    Strings names;
    Error *error = folder_list(&arena, node->folder, &names);
    bool has_chunks = false;
    for (int i = 0; i < names.count; i++) has_chunks |= strchr("c0123456789", names.items[i][0]) != NULL;
    if (!error && !has_chunks)
        source_warn(context, WARNING_UNWRITTEN_DATA,
                    "%s has no chunks, so all of it reads as its fill_value; finish writing or copying it",
                    node->folder);
    arena_free(&arena);
    return error;
}

static Error *load_watched(Source *source, const char *path, const SourceContext *context, json_t **object) {
    bool exists;
    TRY(path_look_up(path, &exists));
    if (!exists) return NULL;
    TRY(stamps_add(&source->stamps, context->arena, path, &context->allowance->hashes));
    return zarr_load_json(path, object);
}

static Error *read_metadata(Source *source, ZarrArray *array, const SourceContext *context) {
    const ZarrNode *node = &array->node;
    json_t *metadata = NULL, *attributes = NULL;
    Error *error = load_watched(source, node->metadata, context, &metadata);
    if (!error) error = error_wrap(zarr_read_layout(metadata, node->version, &array->layout), "%s", node->metadata);
    if (!error && node->version == 2)
        error = load_watched(source, path_join(context->arena, node->folder, ".zattrs"), context, &attributes);
    if (node->version == 3) attributes = json_incref(json_object_get(metadata, "attributes"));
    source->array = (NpyHeader){.dtype = array->layout.dtype, .shape = array->layout.shape};
    if (!error) error = zarr_read_conventions(source, node, &array->layout, attributes, context);
    json_decref(attributes);
    json_decref(metadata);
    return error;
}

Error *describe_zarr(Source *source, const SourceContext *context) {
    ZarrArray *array = ARENA_NEW(context->arena, ZarrArray, 1);
    const ZarrLayout *layout = &array->layout;
    TRY(zarr_choose_array(source, context, &array->node));
    TRY(read_metadata(source, array, context));
    if (shape_count(layout->shape)) TRY(warn_if_unwritten(&array->node, context));
    source->state = array;
    source->access = &access_zarr;
    source->most_open = (int)max64(OPEN_BYTES / zarr_chunks_memory(layout), 1);
    source->band_rows = layout->chunk.dims[0];
    source->is_slow_to_shuffle = source->band_rows > 1 && shape_count(zarr_grid(layout)) <= MOST_COPIED_CHUNKS;
    return NULL;
}
