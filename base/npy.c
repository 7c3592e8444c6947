#include "base/npy.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

#define MAGIC "\x93NUMPY"
enum { MAGIC_BYTES = 6, LONGEST_HEADER = 65535, HEADER_ALIGNMENT = 64 };

// Numpy's codes, without the byte order. It has none for bfloat16.
static const char *const type_codes[DTYPE_COUNT] = {
    [DTYPE_BOOL] = "b1", [DTYPE_F16] = "f2", [DTYPE_F32] = "f4", [DTYPE_F64] = "f8",
    [DTYPE_I8] = "i1",   [DTYPE_I16] = "i2", [DTYPE_I32] = "i4", [DTYPE_I64] = "i8",
    [DTYPE_U8] = "u1",   [DTYPE_U16] = "u2", [DTYPE_U32] = "u4", [DTYPE_U64] = "u8",
};

static const char *skip_spaces(const char *text) { return text + strspn(text, " \t\n"); }

// The header is a Python dictionary of three keys. Gives the text from a key's value on, or "" without that key.
static const char *value_of(const char *dictionary, const char *key) {
    const char *found = strstr(dictionary, key), *colon = found ? strchr(found, ':') : NULL;
    return colon ? skip_spaces(colon + 1) : "";
}

static Error *parse_type(const char *text, NpyHeader *header) {
    if (*text == '[') return error_input("it holds records with named fields; save each field as an array of its own");
    if (*text != '\'' && *text != '"') return error_input("its header is damaged: it gives no type");
    const char *name = text + 1, *code = name + (*name && strchr("<>|=", *name));
    size_t length = strcspn(code, "'\"");
    header->big_endian = *name == '>';
    for (header->dtype = 0; header->dtype < DTYPE_COUNT; header->dtype++)
        if (type_codes[header->dtype] && length == 2 && !strncmp(code, type_codes[header->dtype], 2)) return NULL;
    const char *held = *code == 'O' ? "Python objects" : *code == 'U' || *code == 'S' ? "text" : "values";
    return error_input("it holds %s of type \"%.*s\"; save booleans, integers or floats, as with astype(\"float32\")",
                       held, (int)min64((int64_t)strcspn(name, "'\""), 16), name);
}

static Error *parse_shape(const char *text, Shape *shape) {
    if (*text != '(') return error_input("its header is damaged: it gives no shape");
    for (text = skip_spaces(text + 1); isdigit((unsigned char)*text);) {
        if (shape->rank == MAX_RANK) return error_input("it has more than %d axes; merge some with reshape", MAX_RANK);
        char *end;
        shape->dims[shape->rank++] = strtoll(text, &end, 10);
        text = skip_spaces(end + (*end == 'L')); // as Python 2 wrote large numbers
        if (*text != ',') break;
        text = skip_spaces(text + 1);
    }
    if (*text != ')') return error_input("its header is damaged: the shape is not a list of sizes");
    if (!shape_is_valid(*shape))
        return error_input("its header is damaged: the shape %s is impossibly large", shape_text(*shape).chars);
    return NULL;
}

static Error *parse_dictionary(const char *text, NpyHeader *header) {
    TRY(parse_type(value_of(text, "descr"), header));
    const char *order = value_of(text, "fortran_order");
    header->fortran_order = !strncmp(order, "True", 4);
    if (!header->fortran_order && strncmp(order, "False", 5) != 0)
        return error_input("its header is damaged: it gives no fortran_order");
    return parse_shape(value_of(text, "shape"), &header->shape);
}

// The magic bytes, the version and the dictionary's length come first; the dictionary starts at `start`.
static Error *read_preamble(const InputFile *file, int64_t offset, int64_t size, int64_t *start, int64_t *length) {
    uint8_t bytes[12] = {0};
    TRY(input_read(file, offset, min64(size, sizeof bytes), bytes));
    if (memcmp(bytes, MAGIC, MAGIC_BYTES) != 0)
        return error_input("%s is %s; write it with numpy.save", file->path, size ? "not a .npy file" : "empty");
    int version = bytes[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return error_input("%s has .npy version %d, and only 1 to 3 are known", file->path, version);
    *start = version == 1 ? 10 : 12;
    *length = 0;
    for (int64_t i = *start - 1; i >= 8; i--) *length = *length << 8 | bytes[i];
    if (*length > LONGEST_HEADER)
        return error_input("%s has a header of %" PRId64 " bytes; the limit is %d", file->path, *length,
                           LONGEST_HEADER);
    return *start + *length > size ? error_input("%s is cut short inside its header", file->path) : NULL;
}

Error *npy_read_header(const InputFile *file, int64_t offset, int64_t size, NpyHeader *header) {
    int64_t start = 0, length = 0;
    TRY(read_preamble(file, offset, size, &start, &length));
    *header = (NpyHeader){.data_offset = start + length};
    char *dictionary = allocate((size_t)length + 1, 1);
    Error *error = input_read(file, offset + start, length, dictionary);
    if (!error) error = error_wrap(parse_dictionary(dictionary, header), "%s", file->path);
    free(dictionary);
    TRY(error);
    int64_t needed = shape_count(header->shape) * dtype_size(header->dtype), held = size - header->data_offset;
    if (needed <= held) return NULL;
    return error_input("%s is cut short: %s %s takes %" PRId64 " bytes, and it holds %" PRId64
                       "; copy or save it again",
                       file->path, dtype_name(header->dtype), shape_text(header->shape).chars, needed, held);
}

#define SWAP_EACH(bits)                                                                                                \
    for (int64_t i = 0; i < count; i++) {                                                                              \
        uint##bits##_t value;                                                                                          \
        memcpy(&value, data + i * sizeof value, sizeof value);                                                         \
        value = __builtin_bswap##bits(value);                                                                          \
        memcpy(data + i * sizeof value, &value, sizeof value);                                                         \
    }

static void swap_bytes(char *data, int64_t count, int64_t size) {
    if (size == 2) SWAP_EACH(16)
    if (size == 4) SWAP_EACH(32)
    if (size == 8) SWAP_EACH(64)
}

// Where the element that is `column`th in a Fortran-order row stands in a row-major one.
static int64_t row_major_place(const Shape *shape, int64_t column) {
    int64_t place = 0;
    for (int axis = 1; axis < shape->rank; axis++) {
        place = place * shape->dims[axis] + column % shape->dims[axis];
        column /= shape->dims[axis];
    }
    return place;
}

static Error *gather_columns(const InputFile *file, int64_t start, const NpyHeader *header, int64_t count, char *rows) {
    enum { CHUNK = 2048 };
    char buffer[CHUNK * sizeof(int64_t)];
    int64_t size = dtype_size(header->dtype), columns = shape_span(header->shape, 1, header->shape.rank);
    for (int64_t done = 0; done < count; done += CHUNK) {
        int64_t chunk = min64(CHUNK, count - done);
        for (int64_t column = 0; column < columns; column++) {
            TRY(input_read(file, start + (column * header->shape.dims[0] + done) * size, chunk * size, buffer));
            char *to = rows + (done * columns + row_major_place(&header->shape, column)) * size;
            for (int64_t i = 0; i < chunk; i++) memcpy(to + i * columns * size, buffer + i * size, (size_t)size);
        }
    }
    return NULL;
}

Error *npy_read_rows(const InputFile *file, int64_t offset, const NpyHeader *header, int64_t first, int64_t count,
                     void *rows) {
    int64_t size = dtype_size(header->dtype), columns = shape_span(header->shape, 1, header->shape.rank);
    int64_t start = offset + header->data_offset;
    if (header->fortran_order && columns > 1)
        TRY(gather_columns(file, start + first * size, header, count, rows));
    else
        TRY(input_read(file, start + first * columns * size, count * columns * size, rows));
    if (header->big_endian) swap_bytes(rows, count * columns, size);
    return NULL;
}

static Error *load_opened(Arena *arena, const InputFile *file, TensorRef *tensor) {
    NpyHeader header;
    TRY(npy_read_header(file, 0, file->size, &header));
    void *data = arena_allocate(arena, (size_t)(shape_count(header.shape) * dtype_size(header.dtype)));
    *tensor = (TensorRef){.dtype = header.dtype, .shape = header.shape, .data = data};
    return npy_read_rows(file, 0, &header, 0, header.shape.rank ? header.shape.dims[0] : 1, data);
}

Error *npy_load(Arena *arena, const char *path, TensorRef *tensor) {
    InputFile file;
    TRY(input_open(&file, path));
    Error *error = load_opened(arena, &file, tensor);
    input_close(&file);
    return error;
}

// Room for MAX_RANK + 1 sizes of any length, so that a growing array's data never has to move.
typedef struct HeaderBytes {
    char bytes[4 * HEADER_ALIGNMENT];
} HeaderBytes;

static HeaderBytes format_header(DType dtype, const int64_t *dims, int rank) {
    enum { PREAMBLE = 10, LENGTH = sizeof(HeaderBytes) - PREAMBLE };
    Text text = {0};
    text_add(&text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (", dtype_size(dtype) == 1 ? '|' : '<',
             type_codes[dtype]);
    for (int i = 0; i < rank; i++) text_add(&text, "%s%" PRId64, i ? ", " : "", dims[i]);
    text_add(&text, "%s), }", rank == 1 ? "," : "");
    text_add(&text, "%*s\n", LENGTH - 1 - (int)text.length, "");
    HeaderBytes header = {MAGIC "\x01"};
    header.bytes[8] = (char)LENGTH;
    memcpy(header.bytes + PREAMBLE, text.chars, LENGTH);
    text_free(&text);
    return header;
}

static Error *check_savable(const char *path, DType dtype) {
    return type_codes[dtype] ? NULL : error_input("cannot write %s: numpy has no %s", path, dtype_name(dtype));
}

Error *npy_save(const char *path, DType dtype, Shape shape, const void *data) {
    OutputFile file;
    TRY(check_savable(path, dtype));
    TRY(output_open(&file, path));
    HeaderBytes header = format_header(dtype, shape.dims, (int)shape.rank);
    Error *error = output_write(&file, &header, sizeof header);
    if (!error) error = output_write(&file, data, shape_count(shape) * dtype_size(dtype));
    return output_close(&file, error);
}

struct NpyWriter {
    Text path;
    int descriptor, rank;
    DType dtype;
    int64_t dims[MAX_RANK + 1], row_bytes;
};

static Error *cannot_write(const NpyWriter *writer) {
    return error_failure("cannot write %s: %s", writer->path.chars, strerror(errno));
}

static Error *write_at(const NpyWriter *writer, int64_t offset, const void *data, int64_t bytes) {
    if (lseek(writer->descriptor, offset, SEEK_SET) < 0) return cannot_write(writer);
    return descriptor_write(writer->descriptor, writer->path.chars, data, bytes);
}

static Error *keep_rows(NpyWriter *writer, int64_t rows) {
    int64_t end = (int64_t)sizeof(HeaderBytes) + rows * writer->row_bytes;
    if (rows && lseek(writer->descriptor, 0, SEEK_END) < end)
        return error_input("%s should hold %" PRId64 " rows, and is shorter", writer->path.chars, rows);
    writer->dims[0] = rows;
    TRY(npy_writer_append(writer, NULL, 0));
    return ftruncate(writer->descriptor, end) ? cannot_write(writer) : NULL;
}

Error *npy_writer_open(const char *path, DType dtype, const int64_t *row, int row_rank, NpyWriter **writer) {
    return npy_writer_continue(path, dtype, row, row_rank, 0, writer);
}

Error *npy_writer_continue(const char *path, DType dtype, const int64_t *row, int row_rank, int64_t kept_rows,
                           NpyWriter **writer) {
    *writer = NULL;
    TRY(check_savable(path, dtype));
    NpyWriter *opened = allocate(1, sizeof *opened);
    *opened = (NpyWriter){.rank = row_rank + 1, .dtype = dtype, .row_bytes = dtype_size(dtype)};
    for (int i = 0; i < row_rank; i++) {
        opened->dims[i + 1] = row[i];
        opened->row_bytes *= row[i];
    }
    text_add(&opened->path, "%s", path);
    opened->descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    Error *error = opened->descriptor < 0 ? cannot_write(opened) : keep_rows(opened, kept_rows);
    if (error) return error_first(error, npy_writer_close(opened));
    *writer = opened;
    return NULL;
}

// The rows go first, so that the header never promises more than the file holds.
Error *npy_writer_append(NpyWriter *writer, const void *data, int64_t rows) {
    int64_t end = (int64_t)sizeof(HeaderBytes) + writer->dims[0] * writer->row_bytes;
    TRY(write_at(writer, end, data, rows * writer->row_bytes));
    writer->dims[0] += rows;
    HeaderBytes header = format_header(writer->dtype, writer->dims, writer->rank);
    return write_at(writer, 0, &header, sizeof header);
}

Error *npy_writer_sync(const NpyWriter *writer) { return fsync(writer->descriptor) ? cannot_write(writer) : NULL; }

Error *npy_writer_close(NpyWriter *writer) {
    if (!writer) return NULL;
    Error *error = NULL;
    if (writer->descriptor >= 0) {
        error = npy_writer_sync(writer);
        if (close(writer->descriptor) && !error) error = cannot_write(writer);
    }
    text_free(&writer->path);
    free(writer);
    return error;
}
