// Reads .npy files as any version of numpy writes them.
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/npy.h"
#include "base/npy_format.h"

enum { LONGEST_HEADER = 65535 };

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
    for (header->dtype = 0; header->dtype < DTYPE_COUNT; header->dtype++) {
        const char *known = npy_type_code(header->dtype);
        if (known && length == strlen(known) && !strncmp(code, known, length)) return NULL;
    }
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

// Finds where the dictionary starts, and its length.
static Error *read_preamble(const InputFile *file, int64_t offset, int64_t size, int64_t *start, int64_t *length) {
    uint8_t bytes[12] = {0};
    TRY(input_read(file, offset, min64(size, sizeof bytes), bytes));
    if (memcmp(bytes, NPY_MAGIC, NPY_MAGIC_BYTES) != 0)
        return error_input("%s is %s; write it with numpy.save", file->path, size ? "not a .npy file" : "empty");
    int version = bytes[NPY_MAGIC_BYTES];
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
