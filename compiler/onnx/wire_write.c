// Writes a message whose large tensors stream from elsewhere.
//
// A message's fields may come in any order. So protobuf-c packs each message without its children, and the children
// and a tensor's payload follow.
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/onnx/message.h"
#include "compiler/onnx/wire.h"
#include "compiler/onnx/wire_bytes.h"

int64_t payload_bytes(const Payload *payload) {
    return shape_count(payload->values.shape) * dtype_size(payload->written);
}

Error *payload_write(const Payload *payload, OutputFile *file) {
    enum { BUFFER_BYTES = 1 << 20 };
    int64_t count = shape_count(payload->values.shape), size = dtype_size(payload->written);
    int64_t most = min64(count, BUFFER_BYTES / size);
    void *buffer = allocate((size_t)most, (size_t)size);
    Error *error = NULL;
    for (int64_t done = 0; done < count && !error; done += most) {
        int64_t chunk = min64(most, count - done);
        error = tensor_ref_read(&payload->values, done, chunk, payload->written, buffer);
        if (!error) error = output_write(file, buffer, chunk * size);
    }
    free(buffer);
    return error;
}

// Room for any message of onnx.proto.
typedef union AnyMessage {
    ProtobufCMessage base;
    char bytes[512];
} AnyMessage;

static const ProtobufCMessage *without_children(const ProtobufCMessage *message, AnyMessage *copy) {
    const ProtobufCMessageDescriptor *type = message->descriptor;
    assert(type->sizeof_message <= sizeof *copy);
    memcpy(copy, message, type->sizeof_message);
    for (const ProtobufCFieldDescriptor *field = type->fields; field < type->fields + type->n_fields; field++) {
        if (field->type != PROTOBUF_C_TYPE_MESSAGE) continue;
        memset(copy->bytes + field->offset, 0, sizeof(void *));
        if (field->label == PROTOBUF_C_LABEL_REPEATED)
            memset(copy->bytes + field->quantifier_offset, 0, sizeof(size_t));
    }
    return &copy->base;
}

static const Payload *payload_of(const ProtobufCMessage *message, const Table *payloads) {
    return table_get_bytes(payloads, &message, sizeof message);
}

static int64_t field_size(uint32_t number, int64_t bytes) {
    return varint_size(wire_tag(number, PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)) + varint_size((uint64_t)bytes) + bytes;
}

int64_t wire_size(const ProtobufCMessage *message, const Table *payloads) {
    const ProtobufCMessageDescriptor *type = message->descriptor;
    AnyMessage copy;
    int64_t size = (int64_t)protobuf_c_message_get_packed_size(without_children(message, &copy));
    for (const ProtobufCFieldDescriptor *field = type->fields; field < type->fields + type->n_fields; field++) {
        Children children = message_children(message, field);
        for (size_t i = 0; i < children.count; i++)
            size += field_size(field->id, wire_size(children.items[i], payloads));
    }
    const Payload *payload = payload_of(message, payloads);
    return size + (payload ? field_size(TENSOR_RAW_DATA, payload_bytes(payload)) : 0);
}

typedef struct Writer {
    const Table *payloads;
    OutputFile *file;
    WireBytes pending;
} Writer;

static void start_field(Writer *writer, uint32_t number, int64_t bytes) {
    wire_put_varint(&writer->pending, wire_tag(number, PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED));
    wire_put_varint(&writer->pending, (uint64_t)bytes);
}

static Error *flush(Writer *writer) {
    Error *error = output_write(writer->file, writer->pending.data, writer->pending.count);
    writer->pending.count = 0;
    return error;
}

static Error *write_message(Writer *writer, const ProtobufCMessage *message) {
    const ProtobufCMessageDescriptor *type = message->descriptor;
    AnyMessage copy;
    const ProtobufCMessage *own = without_children(message, &copy);
    protobuf_c_message_pack(own, wire_extend(&writer->pending, (int64_t)protobuf_c_message_get_packed_size(own)));
    for (const ProtobufCFieldDescriptor *field = type->fields; field < type->fields + type->n_fields; field++) {
        Children children = message_children(message, field);
        for (size_t i = 0; i < children.count; i++) {
            start_field(writer, field->id, wire_size(children.items[i], writer->payloads));
            TRY(write_message(writer, children.items[i]));
        }
    }
    const Payload *payload = payload_of(message, writer->payloads);
    if (!payload) return NULL;
    start_field(writer, TENSOR_RAW_DATA, payload_bytes(payload));
    TRY(flush(writer));
    return payload_write(payload, writer->file);
}

Error *wire_write(const ProtobufCMessage *message, const Table *payloads, OutputFile *file) {
    Writer writer = {payloads, file};
    Error *error = write_message(&writer, message);
    if (!error) error = flush(&writer);
    free(writer.pending.data);
    return error;
}
