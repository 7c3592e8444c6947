#include "orchestrator/train/checkpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "comm/liveness.h"
#include "orchestrator/output/checkpoint_files.h"
#include "orchestrator/train/identity.h"
#include "runtime/kernels/arithmetic.h"

static Span in_bytes(Span floats) {
    return (Span){floats.first * (int64_t)sizeof(float), floats.count * (int64_t)sizeof(float)};
}

static void add_entry(Checkpointer *checkpointer, Entry entry) {
    entry.offset = checkpointer->bytes;
    checkpointer->bytes += round_up(shape_count(entry.shape) * dtype_size(entry.dtype), CHECKPOINT_BLOCK);
    if (!entry.memory.host) entry.held = entry.written = (Span){0};
    LIST_PUSH(&checkpointer->rank->arena, checkpointer->entries, entry);
}

static bool is_statistic(const Blueprint *blueprint, int parameter) {
    return compiled_result(blueprint_main(blueprint), RESULT_STATISTIC, parameter) != NULL;
}

// A rank saves what it owns of a weight. Where all shards own the same, the first does.
static Entry entry_of_weight(const Checkpointer *checkpointer, int parameter, const char *name, bool is_own_copy) {
    Rank *rank = checkpointer->rank;
    const Weight *weight = &rank->blueprint->weights[parameter];
    bool saves = is_own_copy && rank->facts.stage == max_int(weight->home, 0) &&
                 (weight_is_cut(weight) || rank->facts.shard == 0);
    return (Entry){.name = arena_format(&rank->arena, "weight/%s", name),
                   .dtype = DTYPE_F32,
                   .shape = weight->shape,
                   .is_cut = weight_is_cut(weight),
                   .parameter = parameter,
                   .held = in_bytes(held_slice(rank, parameter)),
                   .written = saves ? in_bytes(owned_slice(rank, checkpointer->teams, parameter)) : (Span){0}};
}

static void add_weight(Checkpointer *checkpointer, const WeightStore *store, const WeightStore *averages,
                       const Optimizer *optimizer, int parameter, int copy) {
    Rank *rank = checkpointer->rank;
    const Weight *weight = &rank->blueprint->weights[parameter];
    const char *name =
        weight_is_grouped(weight) ? arena_format(&rank->arena, "%s/%d", weight->name, copy) : weight->name;
    bool is_own_copy = copy == store->teams[weight->set].copy,
         is_at_home = is_own_copy && weight->home == rank->facts.stage;
    Entry values = entry_of_weight(checkpointer, parameter, name, is_own_copy);
    if (is_own_copy) values.memory = weight_store_held(store, parameter);
    add_entry(checkpointer, values);
    if (!weight_is_trained(weight)) return;
    if (averages) {
        values.name = arena_format(&rank->arena, "ema/%s", name);
        if (is_own_copy) values.memory = weight_store_held(averages, parameter);
        add_entry(checkpointer, values);
    }
    for (int i = 0; i < optimizer_states_of(weight); i++) {
        Entry state = {.name = arena_format(&rank->arena, "state%d/%s", i, name),
                       .dtype = DTYPE_F32,
                       .shape = weight->shape,
                       .is_cut = values.is_cut,
                       .parameter = parameter,
                       .written = values.written};
        // Each stage that holds a sparse table updates it.
        if (is_at_home || (weight->use.is_sparse && weight_store_holds(store, parameter))) {
            state.memory = optimizer->states[parameter].parts[i];
            state.held = in_bytes(updated_slice(rank, store->teams, parameter));
        }
        add_entry(checkpointer, state);
    }
}

void checkpointer_add_written(Checkpointer *checkpointer, int parameter, Mirror memory) {
    Entry entry = entry_of_weight(checkpointer, parameter, checkpointer->rank->blueprint->weights[parameter].name,
                                  /* is_own_copy = */ true);
    entry.memory = memory;
    add_entry(checkpointer, entry);
}

void checkpoint_download_slices(const Checkpointer *checkpointer) {
    Device *device = checkpointer->rank->device;
    for (int i = 0; i < checkpointer->entries.count; i++) {
        const Entry *entry = &checkpointer->entries.items[i];
        if (entry->written.count && entry->memory.device.buffer)
            mirror_download(device, entry_written_memory(entry), entry->written.count);
    }
    device_finish(device);
}

static Error *cannot_write(const Checkpointer *checkpointer) {
    return error_failure("cannot write the checkpoint of step %" PRId64 " in %s: %s", checkpointer->saved_step,
                         checkpointer->folder, strerror(errno));
}

static const char *tensors_path(const Checkpointer *checkpointer, Arena *arena) {
    return path_join(arena, checkpoint_path(arena, checkpointer->folder, checkpointer->saved_step, false),
                     CHECKPOINT_TENSORS);
}

static Error *open_tensors(Checkpointer *checkpointer, const char *path) {
    if (checkpointer->descriptor < 0) checkpointer->descriptor = open(path, O_WRONLY | O_CLOEXEC);
    return checkpointer->descriptor < 0 ? cannot_write(checkpointer) : NULL;
}

static Error *write_at(Checkpointer *checkpointer, const char *path, int64_t offset, const void *data, int64_t bytes) {
    checkpointer->checksum += checkpoint_checksum(data, bytes, offset);
    if (lseek(checkpointer->descriptor, offset, SEEK_SET) < 0) return cannot_write(checkpointer);
    return descriptor_write(checkpointer->descriptor, path, data, bytes);
}

typedef struct CutWriting {
    Checkpointer *checkpointer;
    const char *path;
    const Entry *entry;
    float *chunk;
} CutWriting;

// After an error the rank goes on dealing, since the others wait for its pieces.
static void write_chunk(void *context, Span span) {
    const CutWriting *writing = context;
    Checkpointer *checkpointer = writing->checkpointer;
    if (!checkpointer->error_so_far) checkpointer->error_so_far = open_tensors(checkpointer, writing->path);
    if (!checkpointer->error_so_far)
        checkpointer->error_so_far =
            write_at(checkpointer, writing->path, writing->entry->offset + float_bytes(span.first), writing->chunk,
                     float_bytes(span.count));
    liveness_poll();
}

// Collective.
static void write_cut_entries(Checkpointer *checkpointer) {
    Arena arena = {0};
    CutWriting writing = {checkpointer, tensors_path(checkpointer, &arena)};
    for (int i = 0; i < checkpointer->entries.count; i++) {
        const Entry *entry = writing.entry = &checkpointer->entries.items[i];
        if (!entry->is_cut) continue;
        if (!writing.chunk) writing.chunk = ARENA_NEW(&arena, float, PIECES_CHUNK);
        pieces_deal(checkpointer->pieces, entry->parameter, device_at(entry->memory.device, -entry->held.first),
                    writing.chunk, write_chunk, &writing);
    }
    arena_free(&arena);
}

static Error *write_slices(void *context) {
    Checkpointer *checkpointer = context;
    Arena arena = {0};
    const char *path = tensors_path(checkpointer, &arena);
    Error *error = checkpointer->error_so_far ? checkpointer->error_so_far : open_tensors(checkpointer, path);
    checkpointer->error_so_far = NULL;
    for (int i = 0; i < checkpointer->entries.count && !error; i++) {
        const Entry *entry = &checkpointer->entries.items[i];
        if (entry->written.count && !entry->is_cut)
            error = write_at(checkpointer, path, entry->offset + entry->written.first, entry_written_memory(entry).host,
                             entry->written.count);
    }
    // A resumed run goes on from the anchors' files, so they must have reached the disk too.
    if (!error && rank_leads(checkpointer->rank)) error = anchors_sync_files(checkpointer->anchors);
    arena_free(&arena);
    return error;
}

static Error *sync_slices(void *context) {
    Checkpointer *checkpointer = context;
    if (checkpointer->descriptor < 0) return NULL;
    Error *error = fsync(checkpointer->descriptor) ? cannot_write(checkpointer) : NULL;
    if (close(checkpointer->descriptor) && !error) error = cannot_write(checkpointer);
    return error;
}

static Error *commit(void *context) {
    Checkpointer *checkpointer = context;
    Error *error = checkpoint_commit(checkpointer->folder, checkpointer->committing_step, checkpointer->manifest,
                                     checkpointer->rank->job->output.keep_checkpoints);
    json_decref(checkpointer->manifest);
    return error;
}

Error *checkpointer_open(Checkpointer *checkpointer, const WeightStore *store, const WeightStore *averages,
                         const Optimizer *optimizer, Anchors *anchors) {
    Rank *rank = store->rank;
    const Blueprint *blueprint = rank->blueprint;
    *checkpointer = (Checkpointer){.rank = rank,
                                   .pieces = store->pieces,
                                   .teams = store->teams,
                                   .anchors = anchors,
                                   .write = {write_slices, checkpointer},
                                   .sync = {sync_slices, checkpointer},
                                   .commit = {commit, checkpointer}};
    checkpointer->folder = path_join(&rank->arena, rank->job->output.dir, "checkpoints");
    for (int i = 0; i < blueprint->weight_count; i++)
        for (int copy = 0; copy < blueprint->weights[i].copies; copy++)
            if (weight_is_trained(&blueprint->weights[i]) || is_statistic(blueprint, i))
                add_weight(checkpointer, store, averages, optimizer, i, copy);
    for (const Anchor *anchor = anchors->all; anchor < anchors->all + anchors->count; anchor++) {
        Span all = {0, shape_count(anchor->file.shape) * (int64_t)sizeof(double)};
        if (anchor->spec->kind == ANCHOR_SUM)
            add_entry(checkpointer, (Entry){.name = arena_format(&rank->arena, "anchor/%s", anchor->spec->name),
                                            .dtype = DTYPE_F64,
                                            .shape = anchor->file.shape,
                                            .held = all,
                                            .written = all,
                                            .memory.host = anchor->file.sums.data});
    }
    if (rank_leads(rank)) checkpointer->identity = job_identity(blueprint, rank->identity);
    return background_start(&checkpointer->thread);
}

void checkpointer_close(Checkpointer *checkpointer) {
    background_stop(checkpointer->thread);
    error_free(checkpointer->write.error);
    error_free(checkpointer->sync.error);
    error_free(checkpointer->commit.error);
    json_decref(checkpointer->identity);
}

static Error *wait_for(Checkpointer *checkpointer, Task *task) {
    Activity before = rank_switch_activity(checkpointer->rank, TIME_DATA);
    Error *error = background_wait(checkpointer->thread, task);
    rank_switch_activity(checkpointer->rank, before);
    return error;
}

void checkpoint_wait_until_copied(Checkpointer *checkpointer) {
    if (checkpointer->under_way)
        checkpointer->write.error = wait_for(checkpointer, &checkpointer->write); // kept for checkpoint_finish
}

void checkpoint_wait_for_commit(Checkpointer *checkpointer) {
    Error *error = wait_for(checkpointer, &checkpointer->commit);
    checkpointer->has_failed |= error && checkpointer->committing_step == checkpointer->saved_step;
    rank_defer_error(checkpointer->rank, error);
}

bool checkpoint_is_busy(Checkpointer *checkpointer) {
    return checkpointer->under_way && !background_is_done(checkpointer->thread, &checkpointer->sync);
}

void checkpoint_start(Checkpointer *checkpointer) {
    Rank *rank = checkpointer->rank;
    checkpoint_finish(checkpointer);
    if (!rank->facts.step) return;
    bool is_current = checkpointer->saved_step == rank->facts.step && !checkpoint_lacks_writes(checkpointer);
    if (is_current && !group_sum(rank->world, checkpointer->has_failed)) return;
    checkpoint_wait_for_commit(checkpointer); // or this one could take the room that the last one's manifest needs
    anchors_settle(checkpointer->anchors);
    if (rank_leads(rank) && !rank->pending_error)
        rank_defer_error(rank, checkpoint_create(checkpointer->folder, rank->facts.step, checkpointer->bytes));
    if (group_sum(rank->world, rank->pending_error != NULL)) return;
    checkpoint_download_slices(checkpointer);
    checkpointer->saved_step = rank->facts.step;
    checkpointer->progress = rank->facts.progress;
    checkpointer->under_way = true;
    checkpointer->saved_writes = rank->facts.weights_written;
    checkpointer->has_failed = false;
    checkpointer->descriptor = -1;
    checkpointer->checksum = 0;
    write_cut_entries(checkpointer);
    background_post(checkpointer->thread, &checkpointer->write, true);
    background_post(checkpointer->thread, &checkpointer->sync, true);
}

static json_t *make_manifest(const Checkpointer *checkpointer, uint64_t checksum) {
    const Rank *rank = checkpointer->rank;
    json_t *tensors = json_array();
    for (const Entry *entry = checkpointer->entries.items;
         entry < checkpointer->entries.items + checkpointer->entries.count; entry++) {
        json_t *shape = json_array();
        for (int i = 0; i < entry->shape.rank; i++) json_array_append_new(shape, json_integer(entry->shape.dims[i]));
        json_array_append_new(tensors,
                              json_pack("{s:o?, s:s, s:o, s:I}", "name", json_string(entry->name), "dtype",
                                        dtype_name(entry->dtype), "shape", shape, "offset", (json_int_t)entry->offset));
    }
    const Progress *p = &checkpointer->progress;
    json_t *progress = json_pack("{s:I, s:o?, s:I, s:I}", "step", (json_int_t)p->step, "best", json_real(p->best),
                                 "stale", (json_int_t)p->stale, "reductions", (json_int_t)p->reductions);
    return json_pack("{s:i, s:o, s:i, s:I, s:s, s:s, s:I, s:I, s:o, s:o, s:o}", "format", CHECKPOINT_FORMAT, "progress",
                     progress, "arithmetic", ARITHMETIC_VERSION, "unchanged_since",
                     (json_int_t)checkpointer->unchanged_since, "version", TUTTI_VERSION, "device", rank->facts.device,
                     "step", (json_int_t)checkpointer->saved_step, "bytes", (json_int_t)checkpointer->bytes, "checksum",
                     json_sprintf("%016" PRIx64, checksum), "job", json_deep_copy(checkpointer->identity), "tensors",
                     tensors);
}

void checkpoint_finish(Checkpointer *checkpointer) {
    Rank *rank = checkpointer->rank;
    if (!checkpointer->under_way) return;
    checkpointer->under_way = false;
    Error *error = wait_for(checkpointer, &checkpointer->write);
    error = group_agree(rank->world, error_first(error, wait_for(checkpointer, &checkpointer->sync)));
    uint64_t checksum = (uint64_t)group_sum(rank->world, (int64_t)checkpointer->checksum);
    checkpointer->has_failed = error != NULL;
    rank_defer_error(rank, error);
    if (!rank_leads(rank)) return;
    checkpoint_wait_for_commit(checkpointer);
    if (checkpointer->has_failed) {
        // This gives a full disk its space back.
        rank_defer_error(rank, checkpoints_remove_after(checkpointer->folder, checkpointer->saved_step));
        return;
    }
    checkpointer->committing_step = checkpointer->saved_step;
    checkpointer->manifest = make_manifest(checkpointer, checksum);
    if (checkpointer->saved_writes)
        json_object_set_new(checkpointer->manifest, CHECKPOINT_WRITES, json_integer(checkpointer->saved_writes));
    background_post(checkpointer->thread, &checkpointer->commit, true);
}
