// Changes one field of a model. Changing bytes alone seldom lengthens a number or a list and leaves valid protobuf.
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "onnx.pb-c.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

// Of int64s or of pointers, which have one size.
typedef struct Repeated {
    size_t *count;
    int64_t **items;
} Repeated;

// The places in a model that can be changed.
typedef struct Places {
    Arena arena;
    LIST(int64_t *) numbers;
    LIST(char **) strings;
    LIST(Repeated) lists;
} Places;

static void find_places(Places *places, ProtobufCMessage *message);

static void add_value(Places *places, ProtobufCType type, void *value) {
    if (type == PROTOBUF_C_TYPE_INT64) LIST_PUSH(&places->arena, places->numbers, value);
    if (type == PROTOBUF_C_TYPE_STRING && *(char **)value) LIST_PUSH(&places->arena, places->strings, value);
    if (type == PROTOBUF_C_TYPE_MESSAGE && *(void **)value) find_places(places, *(ProtobufCMessage **)value);
}

static void find_places(Places *places, ProtobufCMessage *message) {
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        void *value = (char *)message + field->offset, *quantifier = (char *)message + field->quantifier_offset;
        bool is_number = field->type == PROTOBUF_C_TYPE_INT64;
        if (!is_number && field->type != PROTOBUF_C_TYPE_STRING && field->type != PROTOBUF_C_TYPE_MESSAGE) continue;
        if (field->label != PROTOBUF_C_LABEL_REPEATED) {
            if (!is_number || !field->quantifier_offset || *(int *)quantifier) add_value(places, field->type, value);
            continue;
        }
        Repeated list = {quantifier, value};
        if (*list.count) LIST_PUSH(&places->arena, places->lists, list);
        for (size_t j = 0; j < *list.count; j++) add_value(places, field->type, *list.items + j);
    }
}

static int64_t telling_number(unsigned *seed) {
    static const int64_t edges[] = {64,        1000,      1 << 16,   INT32_MAX, 1LL << 31,
                                    1LL << 32, 1LL << 47, 1LL << 62, INT64_MAX};
    int64_t number = rand_r(seed) % 2 ? rand_r(seed) % 10 : edges[rand_r(seed) % COUNT_OF(edges)];
    return rand_r(seed) % 4 ? number : -number - 1;
}

static void drop_or_repeat_an_item(Arena *arena, Repeated list, unsigned *seed) {
    size_t count = *list.count, chosen = (size_t)rand_r(seed) % count, copies = rand_r(seed) % 2 ? 0 : 2;
    int64_t *items = ARENA_NEW(arena, int64_t, count + 1);
    *list.count = 0;
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < (i == chosen ? copies : 1); j++)
            memcpy(&items[(*list.count)++], *list.items + i, sizeof *items);
    *list.items = items;
}

#define ANY(list) (list).items[rand_r(seed) % (list).count]

static void change_a_place(Places *places, unsigned *seed) {
    int choice = rand_r(seed) % 8;
    if (choice < 5 && places->numbers.count) {
        int64_t number = telling_number(seed);
        *ANY(places->numbers) = number;
    } else if (choice == 5 && places->strings.count) {
        char *string = rand_r(seed) % 4 ? *ANY(places->strings) : "";
        *ANY(places->strings) = string;
    } else if (places->lists.count) {
        drop_or_repeat_an_item(&places->arena, ANY(places->lists), seed);
    }
}

static void *take_from_arena(void *arena, size_t bytes) { return arena_allocate(arena, bytes); }
static void leave_in_arena(void *arena __attribute__((unused)), void *memory __attribute__((unused))) {}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    Places places = {0};
    ProtobufCAllocator allocator = {take_from_arena, leave_in_arena, &places.arena};
    Onnx__ModelProto *model = rand_r(&seed) % 4 ? onnx__model_proto__unpack(&allocator, size, data) : NULL;
    if (model) {
        find_places(&places, &model->base);
        change_a_place(&places, &seed);
    }
    bool fits = model && onnx__model_proto__get_packed_size(model) <= max_size;
    size = fits ? onnx__model_proto__pack(model, data) : LLVMFuzzerMutate(data, size, max_size);
    arena_free(&places.arena);
    return size;
}
