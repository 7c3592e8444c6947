#include "compiler/onnx/onnx_save.h"

#include <inttypes.h>
#include <string.h>

#include "compiler/onnx/message.h"
#include "compiler/onnx/onnx_enums.h"
#include "compiler/onnx/onnx_storage.h"
#include "compiler/onnx/wire.h"

enum { EXTERNAL_ALIGNMENT = 4096 }; // lets readers map each tensor

typedef struct Saver {
    Arena arena;
    const char *source_path;
    Onnx__ModelProto *model; // a copy, free to change
    Table unplaced_weights;
    LIST(Payload *) payloads;
    Table inline_payloads; // as wire_write wants them
} Saver;

static void forget_values(Onnx__TensorProto *proto) {
    proto->n_float_data = proto->n_double_data = proto->n_int32_data = proto->n_int64_data = proto->n_uint64_data = 0;
    proto->has_raw_data = proto->has_skipped_offset = proto->has_skipped_bytes = proto->has_data_location = false;
    proto->n_external_data = 0;
    proto->data_location = 0;
}

static void add_payload(Saver *saver, Payload contents) {
    Payload *payload = arena_copy(&saver->arena, &contents, sizeof contents);
    forget_values(payload->proto);
    LIST_PUSH(&saver->arena, saver->payloads, payload);
    table_put_bytes(&saver->arena, &saver->inline_payloads, &payload->proto, sizeof payload->proto, payload);
}

static Error *replace_values(Saver *saver, Onnx__TensorProto *proto, const TensorRef *weight) {
    DType dtype;
    Shape shape;
    TRY(onnx_tensor_layout(proto, &dtype, &shape));
    if (!shape_equal(shape, weight->shape))
        return error_input("it has shape %s, but the weight to be saved has %s", shape_text(shape).chars,
                           shape_text(weight->shape).chars);
    add_payload(saver, (Payload){proto, *weight, dtype});
    return NULL;
}

// Outer graphs come first, so an inner initializer that hides a weight's name keeps its own values.
static Error *place_weights(void *message, void *context) {
    const Onnx__GraphProto *graph = message;
    Saver *saver = context;
    for (size_t i = 0; i < graph->n_initializer; i++) {
        Onnx__TensorProto *proto = graph->initializer[i];
        const TensorRef *weight = table_get(&saver->unplaced_weights, proto->name);
        if (!weight) continue;
        table_put(&saver->arena, &saver->unplaced_weights, proto->name, NULL);
        TRY(error_wrap(replace_values(saver, proto, weight), "tensor \"%s\"", proto->name));
    }
    return NULL;
}

// Copies plain bytes, since a tensor that nothing computes with may be of any type.
static Error *carry_over(void *message, void *context) {
    Onnx__TensorProto *proto = message;
    Saver *saver = context;
    if (!onnx_is_on_disk(proto)) return NULL;
    DType dtype;
    Shape shape;
    Error *unusual = onnx_tensor_layout(proto, &dtype, &shape);
    int64_t bytes = unusual ? -1 : shape_count(shape) * dtype_size(dtype);
    error_free(unusual);
    Extent extent;
    TRY(error_wrap(onnx_locate(&saver->arena, saver->source_path, proto, bytes, &extent), "tensor \"%s\"",
                   proto->name));
    TensorRef values = {DTYPE_U8, SHAPE(extent.bytes), .path = extent.path, .offset = extent.offset};
    add_payload(saver, (Payload){proto, values, DTYPE_U8});
    return NULL;
}

static void point_outside(Arena *arena, Onnx__TensorProto *proto, Extent extent) {
    char *entries[][2] = {
        {"location", arena_format(arena, "%s", basename(extent.path))},
        {"offset", arena_format(arena, "%" PRId64, extent.offset)},
        {"length", arena_format(arena, "%" PRId64, extent.bytes)},
    };
    proto->has_data_location = true;
    proto->data_location = ONNX_LOCATION_EXTERNAL;
    proto->n_external_data = COUNT_OF(entries);
    proto->external_data = ARENA_NEW(arena, Onnx__StringStringEntryProto *, COUNT_OF(entries));
    for (int i = 0; i < COUNT_OF(entries); i++) {
        proto->external_data[i] = message_new(arena, &onnx__string_string_entry_proto__descriptor);
        proto->external_data[i]->key = entries[i][0];
        proto->external_data[i]->value = entries[i][1];
    }
}

// Small tensors stay in the model, where shape inference can read them.
static Error *write_external_data(Saver *saver, const char *path, OutputFile *data) {
    static const char padding[EXTERNAL_ALIGNMENT];
    TRY(output_open(data, arena_format(&saver->arena, "%s.data", path)));
    int64_t end = 0;
    for (int i = 0; i < saver->payloads.count; i++) {
        const Payload *payload = saver->payloads.items[i];
        Extent extent = {data->path, round_up(end, EXTERNAL_ALIGNMENT), payload_bytes(payload)};
        if (extent.bytes < WIRE_LARGE_BYTES) continue;
        TRY(output_write(data, padding, extent.offset - end));
        TRY(payload_write(payload, data));
        end = extent.offset + extent.bytes;
        point_outside(&saver->arena, payload->proto, extent);
        table_put_bytes(&saver->arena, &saver->inline_payloads, &payload->proto, sizeof payload->proto, NULL);
    }
    return NULL;
}

// Neither file takes its name until both are written, since the old ones may be what is being read.
static Error *write_files(Saver *saver, const char *path, int64_t most_bytes) {
    OutputFile model = {0}, data = {0};
    bool fits = wire_size(&saver->model->base, &saver->inline_payloads) <= most_bytes;
    Error *error = fits ? NULL : write_external_data(saver, path, &data);
    if (!error) error = output_open(&model, path);
    if (!error) error = wire_write(&saver->model->base, &saver->inline_payloads, &model);
    return output_close(&model, output_close(&data, error));
}

static Error *gather_payloads(Saver *saver, const NamedTensors *weights) {
    for (int i = 0; i < weights->count; i++)
        table_put(&saver->arena, &saver->unplaced_weights, weights->items[i].name, &weights->items[i].tensor);
    TRY(message_visit(&saver->model->base, &onnx__graph_proto__descriptor, place_weights, saver));
    return message_visit(&saver->model->base, &onnx__tensor_proto__descriptor, carry_over, saver);
}

Error *onnx_save_within(OnnxFile *file, const NamedTensors *weights, const char *path, int64_t most_bytes) {
    Saver saver = {.source_path = file->path};
    saver.model = message_copy(&saver.arena, &file->model->base);
    onnx_set_for_inference(&saver.arena, saver.model);
    Error *error = error_wrap(gather_payloads(&saver, weights), "%s", file->path);
    if (!error) error = write_files(&saver, path, most_bytes);
    arena_free(&saver.arena);
    return error;
}

Error *onnx_file_save(OnnxFile *file, const NamedTensors *weights, const char *path) {
    enum { MOST_BYTES = 2000000000 }; // protobuf's readers stop just short of 2^31
    return onnx_save_within(file, weights, path, MOST_BYTES);
}
