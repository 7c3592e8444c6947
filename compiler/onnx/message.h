// compiler/onnx/message.h: trees of protobuf-c messages that live in an arena.
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/arena.h"

void *message_new(Arena *arena, const ProtobufCMessageDescriptor *type);
// NULL where the bytes are not such a message. It recurses as deeply as they nest.
void *message_unpack(Arena *arena, const ProtobufCMessageDescriptor *type, const uint8_t *bytes, size_t count);
// Shares nothing with the original.
void *message_copy(Arena *arena, const ProtobufCMessage *message);

typedef struct Children {
    ProtobufCMessage *const *items;
    size_t count;
} Children;

// The messages in one field; none where the field holds something else.
Children message_children(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field);

// Visits every message of one type in the tree, parents first, until there is an error. A visit may change its message.
typedef Error *Visitor(void *message, void *context);
Error *message_visit(ProtobufCMessage *root, const ProtobufCMessageDescriptor *type, Visitor *visit, void *context);
