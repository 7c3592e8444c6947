#include "compiler/onnx/message.h"

#include <assert.h>
#include <stdlib.h>

void *message_new(Arena *arena, const ProtobufCMessageDescriptor *type) {
    void *message = arena_allocate(arena, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

static void *take_from_arena(void *arena, size_t bytes) { return arena_allocate(arena, bytes); }

static void leave_in_arena(void *arena, void *memory) { (void)arena, (void)memory; }

void *message_unpack(Arena *arena, const ProtobufCMessageDescriptor *type, const uint8_t *bytes, size_t count) {
    ProtobufCAllocator allocator = {take_from_arena, leave_in_arena, arena};
    return protobuf_c_message_unpack(type, &allocator, count, bytes);
}

void *message_copy(Arena *arena, const ProtobufCMessage *message) {
    uint8_t *bytes = allocate(protobuf_c_message_get_packed_size(message), 1);
    void *copy = message_unpack(arena, message->descriptor, bytes, protobuf_c_message_pack(message, bytes));
    free(bytes);
    assert(copy);
    return copy;
}

Children message_children(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field) {
    const void *member = (const char *)message + field->offset;
    const void *count = (const char *)message + field->quantifier_offset;
    if (field->type != PROTOBUF_C_TYPE_MESSAGE) return (Children){0};
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        return (Children){*(ProtobufCMessage *const *const *)member, *(const size_t *)count};
    return (Children){member, *(ProtobufCMessage *const *)member != NULL};
}

Error *message_visit(ProtobufCMessage *root, const ProtobufCMessageDescriptor *type, Visitor *visit, void *context) {
    if (root->descriptor == type) TRY(visit(root, context));
    for (unsigned i = 0; i < root->descriptor->n_fields; i++) {
        Children children = message_children(root, &root->descriptor->fields[i]);
        for (size_t j = 0; j < children.count; j++) TRY(message_visit(children.items[j], type, visit, context));
    }
    return NULL;
}
