#include "orchestrator/cli/export_weights.h"

#include <string.h>

#include "orchestrator/output/best_weights.h"
#include "orchestrator/output/checkpoint_files.h"
#include "orchestrator/plan/newest_weights.h"
#include "orchestrator/plan/starting_weights.h"

enum { CHUNK_BYTES = 256 * CHECKPOINT_BLOCK, CHUNK = CHUNK_BYTES / sizeof(float) };

static Error *choose_best(Blueprint *blueprint) {
    const char *folder = blueprint->job->output.dir, *path;
    TRY(best_weights_find(&blueprint->arena, folder, &path));
    if (path) return starting_weights_read(blueprint, path);
    return error_input("%s has no best.safetensors, which a run gets when it first evaluates; leave out --best",
                       folder);
}

static Error *choose_newest(Blueprint *blueprint) {
    TRY(newest_weights_read(blueprint));
    if (blueprint->weights_origin != WEIGHTS_OF_START) return NULL;
    return error_input("%s has neither weights nor a checkpoint yet; wait for one, or lower output.checkpoint_every",
                       blueprint->job->output.dir);
}

static Error *check_sum(const InputFile *file, uint64_t checksum) {
    char *chunk = allocate(CHUNK_BYTES, 1);
    Error *error = NULL;
    uint64_t sum = 0;
    for (int64_t at = 0; at < file->size; at += CHUNK_BYTES) {
        int64_t bytes = min64(CHUNK_BYTES, file->size - at);
        error = input_read(file, at, bytes, chunk);
        if (error) break;
        sum += checkpoint_checksum(chunk, bytes, at);
    }
    free(chunk);
    return error || sum == checksum ? error : error_input("%s does not match its checksum", file->path);
}

// A run's files of weights all have one layout, so it does no harm if a newer one has taken the name by now.
static Error *choose_and_hold(Blueprint *blueprint, WeightsChoice choice, InputFile *source) {
    TRY(choice == CHOOSE_BEST ? choose_best(blueprint) : choose_newest(blueprint));
    bool is_checkpoint = blueprint->weights_origin == WEIGHTS_OF_CHECKPOINT;
    const char *path = blueprint->weights_file;
    if (is_checkpoint) path = path_join(&blueprint->arena, path, CHECKPOINT_TENSORS);
    TRY(input_open(source, path));
    const char *held = arena_format(&blueprint->arena, "/proc/self/fd/%d", source->descriptor);
    for (int i = 0; i < blueprint->weight_count; i++) {
        TensorRef *start = &blueprint->weights[i].start;
        if (start->path && !strcmp(start->path, path)) start->path = held;
    }
    return is_checkpoint ? check_sum(source, blueprint->checkpoint_checksum) : NULL;
}

// Training may remove a file between its being found and its being opened.
Error *export_weights_open(Blueprint *blueprint, WeightsChoice choice, InputFile *source) {
    enum { ATTEMPTS = 5 };
    *source = (InputFile){.descriptor = -1};
    for (int attempt = 1;; attempt++) {
        Error *error = choose_and_hold(blueprint, choice, source);
        bool is_held = source->descriptor >= 0;
        if (!error || is_held || attempt == ATTEMPTS) return error;
        error_free(error);
    }
}

static int64_t copies_of(const Weight *weight) { return weight->start_copies + weight->later_copies.count; }

static Error *write_header(const Blueprint *blueprint, OutputFile *file) {
    NamedTensor *tensors = allocate((size_t)blueprint->weight_count, sizeof *tensors);
    for (int i = 0; i < blueprint->weight_count; i++) {
        const Weight *weight = &blueprint->weights[i];
        bool is_stacked = weight->start.shape.rank > weight->shape.rank || weight->later_copies.count;
        Shape shape = is_stacked ? shape_insert(weight->shape, 0, copies_of(weight)) : weight->shape;
        tensors[i] = (NamedTensor){.name = weight->name, .tensor = {.dtype = DTYPE_F32, .shape = shape}};
    }
    Error *error = safetensors_write_header(file, tensors, blueprint->weight_count);
    free(tensors);
    return error;
}

static Error *write_values(const TensorRef *tensor, float *chunk, OutputFile *file) {
    int64_t all = shape_count(tensor->shape);
    for (int64_t first = 0; first < all; first += CHUNK) {
        int64_t count = min64(CHUNK, all - first);
        TRY(tensor_ref_read(tensor, first, count, DTYPE_F32, chunk));
        TRY(output_write(file, chunk, count * (int64_t)sizeof *chunk));
    }
    return NULL;
}

static Error *write_weights(const Blueprint *blueprint, float *chunk, OutputFile *file) {
    TRY(write_header(blueprint, file));
    for (int i = 0; i < blueprint->weight_count; i++) {
        const Weight *weight = &blueprint->weights[i];
        TensorRef copy = weight->start;
        TRY(write_values(&copy, chunk, file));
        for (int j = 0; j < weight->later_copies.count; j++) {
            copy.offset = weight->later_copies.items[j];
            TRY(write_values(&copy, chunk, file));
        }
    }
    return NULL;
}

Error *export_weights_write(const Blueprint *blueprint, const char *path) {
    OutputFile file = {0};
    float *chunk = allocate(CHUNK, sizeof *chunk);
    Error *error = output_open(&file, path);
    if (!error) error = write_weights(blueprint, chunk, &file);
    free(chunk);
    return output_close(&file, error);
}
