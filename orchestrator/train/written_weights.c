#include "orchestrator/train/written_weights.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "base/folder.h"
#include "orchestrator/output/checkpoint_files.h"
#include "orchestrator/output/run_folder.h"
#include "orchestrator/train/parts.h"

static const char NOTE[] = ".unsaved-write";

static bool trains(const Trainer *trainer) { return trainer->blueprint.purpose == PURPOSE_TRAIN; }

static const char *note_path(const Trainer *trainer, Arena *arena) {
    return path_join(arena, trainer->rank.job->output.dir, NOTE);
}

// This rank's copy of a weight that is not trained. Every rank keeps one that no stage holds, on the host alone.
static Mirror frozen_memory(Trainer *trainer, int parameter) {
    Weight *weight = &trainer->blueprint.weights[parameter];
    WrittenWeights *written = &trainer->written;
    Arena *arena = &trainer->rank.arena;
    if (weight->home >= 0) return weight_store_held(&trainer->weights, parameter);
    if (!written->unheld) written->unheld = ARENA_NEW(arena, float *, trainer->blueprint.weight_count);
    if (!written->unheld[parameter]) written->unheld[parameter] = ARENA_NEW(arena, float, weight->count);
    weight->start = (TensorRef){DTYPE_F32, weight->shape, written->unheld[parameter]};
    weight->start_copies = 1;
    return (Mirror){.host = written->unheld[parameter]};
}

static bool training_changes(const Blueprint *blueprint, int parameter) {
    return weight_is_trained(&blueprint->weights[parameter]) ||
           compiled_result(blueprint_main(blueprint), RESULT_STATISTIC, parameter);
}

static void add_to_checkpoints(Trainer *trainer, int parameter) {
    WrittenWeights *written = &trainer->written;
    if (!written->is_added) written->is_added = ARENA_NEW(&trainer->rank.arena, bool, trainer->blueprint.weight_count);
    if (training_changes(&trainer->blueprint, parameter) || written->is_added[parameter]) return;
    written->is_added[parameter] = true;
    checkpointer_add_written(&trainer->checkpointer, parameter, frozen_memory(trainer, parameter));
}

// ---- Writing.

// What rank 0 was given. The floats follow.
typedef struct Write {
    int64_t parameter, copies;
    uint64_t hash;
} Write;

static Error *take_values(const Weight *weight, const TensorRef *values, Pages *floats, Write *write) {
    bool is_whole = shape_equal(values->shape, weight_whole_shape(weight));
    if (!dtype_is_float(values->dtype) || !(is_whole || shape_equal(values->shape, weight->shape)))
        return error_input("the array is %s%s, and the weight is floats of %s", dtype_name(values->dtype),
                           shape_text(values->shape).chars, shape_text(weight_whole_shape(weight)).chars);
    int64_t count = shape_count(values->shape);
    TRY(pages_reserve(floats, (size_t)float_bytes(count)));
    TRY(tensor_ref_read(values, 0, count, DTYPE_F32, floats->data));
    const float *given = floats->data;
    for (int64_t i = 0; i < count; i++) // a frozen mask may well hold an infinity
        if (isnan(given[i]) || (isinf(given[i]) && weight_is_trained(weight)))
            return error_input("element %" PRId64 " is %g in float32", i, (double)given[i]);
    write->copies = is_whole ? weight->copies : 1;
    write->hash = XXH3_64bits(given, (size_t)float_bytes(count));
    return NULL;
}

static Error *check_arguments(Trainer *trainer, const char *name, const TensorRef *values, Pages *floats, Write *own) {
    int parameter;
    TRY(find_weight_named(&trainer->blueprint, name, &parameter));
    own->parameter = parameter;
    if (!values) return rank_leads(&trainer->rank) ? error_input("rank 0 gives no values for \"%s\"", name) : NULL;
    return error_wrap(take_values(&trainer->blueprint.weights[parameter], values, floats, own), "writing \"%s\"", name);
}

// Leaves every rank with rank 0's values.
static Error *agree_on_write(Trainer *trainer, const char *name, const TensorRef *values, Pages *floats, Write *write) {
    Rank *rank = &trainer->rank;
    Write own = {0};
    TRY(group_agree(rank->world, check_arguments(trainer, name, values, floats, &own)));
    *write = own;
    group_broadcast(rank->world, 0, write, sizeof *write);
    int64_t bytes = float_bytes(write->copies * trainer->blueprint.weights[write->parameter].count);
    Error *error = values ? NULL : pages_reserve(floats, (size_t)bytes);
    if (!error && (own.parameter != write->parameter || (values && own.hash != write->hash)))
        error = error_input("rank %d writes \"%s\", and rank 0 another weight or other values; give every rank the "
                            "same name, and the same values or none",
                            rank->facts.rank, name);
    TRY(group_agree(rank->world, error));
    if (group_sum(rank->world, !values)) group_broadcast(rank->world, 0, floats->data, bytes);
    return NULL;
}

static Error *leave_note(Trainer *trainer, const char *name) {
    const RankFacts *facts = &trainer->rank.facts;
    if (!trainer->written.has_claimed) TRY(run_folder_claim(trainer->rank.job->output.dir, NOTE));
    trainer->written.has_claimed = true;
    Arena arena = {0};
    Text note = {0};
    text_add(&note, "%" PRId64 " \"%s\" after step %" PRId64, facts->weights_written + 1, name, facts->step);
    Error *error = file_write_text(note_path(trainer, &arena), &note);
    arena_free(&arena);
    return error;
}

static Error *prepare_checkpoints(Trainer *trainer, int parameter) {
    Rank *rank = &trainer->rank;
    TRY(trainer_finish_checkpoint(trainer)); // one that is under way reads the weights where they lie
    bool needs_note = rank_leads(rank) && !checkpoint_lacks_writes(&trainer->checkpointer);
    TRY(group_agree(rank->world, needs_note ? leave_note(trainer, rank->blueprint->weights[parameter].name) : NULL));
    add_to_checkpoints(trainer, parameter);
    // This step's checkpoint may be from before the write, so repeating can start only from a later one.
    trainer->checkpointer.unchanged_since = rank->facts.step + 1;
    return NULL;
}

static void store_values(Trainer *trainer, Write write, const float *values) {
    int parameter = (int)write.parameter;
    const Weight *weight = &trainer->blueprint.weights[parameter];
    if (weight->home < 0) {
        memcpy(frozen_memory(trainer, parameter).host, values, (size_t)float_bytes(weight->count));
        return;
    }
    if (write.copies > 1) values += trainer->teams[weight->set].copy * weight->count;
    weight_store_write(&trainer->weights, parameter, values);
    if (trainer_averages(trainer) && weight_is_trained(weight))
        weight_store_write(&trainer->averages, parameter, values);
}

Error *trainer_write_weight(Trainer *trainer, const char *name, const TensorRef *values) {
    Pages floats = {0};
    Write write = {0};
    Error *error = agree_on_write(trainer, name, values, &floats, &write);
    if (!error && trains(trainer)) error = prepare_checkpoints(trainer, (int)write.parameter);
    if (!error) {
        store_values(trainer, write, floats.data);
        trainer->rank.facts.weights_written++;
    }
    pages_release(&floats);
    return error;
}

Error *written_weights_outdate_results(Trainer *trainer) {
    Rank *rank = &trainer->rank;
    if (!rank->facts.step || !checkpoint_lacks_writes(&trainer->checkpointer)) return NULL;
    RunFolder folder = {.path = rank->job->output.dir};
    int64_t saved_step = 0;
    Error *error = rank_leads(rank) ? run_folder_saved_step(folder.path, &saved_step) : NULL;
    if (!error && saved_step == rank->facts.step) error = run_folder_remove_results(&folder);
    arena_free(&folder.arena);
    return group_agree(rank->world, error);
}

// ---- Resuming.

typedef struct SavedWeight {
    int64_t parameter, offset;
} SavedWeight;

// What the other ranks need of a manifest.
typedef struct Saved {
    int64_t writes, count;
    SavedWeight frozen[]; // in the manifest's order
} Saved;

static void list_frozen(const Blueprint *blueprint, const json_t *tensors, Saved *saved) {
    static const char prefix[] = "weight/";
    for (size_t i = 0; i < json_array_size(tensors) && saved->count < blueprint->weight_count; i++) {
        const json_t *tensor = json_array_get(tensors, i);
        const char *name = json_string_value(json_object_get(tensor, "name"));
        if (!name || strncmp(name, prefix, strlen(prefix)) != 0) continue;
        int parameter = model_parameter(&blueprint->model, name + strlen(prefix));
        if (parameter < 0 || training_changes(blueprint, parameter)) continue;
        saved->frozen[saved->count++] = (SavedWeight){parameter, json_integer_value(json_object_get(tensor, "offset"))};
    }
}

static Error *read_manifest(const Rank *rank, const char *checkpoint, Saved *saved) {
    json_t *manifest;
    Error *error = checkpoint_read_manifest(checkpoint, rank->facts.step, &manifest, &(TensorFile){0}, &(bool){false});
    saved->writes = error ? 0 : json_integer_value(json_object_get(manifest, CHECKPOINT_WRITES));
    if (saved->writes) list_frozen(rank->blueprint, json_object_get(manifest, "tensors"), saved);
    json_decref(manifest);
    return error;
}

static Error *load_frozen(Trainer *trainer, const char *file, SavedWeight saved) {
    int parameter = (int)saved.parameter;
    const Weight *weight = &trainer->blueprint.weights[parameter];
    TensorRef values = {DTYPE_F32, weight->shape, .path = file, .offset = saved.offset};
    Mirror memory = frozen_memory(trainer, parameter);
    add_to_checkpoints(trainer, parameter);
    Span held = held_slice(&trainer->rank, parameter);
    if (memory.host) TRY(tensor_ref_read_part(&values, weight_stripes(&trainer->rank, parameter), held, memory.host));
    if (memory.device.buffer) mirror_upload(trainer->rank.device, memory, float_bytes(held.count));
    return NULL;
}

Error *written_weights_restore(Trainer *trainer) {
    Rank *rank = &trainer->rank;
    if (!rank->facts.step) return NULL;
    const char *checkpoint = checkpoint_path(&rank->arena, trainer->checkpointer.folder, rank->facts.step, true);
    size_t size = sizeof(Saved) + (size_t)trainer->blueprint.weight_count * sizeof(SavedWeight);
    Saved *saved = arena_allocate(&rank->arena, size);
    TRY(group_agree(rank->world, rank_leads(rank) ? read_manifest(rank, checkpoint, saved) : NULL));
    group_broadcast(rank->world, 0, saved, (int64_t)size);
    trainer->checkpointer.saved_writes = rank->facts.weights_written = saved->writes;
    const char *file = path_join(&rank->arena, checkpoint, CHECKPOINT_TENSORS);
    for (int i = 0; i < saved->count; i++) rank_defer_error(rank, load_frozen(trainer, file, saved->frozen[i]));
    rank_wait_for_device(rank);
    return rank_agree(rank);
}

// The note has the number of the write, and then says which it was.
static Error *warn_by_note(Trainer *trainer) {
    enum { LONGEST = 1 << 20 };
    Rank *rank = &trainer->rank;
    char *note, *description;
    int64_t bytes;
    TRY(file_read_if_present(&rank->arena, note_path(trainer, &rank->arena), LONGEST, &note, &bytes));
    if (!note || strtoll(note, &description, 10) <= rank->facts.weights_written) return NULL;
    warnings_add(rank->warnings, WARNING_LOST_WRITE,
                 "a program wrote the weight%s, but the run goes on after step %" PRId64
                 " without that write or any later one; write them again, and call tutti_checkpoint to keep them",
                 description, rank->facts.step);
    return NULL;
}

Error *written_weights_warn_of_lost(Trainer *trainer) {
    return group_agree(trainer->rank.world, rank_leads(&trainer->rank) ? warn_by_note(trainer) : NULL);
}

Error *written_weights_forget_lost(Trainer *trainer) {
    Rank *rank = &trainer->rank;
    return group_agree(rank->world, rank_leads(rank) ? file_remove(note_path(trainer, &rank->arena)) : NULL);
}
