// Rank 0 reads the manifest; the ranks then check the tensors between them, and each loads what it holds.
#include "orchestrator/train/restore.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "comm/liveness.h"
#include "orchestrator/output/checkpoint_files.h"
#include "orchestrator/train/earlier_rules.h"
#include "orchestrator/train/identity.h"
#include "runtime/kernels/arithmetic.h"

// What the other ranks need of a manifest.
typedef struct Contents {
    int64_t is_final;        // its error ends the search, since an older checkpoint would be no better
    int64_t unchanged_since; // as in Checkpointer, were the run to go on from here
    Progress progress;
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

static int64_t arithmetic_of(const json_t *manifest) {
    return json_integer_value(json_object_get(manifest, "arithmetic"));
}

static void warn_of_other_bits(const Rank *rank, const json_t *manifest, const char *path) {
    const char *device = json_string_value(json_object_get(manifest, "device"));
    if (arithmetic_of(manifest) != ARITHMETIC_VERSION)
        warnings_add(rank->warnings, WARNING_OTHER_ARITHMETIC,
                     "%s was computed with version %" PRId64 " of tutti's arithmetic, and this tutti has version %d, "
                     "so the last bits will differ from an unbroken run's",
                     path, arithmetic_of(manifest), ARITHMETIC_VERSION);
    else if (rank->job->train.precision == PRECISION_BF16 && device && strcmp(device, rank->facts.device) != 0)
        warnings_add(
            rank->warnings, WARNING_OTHER_DEVICE,
            "%s was made with %s, and this run has %s, so in bfloat16 its last bits may differ from an unbroken run's",
            path, device, rank->facts.device);
}

static int64_t unchanged_since(const Checkpointer *checkpointer, const json_t *manifest, int64_t step) {
    bool has_changed =
        arithmetic_of(manifest) != ARITHMETIC_VERSION ||
        identity_changed_key(checkpointer->rank->job, checkpointer->identity, json_object_get(manifest, "job"));
    return has_changed ? step : json_integer_value(json_object_get(manifest, "unchanged_since"));
}

static Progress progress_of(const json_t *manifest) {
    const json_t *progress = json_object_get(manifest, "progress"), *best = json_object_get(progress, "best");
    return (Progress){.step = json_integer_value(json_object_get(progress, "step")),
                      .best = json_is_number(best) ? json_number_value(best) : NAN,
                      .stale = json_integer_value(json_object_get(progress, "stale")),
                      .reductions = json_integer_value(json_object_get(progress, "reductions"))};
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
    if (!error) warn_of_other_bits(checkpointer->rank, manifest, path);
    if (!error) contents->unchanged_since = unchanged_since(checkpointer, manifest, step);
    contents->progress = progress_of(manifest);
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

Error *checkpoint_check_sum(Group *world, const char *checkpoint, uint64_t checksum) {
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

// Bytes of this rank's part of an entry that starts at that offset.
static Error *read_entry(const Checkpointer *checkpointer, const InputFile *file, int64_t offset, const Entry *entry,
                         Span bytes, void *data) {
    if (!entry->is_cut) return input_read(file, offset + bytes.first, bytes.count, data);
    TensorRef stored = {DTYPE_F32, entry->shape, .path = file->path, .offset = offset};
    Span floats = {bytes.first / (int64_t)sizeof(float), bytes.count / (int64_t)sizeof(float)};
    return tensor_ref_read_part(&stored, weight_stripes(checkpointer->rank, entry->parameter), floats, data);
}

static Error *load_tensors(const Checkpointer *checkpointer, const char *path, const Contents *contents) {
    InputFile file;
    Error *error = input_open(&file, path);
    for (int i = 0; i < checkpointer->entries.count && !error; i++) {
        const Entry *entry = &checkpointer->entries.items[i];
        error = read_entry(checkpointer, &file, contents->offsets[i], entry, entry->held, entry->memory.host);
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

static const char *path_of(const Checkpointer *checkpointer, int64_t step) {
    return checkpoint_path(&checkpointer->rank->arena, checkpointer->folder, step, true);
}

// Checks the manifest and the tensors' checksum. The contents lie in the rank's arena, even after an error.
static Error *open_checkpoint(const Checkpointer *checkpointer, int64_t step, Contents **result) {
    Rank *rank = checkpointer->rank;
    const char *path = path_of(checkpointer, step);
    size_t size = sizeof(Contents) + (size_t)checkpointer->entries.count * sizeof(int64_t);
    Contents *contents = *result = arena_allocate(&rank->arena, size);
    Error *error =
        group_agree(rank->world, rank_leads(rank) ? read_contents(checkpointer, path, step, contents) : NULL);
    group_broadcast(rank->world, 0, contents, (int64_t)size);
    if (error) return error;
    contents->is_final = false;
    return checkpoint_check_sum(rank->world, path, contents->file.checksum);
}

static Error *try_checkpoint(Checkpointer *checkpointer, int64_t step, bool *is_final) {
    Rank *rank = checkpointer->rank;
    Contents *contents;
    Error *error = open_checkpoint(checkpointer, step, &contents);
    *is_final = contents->is_final;
    if (error) return error;
    TRY(load_tensors(checkpointer, path_join(&rank->arena, path_of(checkpointer, step), CHECKPOINT_TENSORS), contents));
    checkpointer->saved_step = rank->facts.step = step;
    rank->facts.progress = contents->progress;
    checkpointer->unchanged_since = contents->unchanged_since;
    return NULL;
}

Error *checkpoint_load(Checkpointer *checkpointer, int64_t step) {
    bool is_final = false;
    Error *error = try_checkpoint(checkpointer, step, &is_final);
    return is_final ? error : error_wrap(error, "%s", path_of(checkpointer, step));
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
        bool is_final = false;
        int warnings = rank->warnings->list.count;
        Error *error = try_checkpoint(checkpointer, step, &is_final);
        if (!error || is_final || error->status != STATUS_BAD_INPUT) return error;
        rank->warnings->list.count = warnings;
        damage = arena_format(&rank->arena, "%s is damaged: %s", path_of(checkpointer, step), error->message);
        warnings_add(rank->warnings, WARNING_DAMAGED_CHECKPOINT, "%s; trying the one before", damage);
        error_free(error);
    }
    if (!damage) return NULL;
    return error_input("no checkpoint in %s is sound (%s); to start afresh, use --overwrite or another output.dir",
                       checkpointer->folder, damage);
}

static Error *read_repeatable_since(const Checkpointer *checkpointer, int64_t step, int64_t *since) {
    const char *path = path_of(checkpointer, step);
    const Job *job = checkpointer->rank->job;
    json_t *manifest = NULL;
    Error *error =
        error_wrap(checkpoint_read_manifest(path, step, &manifest, &(TensorFile){0}, &(bool){false}), "%s", path);
    if (!error)
        error = identity_compare(checkpointer->rank->blueprint, checkpointer->identity,
                                 json_object_get(manifest, "job"), path, checkpointer->rank->warnings);
    const char *changed = identity_changed_key(job, checkpointer->identity, json_object_get(manifest, "job"));
    if (!error && arithmetic_of(manifest) != ARITHMETIC_VERSION)
        error = error_input("%s was computed with version %" PRId64
                            " of tutti's arithmetic, and this tutti has version %d, so it cannot repeat its bits",
                            path, arithmetic_of(manifest), ARITHMETIC_VERSION);
    if (!error && changed)
        error = job_error(job, changed, "%s was trained with another value, so this job does not repeat it", path);
    *since = json_integer_value(json_object_get(manifest, "unchanged_since"));
    json_decref(manifest);
    return error;
}

Error *checkpoint_repeatable_since(const Checkpointer *checkpointer, int64_t step, int64_t *since) {
    const Rank *rank = checkpointer->rank;
    TRY(group_agree(rank->world, rank_leads(rank) ? read_repeatable_since(checkpointer, step, since) : NULL));
    group_broadcast(rank->world, 0, since, sizeof *since);
    return NULL;
}

static Error *compare_entry(const Checkpointer *checkpointer, const InputFile *file, int64_t offset, const Entry *entry,
                            bool *is_equal) {
    float stored[4 * CHECKPOINT_BLOCK];
    const char *own = entry_written_memory(entry).host;
    *is_equal = true;
    for (int64_t at = 0; at < entry->written.count; at += sizeof stored) {
        int64_t bytes = min64(sizeof stored, entry->written.count - at);
        TRY(read_entry(checkpointer, file, offset, entry, (Span){entry->written.first + at, bytes}, stored));
        *is_equal &= !memcmp(stored, own + at, (size_t)bytes);
        liveness_poll();
    }
    return NULL;
}

static Error *compare_own_slices(const Checkpointer *checkpointer, const InputFile *file, const Contents *contents) {
    for (int i = 0; i < checkpointer->entries.count; i++) {
        const Entry *entry = &checkpointer->entries.items[i];
        bool is_equal = true;
        if (entry->written.count) TRY(compare_entry(checkpointer, file, contents->offsets[i], entry, &is_equal));
        if (!is_equal) return error_failure("\"%s\" has other bits here than in %s", entry->name, file->path);
    }
    return NULL;
}

Error *checkpoint_compare(const Checkpointer *checkpointer) {
    Rank *rank = checkpointer->rank;
    const char *path = path_of(checkpointer, rank->facts.step);
    Contents *contents;
    anchors_settle(checkpointer->anchors);
    rank_wait_for_device(rank);
    Error *error = open_checkpoint(checkpointer, rank->facts.step, &contents);
    if (error) return contents->is_final ? error : error_wrap(error, "%s", path);
    checkpoint_download_slices(checkpointer);
    InputFile file;
    error = input_open(&file, path_join(&rank->arena, path, CHECKPOINT_TENSORS));
    if (!error) error = compare_own_slices(checkpointer, &file, contents);
    input_close(&file);
    return group_agree(rank->world, error);
}
