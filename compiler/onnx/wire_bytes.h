// compiler/onnx/wire_bytes.h: a growing buffer of bytes in protocol buffers' encoding.
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/memory.h"

// Starts as {0}. The owner frees `data`.
typedef struct WireBytes {
    uint8_t *data;
    int64_t count, capacity;
} WireBytes;

// Makes room at the end, for the caller to fill.
static inline uint8_t *wire_extend(WireBytes *bytes, int64_t count) {
    if (bytes->count + count >= bytes->capacity) {
        bytes->capacity = 2 * (bytes->count + count) + 1;
        bytes->data = reallocate(bytes->data, (size_t)bytes->capacity);
    }
    bytes->count += count;
    return bytes->data + bytes->count - count;
}

static inline int varint_size(uint64_t value) {
    int size = 1;
    while (value >>= 7) size++;
    return size;
}

// `size` may be more than the value needs.
static inline void varint_store(uint8_t *at, int size, uint64_t value) {
    for (int i = 0; i < size; i++, value >>= 7) at[i] = (uint8_t)((value & 0x7F) | (i + 1 < size ? 0x80 : 0));
}

static inline void wire_put_varint(WireBytes *bytes, uint64_t value) {
    varint_store(wire_extend(bytes, varint_size(value)), varint_size(value), value);
}

static inline uint64_t wire_tag(uint32_t field, ProtobufCWireType type) { return (uint64_t)field << 3 | type; }

// Numbers of TensorProto's fields.
enum {
    TENSOR_FLOAT_DATA = 4,
    TENSOR_RAW_DATA = 9,
    TENSOR_DOUBLE_DATA = 10,
    TENSOR_SKIPPED_OFFSET = 1000001,
    TENSOR_SKIPPED_BYTES = 1000002,
};
