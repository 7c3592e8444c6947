// IDX, the format of MNIST: two zero bytes, a type, a rank, then the sizes and the values, all big-endian.
#include <endian.h>
#include <inttypes.h>

#include "orchestrator/data/formats.h"
#include "orchestrator/data/gzip.h"

static bool find_type(uint8_t code, DType *dtype) {
    static const struct {
        uint8_t code;
        DType dtype;
    } types[] = {{0x08, DTYPE_U8},  {0x09, DTYPE_I8},  {0x0B, DTYPE_I16},
                 {0x0C, DTYPE_I32}, {0x0D, DTYPE_F32}, {0x0E, DTYPE_F64}};
    for (int i = 0; i < COUNT_OF(types); i++) {
        *dtype = types[i].dtype;
        if (types[i].code == code) return true;
    }
    return false;
}

static Error *read_header(GzipFile *file, NpyHeader *array) {
    uint8_t start[4];
    uint32_t dims[MAX_RANK];
    int got;
    TRY(gzip_read(file, start, sizeof start, &got));
    if (got < (int)sizeof start || start[0] || start[1] || !find_type(start[2], &array->dtype))
        return error_input("%s is not an IDX file; %s", file->path,
                           gzdirect(file->stream) ? "for raw tokens give `dtype` and `window`"
                                                  : "for a table give `columns`, and unpack anything else with gunzip");
    int rank = start[3], dims_bytes = rank * (int)sizeof *dims;
    if (rank > MAX_RANK) return error_input("%s has %d axes; the limit is %d", file->path, rank, MAX_RANK);
    TRY(gzip_read(file, dims, dims_bytes, &got));
    if (got < dims_bytes) return error_input("%s is cut short inside its header", file->path);
    array->shape.rank = rank;
    for (int i = 0; i < rank; i++) array->shape.dims[i] = be32toh(dims[i]);
    if (!shape_is_valid(array->shape))
        return error_input("%s is damaged: the shape %s is impossibly large", file->path,
                           shape_text(array->shape).chars);
    array->big_endian = true;
    array->data_offset = (int)sizeof start + dims_bytes;
    return NULL;
}

// Stops just past `expected` bytes. Reaching the end of the file is what makes zlib verify its checksum.
static Error *unpack(GzipFile *file, int64_t expected, Scratch *scratch, int64_t *held) {
    char buffer[128 << 10];
    TRY(error_wrap(scratch_check_room(scratch, expected), "%s", file->path));
    *held = 0;
    for (int got = sizeof buffer; got == sizeof buffer && *held <= expected; *held += got) {
        TRY(gzip_read(file, buffer, sizeof buffer, &got));
        TRY(error_wrap(scratch_append(scratch, buffer, got), "%s", file->path));
    }
    return NULL;
}

static Error *describe_opened(Source *source, GzipFile *file, Scratch *scratch) {
    NpyHeader *array = &source->array;
    TRY(read_header(file, array));
    int64_t expected = shape_count(array->shape) * dtype_size(array->dtype);
    int64_t held = source->file.size - array->data_offset;
    if (!gzdirect(file->stream)) {
        source->access = &access_scratch;
        array->data_offset = scratch->file.size;
        TRY(unpack(file, expected, scratch, &held));
    }
    if (held == expected) return NULL;
    return error_input("%s is %s: %s %s takes %" PRId64 " bytes, and it holds %s%" PRId64 "; fetch it again",
                       source->path, held < expected ? "cut short" : "damaged", dtype_name(array->dtype),
                       shape_text(array->shape).chars, expected, held < expected ? "" : "at least ", held);
}

Error *describe_idx(Source *source, const SourceContext *context) {
    GzipFile file;
    TRY(gzip_open(&file, source->path));
    Error *error = describe_opened(source, &file, context->scratch);
    gzip_close(&file);
    return error;
}
