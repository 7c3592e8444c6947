// Writes the weights and the trained model. Rank 0 never holds more than a chunk of another stage's weights.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "comm/liveness.h"
#include "orchestrator/train/collect.h"
#include "orchestrator/train/parts.h"

enum { CHUNK = 1 << 18 };

static Error *start_file(const Blueprint *blueprint, OutputFile *file, const char *path) {
    NamedTensor *tensors = allocate((size_t)blueprint->weight_count, sizeof *tensors);
    for (int i = 0; i < blueprint->weight_count; i++) {
        const Weight *weight = &blueprint->weights[i];
        tensors[i] = (NamedTensor){weight->name, {DTYPE_F32, weight_whole_shape(weight)}};
    }
    Error *error = output_open(file, path);
    if (!error) error = safetensors_write_header(file, tensors, blueprint->weight_count);
    free(tensors);
    return error;
}

Error *trainer_save_weights(Trainer *trainer, const char *path, Fingerprint *fingerprint) {
    Rank *rank = &trainer->rank;
    bool writes = rank_leads(rank);
    OutputFile file = {0};
    float *chunk = allocate(CHUNK, sizeof *chunk);
    uint64_t hash = 0;
    if (writes) rank_defer_error(rank, start_file(rank->blueprint, &file, path));
    for (int i = 0; i < rank->blueprint->weight_count; i++) {
        const Weight *weight = &rank->blueprint->weights[i];
        hash = XXH3_64bits_withSeed(weight->name, strlen(weight->name), hash);
        for (int copy = 0; copy < weight->copies; copy++) {
            for (Span span = {0}; span.first < weight->count; span.first += CHUNK) {
                span.count = min64(CHUNK, weight->count - span.first);
                rank_defer_error(rank, collect_weight(&trainer->weights, i, copy, span, chunk));
                liveness_poll();
                if (!writes || rank->pending_error) continue;
                hash = XXH3_64bits_withSeed(chunk, (size_t)span.count * sizeof *chunk, hash);
                rank_defer_error(rank, output_write(&file, chunk, span.count * (int64_t)sizeof *chunk));
            }
        }
    }
    free(chunk);
    snprintf(fingerprint->chars, sizeof fingerprint->chars, "%016" PRIx64, hash);
    rank->pending_error = output_close(&file, rank->pending_error);
    return rank_agree(rank);
}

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

static Error *warn_of_overflows(const Rank *rank, const NamedTensors *weights, const char *path) {
    const Blueprint *blueprint = rank->blueprint;
    const Parameter *first = NULL;
    int64_t overflows = 0;
    for (int i = 0; i < weights->count; i++) {
        int index = model_parameter(&blueprint->model, weights->items[i].name);
        if (index < 0) continue;
        const Parameter *parameter = &blueprint->model.parameters.items[index];
        if (dtype_size(parameter->value.dtype) >= dtype_size(DTYPE_F32)) continue;
        TRY(count_overflows(&weights->items[i].tensor, parameter->value.dtype, &overflows));
        if (overflows && !first) first = parameter;
    }
    if (first)
        warnings_add(rank->warnings, WARNING_OVERFLOWED_WEIGHTS,
                     "%s has infinity in place of %" PRId64 " of the trained values, which overflow %s, the first in "
                     "\"%s\"; %s has them in float32, so load that into a float32 model",
                     path, overflows, dtype_name(first->value.dtype), first->name, weights->items[0].tensor.path);
    return NULL;
}

static Error *write_model(Trainer *trainer, Arena *arena, const char *weights_path, const char *path) {
    const Blueprint *blueprint = &trainer->blueprint;
    NamedTensors weights = {0};
    TRY(safetensors_list(arena, weights_path, &weights));
    for (int i = 0; i < weights.count; i++) { // of a grouped weight, the first copy
        int index = model_parameter(&blueprint->model, weights.items[i].name);
        if (index >= 0) weights.items[i].tensor.shape = blueprint->weights[index].shape;
    }
    TRY(onnx_file_save(blueprint->model.file, &weights, path));
    return warn_of_overflows(&trainer->rank, &weights, path);
}

Error *trainer_save_model(Trainer *trainer, const char *weights_path, const char *path) {
    Arena arena = {0};
    if (rank_leads(&trainer->rank)) rank_defer_error(&trainer->rank, write_model(trainer, &arena, weights_path, path));
    arena_free(&arena);
    return rank_agree(&trainer->rank);
}
