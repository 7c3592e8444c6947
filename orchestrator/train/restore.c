// Resuming. Rank 0 reads the manifest; the ranks then check the tensors between them, and each loads what it holds.
#include <inttypes.h>
#include <string.h>

#include "comm/liveness.h"
#include "orchestrator/output/checkpoint_files.h"
#include "orchestrator/train/checkpoint.h"
#include "orchestrator/train/earlier_rules.h"
#include "orchestrator/train/identity.h"

// What the other ranks need of a manifest.
typedef struct Contents {
    int64_t is_final; // its error ends the search, since an older checkpoint would be no better
    TensorFile file;
    int64_t offsets[]; // by entry
} Contents;

static Error *find_entries(const Checkpointer *checkpointer, const json_t *manifest, Contents *contents) {
    const json_t *tensors = json_object_get(manifest, "tensors");
    for (int i = 0; i < checkpointer->entries.count; i++) {
        const Entry *entry = &checkpointer->entries.items[i];
        const json_t *listed = json_array_get(tensors, (size_t)i);
        const char *name = json_string_value(json_object_get(listed, "name")); // null where it is not UTF-8
        int64_t offset = contents->offsets[i] = json_integer_value(json_object_get(listed, "offset"));
        if (!listed || (name && strcmp(name, entry->name) != 0) || offset < 0 || offset > contents->file.bytes ||
            shape_count(entry->shape) * dtype_size(entry->dtype) > contents->file.bytes - offset)
            return error_input("it lacks the tensor \"%s\"", entry->name);
    }
    return NULL;
}

static Error *read_contents(const Checkpointer *checkpointer, const char *path, int64_t step, Contents *contents) {
    const Blueprint *blueprint = checkpointer->rank->blueprint;
    Warnings *warnings = checkpointer->rank->warnings;
    json_t *manifest = NULL;
    bool too_new = false;
    Error *error = checkpoint_read_manifest(path, step, &manifest, &contents->file, &too_new);
    contents->is_final = too_new || !error;
    if (!error) error = check_trained_by_earlier_rules(blueprint, manifest, path);
    if (!error)
        error = identity_compare(blueprint, checkpointer->identity, json_object_get(manifest, "job"), path, warnings);
    if (!error && step > blueprint->steps)
        error = job_error(blueprint->job, blueprint->job->train.steps ? "train.steps" : "train.epochs",
                          "the run would end at step %" PRId64 ", and %s is past that", blueprint->steps, path);
    const char *device = json_string_value(json_object_get(manifest, "device"));
    if (!error && device && strcmp(device, checkpointer->rank->facts.device) != 0)
        warnings_add(warnings, WARNING_OTHER_DEVICE,
                     "%s was made with %s, and this run has %s, so its last bits may differ from an unbroken run's",
                     path, device, checkpointer->rank->facts.device);
    if (!error) error = find_entries(checkpointer, manifest, contents);
    json_decref(manifest);
    return error;
}

static Error *sum_own_chunks(Group *world, const InputFile *file, uint64_t *sum) {
    enum { CHUNK = 256 * CHECKPOINT_BLOCK };
    char *chunk = allocate(CHUNK, 1);
    Error *error = NULL;
    int64_t stride = (int64_t)group_size(world) * CHUNK;
    for (int64_t at = (int64_t)group_rank(world) * CHUNK; at < file->size && !error; at += stride) {
        error = input_read(file, at, min64(CHUNK, file->size - at), chunk);
        *sum += checkpoint_checksum(chunk, min64(CHUNK, file->size - at), at);
        liveness_poll();
    }
    free(chunk);
    return error;
}

// Rank 0 has seen the file whole, so whatever keeps a rank from reading it is no damage of the checkpoint's.
static Error *agree_on_reading(Group *world, Error *error) {
    if (error) error->status = STATUS_FAILURE;
    return group_agree(world, error);
}

Error *checkpoint_verify(Group *world, const char *checkpoint, uint64_t checksum) {
    Arena arena = {0};
    InputFile file;
    uint64_t sum = 0;
    Error *error = input_open(&file, path_join(&arena, checkpoint, CHECKPOINT_TENSORS));
    if (!error) error = sum_own_chunks(world, &file, &sum);
    input_close(&file);
    arena_free(&arena);
    TRY(agree_on_reading(world, error));
    bool matches = (uint64_t)group_sum(world, (int64_t)sum) == checksum;
    return matches ? NULL : error_input("%s does not match its checksum", CHECKPOINT_TENSORS);
}

static Error *load_tensors(const Checkpointer *checkpointer, const char *path, const Contents *contents) {
    InputFile file;
    Error *error = input_open(&file, path);
    for (int i = 0; i < checkpointer->entries.count && !error; i++) {
        const Entry *entry = &checkpointer->entries.items[i];
        error = input_read(&file, contents->offsets[i] + entry->held.first, entry->held.count, entry->memory.host);
    }
    input_close(&file);
    TRY(agree_on_reading(checkpointer->rank->world, error));
    Device *device = checkpointer->rank->device;
    for (int i = 0; i < checkpointer->entries.count; i++) {
        const Entry *entry = &checkpointer->entries.items[i];
        if (entry->memory.device.buffer) mirror_upload(device, entry->memory, entry->held.count);
    }
    device_finish(device);
    return NULL;
}

static Error *try_checkpoint(const Checkpointer *checkpointer, const char *path, int64_t step, bool *is_final) {
    Rank *rank = checkpointer->rank;
    size_t size = sizeof(Contents) + (size_t)checkpointer->entries.count * sizeof(int64_t);
    Contents *contents = arena_allocate(&rank->arena, size);
    Error *error =
        group_agree(rank->world, rank_leads(rank) ? read_contents(checkpointer, path, step, contents) : NULL);
    group_broadcast(rank->world, 0, contents, (int64_t)size);
    *is_final = error && contents->is_final;
    if (!error) error = checkpoint_verify(rank->world, path, contents->file.checksum);
    return error ? error : load_tensors(checkpointer, path_join(&rank->arena, path, CHECKPOINT_TENSORS), contents);
}

Error *checkpoint_restore(Checkpointer *checkpointer) {
    Rank *rank = checkpointer->rank;
    Steps steps = {0};
    TRY(group_agree(rank->world,
                    rank_leads(rank) ? checkpoint_steps(&rank->arena, checkpointer->folder, &steps) : NULL));
    const char *damage = NULL;
    for (int i = 0;; i++) {
        int64_t step = i < steps.count ? steps.items[i] : 0;
        group_broadcast(rank->world, 0, &step, sizeof step);
        if (!step) break;
        const char *path = checkpoint_path(&rank->arena, checkpointer->folder, step, true);
        bool is_final = false;
        int warnings = rank->warnings->list.count;
        Error *error = try_checkpoint(checkpointer, path, step, &is_final);
        if (!error) checkpointer->saved_step = rank->facts.step = step;
        if (!error || is_final || error->status != STATUS_BAD_INPUT) return error;
        rank->warnings->list.count = warnings;
        damage = arena_format(&rank->arena, "%s is damaged: %s", path, error->message);
        warnings_add(rank->warnings, WARNING_DAMAGED_CHECKPOINT, "%s; trying the one before", damage);
        error_free(error);
    }
    if (!damage) return NULL;
    return error_input("no checkpoint in %s is sound (%s); to start afresh, use --overwrite or another output.dir",
                       checkpointer->folder, damage);
}
