#include "compiler/onnx/onnx_file.h"

#include <stdlib.h>

#include "compiler/onnx/message.h"
#include "compiler/onnx/onnx_enums.h"
#include "compiler/onnx/wire.h"

static Error *check_graph(void *message, void *context) {
    const Onnx__GraphProto *graph = message;
    (void)context;
    if (!graph->n_sparse_initializer) return NULL;
    const Onnx__TensorProto *values = graph->sparse_initializer[0]->values;
    return error_input("initializer \"%s\" is sparse, which is not supported; store it as a dense tensor",
                       values ? values->name : "");
}

static Error *check_attributes(Onnx__AttributeProto *const *attributes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const Onnx__AttributeProto *attribute = attributes[i];
        bool is_hollow = (attribute->type == ONNX_ATTRIBUTE_TENSOR && !attribute->t) ||
                         (attribute->type == ONNX_ATTRIBUTE_GRAPH && !attribute->g);
        if (is_hollow && !attribute->ref_attr_name[0])
            return error_input("attribute \"%s\" has no value; export the model again", attribute->name);
        if (attribute->type == ONNX_ATTRIBUTE_SPARSE_TENSOR)
            return error_input("attribute \"%s\" is sparse, which is not supported; store it as a dense tensor",
                               attribute->name);
    }
    return NULL;
}

static Error *check_node(void *message, void *context) {
    const Onnx__NodeProto *node = message;
    (void)context;
    return error_wrap(check_attributes(node->attribute, node->n_attribute), "node \"%s\" (%s)", node->name,
                      node->op_type);
}

static Error *check_contents(Onnx__ModelProto *model) {
    for (size_t i = 0; i < model->n_functions; i++) {
        const Onnx__FunctionProto *function = model->functions[i];
        TRY(error_wrap(check_attributes(function->attribute_proto, function->n_attribute_proto), "function \"%s\"",
                       function->name));
    }
    TRY(message_visit(&model->base, &onnx__graph_proto__descriptor, check_graph, NULL));
    return message_visit(&model->base, &onnx__node_proto__descriptor, check_node, NULL);
}

static Error *read_model(OnnxFile *file) {
    ProtobufCMessage *message;
    TRY(wire_read(&file->arena, file->path, "an ONNX model", &onnx__model_proto__descriptor, &message));
    file->model = (Onnx__ModelProto *)message;
    // A file that is cut between two fields is still a well-formed message.
    if (!file->model->graph || !file->model->n_opset_import)
        return error_input("%s is cut short, or is not an ONNX model: it has no %s; export or copy it again",
                           file->path, file->model->graph ? "opset version" : "graph");
    return error_wrap(check_contents(file->model), "%s", file->path);
}

Error *onnx_file_open(const char *path, OnnxFile **file) {
    OnnxFile *opened = allocate(1, sizeof *opened);
    opened->path = arena_format(&opened->arena, "%s", path);
    Error *error = read_model(opened);
    *file = error ? NULL : opened;
    if (error) onnx_file_close(opened);
    return error;
}

void onnx_file_close(OnnxFile *file) {
    if (!file) return;
    arena_free(&file->arena);
    free(file);
}
