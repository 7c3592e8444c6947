// Writes the weights and the trained model. Rank 0 never holds more than a chunk of another stage's weights.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "comm/liveness.h"
#include "orchestrator/output/trained_model.h"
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

Error *trainer_save_weights(Trainer *trainer, WhichWeights which, const char *path, Fingerprint *fingerprint) {
    Rank *rank = &trainer->rank;
    bool writes = rank_leads(rank);
    const WeightStore *store = which == EVALUATED_WEIGHTS ? evaluated_weights(trainer) : &trainer->weights;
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
                rank_defer_error(rank, collect_weight(store, i, copy, span, chunk));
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

static Error *write_model(Trainer *trainer, Arena *arena, const char *weights_path, const char *path) {
    const Blueprint *blueprint = &trainer->blueprint;
    Onnx__ModelProto *graph = trained_model_graph(arena, &blueprint->model, blueprint->job->model.outputs);
    return trained_model_write(&blueprint->model, graph, weights_path, path, trainer->rank.warnings);
}

Error *trainer_save_model(Trainer *trainer, const char *weights_path, const char *path) {
    Arena arena = {0};
    if (rank_leads(&trainer->rank)) rank_defer_error(&trainer->rank, write_model(trainer, &arena, weights_path, path));
    arena_free(&arena);
    return rank_agree(&trainer->rank);
}
