// Reads a file of protocol buffers that may be far larger than memory.
//
// protobuf-c needs its whole input in memory, and recurses and allocates without bound. So the file is first scanned
// into a skeleton: the same message, within limits and without its large tensors' values.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/onnx/message.h"
#include "compiler/onnx/wire.h"
#include "compiler/onnx/wire_bytes.h"

enum {
    MAX_NESTING = 100, // as in Google's protobuf, and so in ONNX's own tools
    MAX_UNPACKED_MB = 2000,
    FIELD_OVERHEAD_BYTES = 96, // what unpacking spends on a field, beyond its contents
    LENGTH_BYTES = 5,
    WINDOW_BYTES = 8192,
};

typedef struct Scanner {
    InputFile file;
    const char *kind;
    int64_t at, unpacked_bytes;
    WireBytes skeleton;
    int64_t window_start, window_end;
    uint8_t window[WINDOW_BYTES];
} Scanner;

typedef struct Field {
    uint64_t tag;
    uint32_t number;
    const ProtobufCFieldDescriptor *known; // or NULL
    bool has_length;
    int64_t bytes; // of its contents, which start where the scanner stands
} Field;

static Error *damaged(const Scanner *scanner) {
    return error_input("%s is not %s, or is damaged near byte %" PRId64 "; export or copy it again", scanner->file.path,
                       scanner->kind, scanner->at);
}

static Error *cut_short(const Scanner *scanner, int64_t needed) {
    return error_input("%s is cut short, or is not %s: it has %" PRId64 " bytes, and needs at least %" PRId64
                       "; export or copy it again",
                       scanner->file.path, scanner->kind, scanner->file.size, needed);
}

// Advances by `count` bytes, which must lie inside the file.
static Error *read_bytes(Scanner *scanner, int64_t count, uint8_t *bytes) {
    int64_t start = scanner->at;
    scanner->at += count;
    if (count > WINDOW_BYTES) return input_read(&scanner->file, start, count, bytes);
    if (start < scanner->window_start || scanner->at > scanner->window_end) {
        scanner->window_start = start;
        scanner->window_end = min64(start + WINDOW_BYTES, scanner->file.size);
        TRY(input_read(&scanner->file, start, scanner->window_end - start, scanner->window));
    }
    memcpy(bytes, scanner->window + (start - scanner->window_start), (size_t)count);
    return NULL;
}

static Error *read_varint(Scanner *scanner, int64_t end, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && scanner->at < end; shift += 7) {
        uint8_t byte;
        TRY(read_bytes(scanner, 1, &byte));
        *value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) return NULL;
    }
    return scanner->at == scanner->file.size ? cut_short(scanner, scanner->at + 1) : damaged(scanner);
}

// Leaves the scanner at the start of the contents.
static Error *measure_contents(Scanner *scanner, int64_t end, Field *field) {
    int64_t start = scanner->at;
    uint64_t value;
    switch (field->tag & 7) {
    case PROTOBUF_C_WIRE_TYPE_32BIT: field->bytes = 4; return NULL;
    case PROTOBUF_C_WIRE_TYPE_64BIT: field->bytes = 8; return NULL;
    case PROTOBUF_C_WIRE_TYPE_VARINT:
        TRY(read_varint(scanner, end, &value));
        field->bytes = scanner->at - start;
        scanner->at = start;
        return NULL;
    case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED:
        TRY(read_varint(scanner, end, &value));
        if (value > MAX_ELEMENTS) return damaged(scanner);
        field->has_length = true;
        field->bytes = (int64_t)value;
        return NULL;
    default: return damaged(scanner);
    }
}

static Error *read_field(Scanner *scanner, const ProtobufCMessageDescriptor *type, int64_t end, Field *field) {
    TRY(read_varint(scanner, end, &field->tag));
    field->number = (uint32_t)(field->tag >> 3);
    if (!field->number || field->tag > UINT32_MAX) return damaged(scanner);
    field->known = protobuf_c_message_descriptor_get_field(type, field->number);
    TRY(measure_contents(scanner, end, field));
    if (field->bytes <= end - scanner->at) return NULL;
    return end == scanner->file.size ? cut_short(scanner, scanner->at + field->bytes) : damaged(scanner);
}

static Error *charge(Scanner *scanner, int64_t bytes) {
    scanner->unpacked_bytes += FIELD_OVERHEAD_BYTES + bytes;
    if (scanner->unpacked_bytes <= (int64_t)MAX_UNPACKED_MB * 1000000) return NULL;
    return error_input("%s would take more than %d MB of memory, not counting tensors stored as raw_data or external "
                       "data; store its large tensors that way",
                       scanner->file.path, MAX_UNPACKED_MB);
}

static Error *copy_field(Scanner *scanner, const Field *field) {
    // A byte in a list of integers may become a whole int64_t.
    bool is_list = field->known && field->known->label == PROTOBUF_C_LABEL_REPEATED;
    TRY(charge(scanner, field->bytes * (is_list ? 8 : 2)));
    wire_put_varint(&scanner->skeleton, field->tag);
    if (field->has_length) wire_put_varint(&scanner->skeleton, (uint64_t)field->bytes);
    return read_bytes(scanner, field->bytes, wire_extend(&scanner->skeleton, field->bytes));
}

static void put_integer(WireBytes *bytes, uint32_t number, int64_t value) {
    wire_put_varint(bytes, wire_tag(number, PROTOBUF_C_WIRE_TYPE_VARINT));
    wire_put_varint(bytes, (uint64_t)value);
}

// Packed floats and doubles lie in the file just as raw_data does.
static Error *scan_tensor_field(Scanner *scanner, const Field *field) {
    uint32_t number = field->number;
    if (number == TENSOR_SKIPPED_OFFSET || number == TENSOR_SKIPPED_BYTES) return damaged(scanner);
    bool is_raw = number == TENSOR_RAW_DATA || number == TENSOR_FLOAT_DATA || number == TENSOR_DOUBLE_DATA;
    if (!is_raw || field->bytes < WIRE_LARGE_BYTES) return copy_field(scanner, field);
    put_integer(&scanner->skeleton, TENSOR_SKIPPED_OFFSET, scanner->at);
    put_integer(&scanner->skeleton, TENSOR_SKIPPED_BYTES, field->bytes);
    scanner->at += field->bytes;
    return NULL;
}

static Error *scan_message(Scanner *scanner, const ProtobufCMessageDescriptor *type, int64_t end, int depth);

static Error *scan_child(Scanner *scanner, const Field *field, int depth) {
    const ProtobufCMessageDescriptor *type = field->known->descriptor;
    if (depth > MAX_NESTING)
        return error_input("%s is nested too deeply: more than %d levels, or about %d graphs inside each other",
                           scanner->file.path, MAX_NESTING, MAX_NESTING / 3);
    TRY(charge(scanner, (int64_t)type->sizeof_message));
    wire_put_varint(&scanner->skeleton, field->tag);
    wire_extend(&scanner->skeleton, LENGTH_BYTES); // known only afterwards
    int64_t start = scanner->skeleton.count;
    TRY(scan_message(scanner, type, scanner->at + field->bytes, depth));
    varint_store(scanner->skeleton.data + start - LENGTH_BYTES, LENGTH_BYTES,
                 (uint64_t)(scanner->skeleton.count - start));
    return NULL;
}

static Error *scan_message(Scanner *scanner, const ProtobufCMessageDescriptor *type, int64_t end, int depth) {
    uint64_t single_children = 0;
    while (scanner->at < end) {
        Field field = {0};
        TRY(read_field(scanner, type, end, &field));
        if (!field.known || field.known->type != PROTOBUF_C_TYPE_MESSAGE) {
            TRY(type == &onnx__tensor_proto__descriptor ? scan_tensor_field(scanner, &field)
                                                        : copy_field(scanner, &field));
            continue;
        }
        // No exporter repeats a field that holds one message, and protobuf-c would merge them in quadratic space.
        uint64_t bit = (uint64_t)(field.known->label != PROTOBUF_C_LABEL_REPEATED) << (field.known - type->fields);
        if (!field.has_length || single_children & bit) return damaged(scanner);
        single_children |= bit;
        TRY(scan_child(scanner, &field, depth + 1));
    }
    return NULL;
}

// The files that are most often given by mistake.
static Error *refuse_other_formats(const Scanner *scanner) {
    static const struct {
        const char *start, *what, *advice;
        int offset; // of `start` in the file
    } formats[] = {
        {"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull` to fetch the real file"},
        {"PK\3\4", "a zip archive or a PyTorch checkpoint", "unpack it, or export with torch.onnx.export"},
        {"\x93NUMPY", "a numpy array", "check the file's name"},
        {"ORTM", "a file that ONNX Runtime optimised for itself (.ort)", "use the .onnx file that it was made from",
         .offset = 4},
    };
    const InputFile *file = &scanner->file;
    char start[32] = {0};
    if (!file->size) return error_input("%s is empty, not %s; export or copy it again", file->path, scanner->kind);
    TRY(input_read(file, 0, min64(file->size, sizeof start), start));
    for (int i = 0; i < COUNT_OF(formats); i++)
        if (!strncmp(start + formats[i].offset, formats[i].start, strlen(formats[i].start)))
            return error_input("%s is %s, not %s; %s", file->path, formats[i].what, scanner->kind, formats[i].advice);
    return NULL;
}

static Error *scan_and_unpack(Arena *arena, Scanner *scanner, const ProtobufCMessageDescriptor *type,
                              ProtobufCMessage **message) {
    TRY(refuse_other_formats(scanner));
    TRY(scan_message(scanner, type, scanner->file.size, 0));
    *message = message_unpack(arena, type, scanner->skeleton.data, (size_t)scanner->skeleton.count);
    if (*message) return NULL;
    return error_input("%s is not %s, or is damaged; export or copy it again", scanner->file.path, scanner->kind);
}

Error *wire_read(Arena *arena, const char *path, const char *kind, const ProtobufCMessageDescriptor *type,
                 ProtobufCMessage **message) {
    Scanner scanner = {.kind = kind};
    TRY(input_open(&scanner.file, path));
    Error *error = scan_and_unpack(arena, &scanner, type, message);
    input_close(&scanner.file);
    free(scanner.skeleton.data);
    return error;
}
