// compiler/onnx/wire.h: protocol buffers in files that are too large to hold. protobuf-c handles everything but the
// values of large tensors, which reading skips and writing streams.
#pragma once

#include "base/file.h"
#include "base/table.h"
#include "base/tensor_ref.h"
#include "onnx.pb-c.h"

// Tensors of fewer bytes travel inside their messages. ONNX draws the same line for external data.
enum { WIRE_LARGE_BYTES = 1024 };

// Unpacks a file into the arena. A large tensor gets `skipped_offset` and `skipped_bytes` in place of its values.
// `kind` says in errors what the file should be: "an ONNX model".
Error *wire_read(Arena *arena, const char *path, const char *kind, const ProtobufCMessageDescriptor *type,
                 ProtobufCMessage **message);

// The raw_data of a TensorProto that has none in memory.
typedef struct Payload {
    Onnx__TensorProto *proto;
    TensorRef values;
    DType written;
} Payload;

int64_t payload_bytes(const Payload *payload);
Error *payload_write(const Payload *payload, OutputFile *file);

// `payloads` leads from the bytes of a pointer to a TensorProto to its Payload, if it has one.
int64_t wire_size(const ProtobufCMessage *message, const Table *payloads);
Error *wire_write(const ProtobufCMessage *message, const Table *payloads, OutputFile *file);
