#include "orchestrator/output/trained_model.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "compiler/onnx/message.h"
#include "compiler/onnx/onnx_prune.h"

enum { CHUNK = 1 << 18 };

// Counts the finite values that become infinite in the narrower type.
static Error *count_overflows(const TensorRef *weight, DType narrow, int64_t *overflows) {
    float *values = allocate(CHUNK, sizeof *values), *rounded = allocate(CHUNK, sizeof *rounded);
    void *stored = allocate(CHUNK, (size_t)dtype_size(narrow));
    Error *error = NULL;
    for (int64_t first = 0, all = shape_count(weight->shape); first < all; first += CHUNK) {
        int64_t count = min64(CHUNK, all - first);
        error = tensor_ref_read(weight, first, count, DTYPE_F32, values);
        if (error) break;
        dtype_convert(stored, narrow, values, DTYPE_F32, count);
        dtype_convert(rounded, DTYPE_F32, stored, narrow, count);
        for (int64_t i = 0; i < count; i++) *overflows += isfinite(values[i]) && isinf(rounded[i]);
    }
    free(stored);
    free(rounded);
    free(values);
    return error;
}

static Error *warn_of_overflows(const Model *model, const NamedTensors *weights, const char *path, Warnings *warnings) {
    const Parameter *first = NULL;
    int64_t overflows = 0;
    for (int i = 0; i < weights->count; i++) {
        int index = model_parameter(model, weights->items[i].name);
        const Parameter *parameter = &model->parameters.items[index];
        if (dtype_size(parameter->value.dtype) >= dtype_size(DTYPE_F32)) continue;
        TRY(count_overflows(&weights->items[i].tensor, parameter->value.dtype, &overflows));
        if (overflows && !first) first = parameter;
    }
    if (first)
        warnings_add(warnings, WARNING_OVERFLOWED_WEIGHTS,
                     "%s has infinity in place of %" PRId64 " of the trained values, which overflow %s, the first in "
                     "\"%s\"; %s has them in float32, so load that into a float32 model",
                     path, overflows, dtype_name(first->value.dtype), first->name, weights->items[0].tensor.path);
    return NULL;
}

Onnx__ModelProto *trained_model_graph(Arena *arena, const Model *model, Strings outputs) {
    Onnx__ModelProto *graph = message_copy(arena, &model->file->model->base);
    if (outputs.count) onnx_keep_outputs(arena, graph, outputs);
    return graph;
}

// Those of the file's weights that the graph still has.
static Error *list_weights(Arena *arena, const Model *model, const Onnx__GraphProto *graph, const char *path,
                           NamedTensors *weights) {
    NamedTensors stored = {0};
    TRY(safetensors_list(arena, path, &stored));
    Table initializers = {0};
    for (size_t i = 0; i < graph->n_initializer; i++)
        table_put(arena, &initializers, graph->initializer[i]->name, graph->initializer[i]);
    for (int i = 0; i < stored.count; i++) {
        NamedTensor weight = stored.items[i];
        int index = model_parameter(model, weight.name);
        if (index < 0 || !table_get(&initializers, weight.name)) continue;
        weight.tensor.shape = model->parameters.items[index].value.shape; // of a grouped weight, the first copy
        LIST_PUSH(arena, *weights, weight);
    }
    return NULL;
}

Error *trained_model_write(const Model *model, Onnx__ModelProto *graph, const char *weights_path, const char *path,
                           Warnings *warnings) {
    OnnxFile file = {.path = model->file->path, .model = graph};
    NamedTensors weights = {0};
    Error *error = list_weights(&file.arena, model, graph->graph, weights_path, &weights);
    if (!error) error = onnx_file_save(&file, &weights, path);
    if (!error) error = warn_of_overflows(model, &weights, path, warnings);
    arena_free(&file.arena);
    return error;
}
